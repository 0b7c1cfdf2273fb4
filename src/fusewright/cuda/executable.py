"""A program with its device memory, ready to run."""

import threading
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Mapping
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from fusewright.cuda.device import Device
from fusewright.cuda.graphs import MAX_SEEN, Graphs, Tasks, keep_recent
from fusewright.cuda.kernels.sequential import RANDOM_STATE
from fusewright.cuda.kernels.source import FAULT
from fusewright.cuda.memory import Memory
from fusewright.cuda.program import CudaProgram
from fusewright.cuda.stages import torch_type
from fusewright.cuda.tuning import Tuner
from fusewright.cuda.walk import Planner, Refused, Walk, check_faults
from fusewright.errors import InputError
from fusewright.ir import dims
from fusewright.lowering.memory import View
from fusewright.lowering.region import Region
from fusewright.lowering.schedule import Whole
from fusewright.ops.primitives import PRIMITIVE_DTYPES
from fusewright.runtime.cache.folder import Folder
from fusewright.runtime.inputs import as_tensor, bind_sizes
from fusewright.runtime.interface import StepProfile
from fusewright.runtime.program import Port

#: DLPack's numbers for the kinds of device.
_DLPACK_DEVICES = {"cpu": 1, "cuda": 2}


class CudaExecutable:
    """Any thread may call it. Calls share its memory, so they take turns."""

    def __init__(
        self, program: CudaProgram, device: Device, seeded: np.random.Generator | None = None
    ) -> None:
        self.program, self._device = program, device
        self._memory = Memory(program.slots, device.place)
        self._planner = Planner(program, device.processors)
        self._tuner = Tuner(device, Folder.from_environment())
        self._graphs = Graphs(device, self._tuner, self._memory)
        self._turn = threading.Lock()
        draws = any("RandomKey" in step.operators for step in program.steps)
        self._random = (seeded or np.random.default_rng()) if draws else None
        #: The recent runs that the shapes of the inputs decide wholly. They need not be walked again.
        self._known: OrderedDict[Hashable, tuple[Walk, Tasks]] = OrderedDict()
        self._may_fault = False

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """If any input is a tensor on the device, so are the outputs. Otherwise they are NumPy's."""
        with self._turn, self._device.entered(self._memory.blocks):
            values = [self._accept(inputs[port.spec.name], port) for port in self.program.inputs]
            walk = self._execute(values, self._graphs.run)
            stays = any(isinstance(value, torch.Tensor) for value in values)
            return {
                name: self._result(walk, place, stays)
                for name, place in self.program.schedule.outputs.items()
            }

    def profile(self, inputs: Mapping[str, Any], repeat: int) -> list[StepProfile]:
        seconds: dict[object, float] = defaultdict(float)
        kernels: dict[object, str] = {}

        def time_each(tasks: Tasks) -> None:
            self._tuner.prepare(tasks)
            for task in tasks:
                run = partial(self._tuner.run, task, self._memory)
                if isinstance(task.step, Whole):  # A scatter that adds cannot be repeated.
                    seconds[task.step] += self._device.seconds(run)
                else:
                    run()
                    seconds[task.step] += self._tuner.seconds(task.stages(), self._memory, max(repeat, 1))
                kernels[task.step] = task.name

        self.run(inputs)
        with self._turn, self._device.entered(self._memory.blocks):
            walk = self._execute(
                [self._accept(inputs[p.spec.name], p) for p in self.program.inputs], time_each
            )
        return [
            StepProfile(replace(shown, kernel=kernels.get(step, "")), seconds[step], *work)
            for step, shown in self.program.described.items()
            for work in [_work(step, walk) if isinstance(step, Region) and step in kernels else (0, 0)]
        ]

    def _execute(self, values: list[Any], submit: Callable[[Tasks], None]) -> Walk:
        shapes = tuple(tuple(getattr(value, "shape", ())) for value in values)
        try:
            if known := self._known.get(shapes):
                keep_recent(self._known, shapes, MAX_SEEN)
                walk, tasks = known
                self._feed(walk, values)
            else:
                walk = self._start(shapes, submit)
                self._feed(walk, values)
                walk.follow(self.program.schedule.steps)
                tasks = tuple(walk.queued)
                if walk.is_whole:
                    self._known[shapes] = walk, tasks
                    keep_recent(self._known, shapes, MAX_SEEN)
            if tasks:
                submit(tasks)
            check_faults(self.program, self._memory)
            self._may_fault = False
        except Refused as refused:
            given = ", ".join(
                f"{p.spec.name!r} {list(shape)}" for p, shape in zip(self.program.inputs[:4], shapes)
            )
            raise InputError(f"the model cannot take these inputs ({given}): {refused}") from None
        return walk

    def _start(self, shapes: tuple[tuple[int, ...], ...], submit: Callable[[Tasks], None]) -> Walk:
        walk, places = (
            Walk(self.program, self._planner, self._memory, submit),
            self.program.schedule.inputs.values(),
        )
        symbols = dict.fromkeys(
            symbol for place in places for d in place.shape for symbol in dims.symbols_of(d)
        )
        walk.assign(dict(zip(symbols, bind_sizes([port.spec for port in self.program.inputs], shapes))))
        for place in places:
            if isinstance(place, View):
                walk.reserve(place.buffer, walk.number(place.buffer.size))
        return walk

    def _feed(self, walk: Walk, values: list[Any]) -> None:
        if self._may_fault:  # The last call did not end well.
            self._memory[FAULT].zero_()
        self._may_fault = True
        if self._random:
            self._memory.write(RANDOM_STATE, self._random.integers(1 << 63, size=1, dtype=np.uint64))
        for place, value in zip(self.program.schedule.inputs.values(), values):
            if isinstance(place, View):
                self._memory.write(place.buffer, value)
            else:
                walk.objects[place] = value

    def _accept(self, value: Any, port: Port) -> Any:
        spec, place = port.spec, self._device.place
        is_foreign = hasattr(value, "__dlpack_device__") and not isinstance(value, np.ndarray)
        if not (
            port.in_memory and is_foreign and value.__dlpack_device__()[0] == _DLPACK_DEVICES[place.type]
        ):
            return as_tensor(value, spec) if spec.is_tensor else value
        # DLPack has the producer make the current stream wait for the data.
        tensor = value.detach() if isinstance(value, torch.Tensor) else torch.from_dlpack(value)  # type: ignore[attr-defined]
        if spec.dtype not in PRIMITIVE_DTYPES or tensor.dtype != torch_type(spec.dtype):
            raise InputError(
                f"input {spec.name!r} is {tensor.dtype}, but the model takes {spec.dtype}; convert it"
            )
        if tensor.device != place:
            raise InputError(
                f"input {spec.name!r} is on {tensor.device}, but the engine is on {place}; move it"
            )
        return tensor

    def _result(self, walk: Walk, place: Any, stays: bool) -> Any:
        if not isinstance(place, View):
            return copy(walk.value(place))
        if stays and place.buffer.dtype in PRIMITIVE_DTYPES:
            return self._memory.tensor(place.buffer, walk.shape(place)).clone()
        return self._memory.read(place.buffer, walk.shape(place))


def _work(region: Region, walk: Walk) -> tuple[int, int]:
    """The arithmetic and the traffic."""
    return walk.number(region.flops), walk.number(region.traffic)
