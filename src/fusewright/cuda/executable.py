"""A program with its device memory, ready to run."""

import threading
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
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
from fusewright.cuda.ports import accepted
from fusewright.cuda.program import CudaProgram
from fusewright.cuda.tuning import Tuner
from fusewright.cuda.walk import Planner, Refused, Walk, check_faults
from fusewright.errors import InputError
from fusewright.ir import Value, dims
from fusewright.lowering.memory import View
from fusewright.lowering.region import Region
from fusewright.lowering.schedule import Whole
from fusewright.ops.primitives import PRIMITIVE_DTYPES
from fusewright.runtime.cache.folder import Folder
from fusewright.runtime.inputs import bind_sizes
from fusewright.runtime.interface import StepProfile

Shapes = tuple[tuple[int, ...], ...]


class CudaExecutable:
    """Any thread may call it. Calls share its memory, so they take turns."""

    def __init__(
        self, program: CudaProgram, device: Device, seeded: np.random.Generator | None = None
    ) -> None:
        self.program, self._device = program, device
        self._specs = [port.spec for port in program.inputs]
        self._memory = Memory(program.slots, device.place)
        self._planner = Planner(program, device.processors)
        self._tuner = Tuner(device, Folder.from_environment())
        self._graphs = Graphs(device, self._tuner, self._memory)
        self._turn = threading.Lock()
        draws = any("RandomKey" in step.operators for step in program.steps)
        self._random = (seeded or np.random.default_rng()) if draws else None
        #: The recent runs that the shapes of the inputs decide wholly. They need not be walked again.
        self._known: OrderedDict[Hashable, tuple[Walk, Tasks]] = OrderedDict()
        #: Whether `FAULT` is known to hold 0.
        self._is_clean = False

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """If any input is a tensor on the device, so are the outputs. Otherwise they are NumPy's."""
        with self._call(inputs) as values:
            walk = self._execute(values, self._graphs.run)
            stays = any(isinstance(value, torch.Tensor) for value in values)
            outputs = self.program.schedule.outputs
            return {name: self._result(walk, place, stays) for name, place in outputs.items()}

    def profile(self, inputs: Mapping[str, Any], repeat: int) -> list[StepProfile]:
        """Each step's `kernel` names the candidate that was chosen for it."""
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
        with self._call(inputs) as values:
            walk = self._execute(values, time_each)
        seconds.update(walk.host_seconds)
        profile = []
        for step, shown in self.program.described.items():
            work = (step.flops, step.traffic) if isinstance(step, Region) and step in kernels else (0, 0)
            named = replace(shown, kernel=kernels.get(step, ""))
            profile.append(StepProfile(named, seconds[step], *map(walk.number, work)))
        return profile

    @contextmanager
    def _call(self, inputs: Mapping[str, Any]) -> Iterator[list[Any]]:
        """What is allocated in inference mode could not be written to by a later call outside it."""
        with self._turn, self._device.entered(self._memory.blocks), torch.inference_mode(False):
            values = [accepted(inputs[spec.name], spec, self._device.place) for spec in self._specs]
            try:
                yield values
            except (Refused, torch.OutOfMemoryError) as cause:
                given = (
                    f"{spec.name!r} {list(shape)}" for spec, shape in zip(self._specs[:4], _shapes(values))
                )
                raise InputError(
                    f"the model cannot take these inputs ({', '.join(given)}): {cause}"
                ) from None

    def _execute(self, values: list[Any], submit: Callable[[Tasks], None]) -> Walk:
        shapes = _shapes(values)
        if known := self._known.get(shapes):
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
        self._is_clean = True
        return walk

    def _start(self, shapes: Shapes, submit: Callable[[Tasks], None]) -> Walk:
        walk = Walk(self.program, self._planner, self._memory, submit)
        places = self.program.schedule.inputs.values()
        symbols = dict.fromkeys(s for place in places for dim in place.shape for s in dims.symbols_of(dim))
        walk.assign(dict(zip(symbols, bind_sizes(self._specs, shapes))))
        for place in places:
            if isinstance(place, View):
                walk.reserve(place.buffer, walk.number(place.buffer.size))
        return walk

    def _feed(self, walk: Walk, values: list[Any]) -> None:
        if not self._is_clean:
            self._memory[FAULT].zero_()
        self._is_clean = False
        if self._random:
            self._memory.write(RANDOM_STATE, self._random.integers(1 << 63, size=1, dtype=np.uint64))
        for place, value in zip(self.program.schedule.inputs.values(), values):
            if isinstance(place, View):
                self._memory.write(place.buffer, value)
            else:
                walk.objects[place] = value

    def _result(self, walk: Walk, place: View | Value, stays: bool) -> Any:
        if not isinstance(place, View):
            return copy(walk.value(place))
        if stays and place.buffer.dtype in PRIMITIVE_DTYPES:
            return self._memory.tensor(place.buffer, walk.shape(place)).clone()
        return self._memory.read(place.buffer, walk.shape(place))


def _shapes(values: list[Any]) -> Shapes:
    return tuple(tuple(getattr(value, "shape", ())) for value in values)
