"""Where kernels run: on a GPU, or in Triton's interpreter on CPU tensors."""

import gc
import threading
import time
import warnings
from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import torch
import triton

from fusewright.cuda.compiler import compile_kernels, function_of
from fusewright.cuda.kernels.source import Launch, Source
from fusewright.cuda.stages import Stages, Tensors
from fusewright.cuda.streams import private_stream
from fusewright.errors import UnsupportedError

#: Ampere, the first with tensor cores for bf16 and with asynchronous copies.
LEAST_CAPABILITY = 80
#: Captures and calls to libraries take turns across engines. cuDNN's search waits for the whole GPU,
#: which breaks a capture in any thread, and cuBLAS takes its precision from settings of the process.
_ALONE = threading.RLock()

Work = Callable[[], None]


class Device(ABC):
    """Serves one executable, one call at a time."""

    place: torch.device
    isa: str
    #: Everything that timings depend on.
    model: str
    #: How many programs run side by side.
    processors: int
    #: Whether it is worth timing the ways to compute a step.
    is_timed: bool

    def run(self, stages: Stages, tensors: Tensors) -> None:
        """Queues one step."""
        scope: Tensors = ChainMap({}, tensors)
        for stage in stages:
            if not isinstance(stage, Launch):
                # The caller's autocast would change types.
                with _ALONE, torch.autocast(self.place.type, enabled=False):
                    stage(scope)
            elif stage.programs:
                self._launch(stage, [*(scope[buffer] for buffer in stage.buffers), *stage.numbers])

    @abstractmethod
    def prepare(self, sources: Iterable[Source]) -> None:
        """Must precede their first launch."""

    @abstractmethod
    def _launch(self, launch: Launch, arguments: list[Any]) -> None: ...

    @abstractmethod
    def capture(self, work: Work) -> Work:
        """Records work that this thread has just done. Only the result does it, always on the same memory."""

    @abstractmethod
    def seconds(self, work: Work) -> float:
        """Does the work, and tells how long the device took."""

    @abstractmethod
    @contextmanager
    def entered(self, memory: Callable[[], Iterable[torch.Tensor]]) -> Iterator[None]:
        """Surrounds each call. `memory` lists all that calls share."""


def open_device(index: int | None = None) -> Device:
    """By default, PyTorch's current GPU."""
    if triton.knobs.runtime.interpret:
        return Interpreter()
    if torch.version.cuda is None:
        raise UnsupportedError(
            f'device="cuda" needs a build of PyTorch for CUDA, and torch {torch.__version__} is not one; '
            'install one, or use device="cpu"'
        )
    if not torch.cuda.is_available():
        raise UnsupportedError(
            'device="cuda" found no NVIDIA GPU; check the driver with nvidia-smi, and CUDA_VISIBLE_DEVICES, '
            'or use device="cpu"'
        )
    return Gpu(torch.cuda.current_device() if index is None else index)


class Gpu(Device):
    is_timed = True

    def __init__(self, index: int) -> None:
        properties = torch.cuda.get_device_properties(index)
        self._capability = 10 * properties.major + properties.minor
        self.place, self.isa = torch.device("cuda", index), f"sm_{self._capability}"
        if self._capability < LEAST_CAPABILITY:
            raise UnsupportedError(
                f'device="cuda" needs a GPU of sm_{LEAST_CAPABILITY} or later, and the {properties.name} is '
                f'{self.isa}; use device="cpu"'
            )
        self.model = f"{properties.name}, torch {torch.__version__}, Triton {triton.__version__}"
        self.processors = properties.multi_processor_count
        self._kernels: dict[Source, Any] = {}
        self._stream = torch.cuda.current_stream(index)
        #: Keeps alive the pool of temporaries that all graphs share. cuBLAS puts its workspace there,
        #: which later graphs point to as well, and PyTorch frees it whenever one of them is dropped.
        self._first: torch.cuda.CUDAGraph | None = None

    def prepare(self, sources: Iterable[Source]) -> None:
        self._kernels |= compile_kernels((s for s in sources if s not in self._kernels), self._capability)

    def _launch(self, launch: Launch, arguments: list[Any]) -> None:
        """On PyTorch's current stream."""
        self._kernels[launch.source][launch.programs, 1, 1](*arguments)

    def capture(self, work: Work) -> Work:
        graph, pool = torch.cuda.CUDAGraph(), self._first.pool() if self._first else None
        with (
            _ALONE,
            _without_collection(),
            torch.cuda.stream(self._recorder),  # A capture that fails would leave its stream current.
            torch.cuda.graph(graph, pool, self._recorder, capture_error_mode="thread_local"),
        ):
            work()
        self._first = self._first or graph
        return graph.replay

    @cached_property
    def _recorder(self) -> torch.cuda.Stream:
        return private_stream(self, self.place.index)

    def seconds(self, work: Work) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
        start.record()
        work()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1000

    @contextmanager
    def entered(self, memory: Callable[[], Iterable[torch.Tensor]]) -> Iterator[None]:
        """All work goes on the caller's stream, behind what an earlier call has left on another."""
        with torch.cuda.device(self.place):
            if torch.cuda.is_current_stream_capturing():
                raise UnsupportedError(
                    "an engine replays CUDA graphs of its own, and cannot be captured into another; "
                    "call it outside the capture"
                )
            if (stream := torch.cuda.current_stream()) != self._stream:
                stream.wait_stream(self._stream)
                for tensor in memory():  # Once freed, it must not be reused before this stream is done.
                    tensor.record_stream(stream)
                self._stream = stream
            yield


@contextmanager
def _without_collection() -> Iterator[None]:
    """Collecting a dropped engine destroys its graphs and unloads its kernels, which a capture forbids."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Interpreter(Device):
    """With TRITON_INTERPRET=1. It checks kernels, and is far too slow for anything else."""

    place, isa, model = torch.device("cpu"), "interpreter", "interpreter"
    processors, is_timed = 1, False
    #: It patches `triton.language` for the length of each launch.
    _running = threading.Lock()

    def prepare(self, sources: Iterable[Source]) -> None:
        if any("bfloat16" in source.text or "*bf16" in dict(source.signature).values() for source in sources):
            raise UnsupportedError(
                "Triton's interpreter computes wrongly in bf16; unset TRITON_INTERPRET, or use f16 or f32"
            )

    def _launch(self, launch: Launch, arguments: list[Any]) -> None:
        with self._running, np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            function_of(launch.source)[(launch.programs,)](*arguments)

    def capture(self, work: Work) -> Work:
        return work

    def seconds(self, work: Work) -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    @contextmanager
    def entered(self, memory: Callable[[], Iterable[torch.Tensor]]) -> Iterator[None]:
        yield
