"""Chooses how to compute each step by timing its candidates once, and remembers the choice on disk."""

import hashlib
import math
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property

from triton.runtime.errors import OutOfResources

from fusewright.cuda.candidates import Candidates
from fusewright.cuda.device import Device
from fusewright.cuda.kernels.source import Launch
from fusewright.cuda.stages import Stages, Tensors
from fusewright.errors import UnsupportedError
from fusewright.lowering.region import Region
from fusewright.lowering.schedule import Whole
from fusewright.runtime.cache.folder import Folder, Unavailable

#: A timing is the best of this many replays of this many launches.
REPLAYS, LAUNCHES = 3, 10


class Task:
    """A step at the sizes of one run."""

    def __init__(self, step: Region | Whole, candidates: Candidates) -> None:
        self.step = step
        #: Those that are still in question: in the end, one.
        self.candidates = candidates
        self._generated: dict[str, Stages] = {}

    @property
    def name(self) -> str:
        return next(iter(self.candidates))

    def stages(self, name: str | None = None) -> Stages:
        if (name := name or self.name) not in self._generated:
            self._generated[name] = self.candidates[name]()
        return self._generated[name]

    def launches(self) -> list[Launch]:
        return [stage for name in self.candidates for stage in self.stages(name) if isinstance(stage, Launch)]

    def choose(self, name: str) -> None:
        self.candidates = {name: self.candidates[name]}

    @cached_property
    def problem(self) -> str:
        """Equal for steps that have the same kernel, and sizes within a factor of two."""
        launches = [stage for stage in self.stages() if isinstance(stage, Launch)]
        kernels = [(s.source, [n.bit_length() for n in (s.programs, *s.numbers)]) for s in launches]
        return repr((list(self.candidates), kernels))


class Tuner:
    def __init__(self, device: Device, folder: Folder) -> None:
        self._device, self._folder = device, folder
        self._winners: dict[str, str] = {}

    def prepare(self, tasks: Iterable[Task]) -> None:
        """Compiles, all at once, whatever these tasks may still need."""
        launches = []
        for task in tasks:
            self._recall(task)
            launches += task.launches()
        self._device.prepare(launch.source for launch in launches if launch.programs)

    def run(self, task: Task, tensors: Tensors) -> None:
        """Timing writes only what the step itself writes, so it takes place when the step is due."""
        self._recall(task)
        if len(task.candidates) > 1:
            seconds = {name: self._trial(task.stages(name), tensors) for name in task.candidates}
            winner, entry = min(seconds, key=seconds.__getitem__), self._entry(task)
            if math.isinf(seconds[winner]):
                raise UnsupportedError(f'no kernel for {task.step.name!r} fits this GPU; use device="cpu"')
            task.choose(self._winners.setdefault(entry, winner))
            with suppress(Unavailable):
                self._folder.write(entry, winner)
        self._device.run(task.stages(), tensors)

    def seconds(self, stages: Stages, tensors: Tensors, launches: int = LAUNCHES) -> float:
        """Within a graph, where the time that Python takes to launch does not count."""

        def work() -> None:
            for _ in range(launches):
                self._device.run(stages, tensors)

        replay = self._device.capture(work)
        return min(self._device.seconds(replay) for _ in range(REPLAYS)) / launches

    def _trial(self, stages: Stages, tensors: Tensors) -> float:
        try:
            self._device.run(stages, tensors)  # Loading code and choosing algorithms cannot be captured.
        except (OutOfResources, RuntimeError):
            return math.inf  # Too large a tile for this GPU, or a case that the library lacks.
        return self.seconds(stages, tensors)

    def _recall(self, task: Task) -> None:
        if len(task.candidates) == 1 or not self._device.is_timed:
            task.choose(task.name)
            return
        entry = self._entry(task)
        with suppress(Unavailable):
            self._winners[entry] = self._winners.get(entry) or str(self._folder.read(entry))
            task.choose(self._winners[entry])

    def _entry(self, task: Task) -> str:
        return f"timing-{hashlib.sha256((self._device.model + task.problem).encode()).hexdigest()[:32]}"
