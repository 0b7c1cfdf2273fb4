"""Chooses how to compute each step by timing its candidates once, and remembers the choice on disk."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from itertools import islice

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

    def launches(self, names: Iterable[str] | None = None) -> list[Launch]:
        """By default, of every candidate."""
        stages = (stage for name in names or self.candidates for stage in self.stages(name))
        return [stage for stage in stages if isinstance(stage, Launch)]

    def choose(self, name: str) -> None:
        self.candidates = {name: self.candidates[name]}

    @cached_property
    def is_empty(self) -> bool:
        return all(isinstance(stage, Launch) and not stage.programs for stage in self.stages())

    @cached_property
    def problem(self) -> str:
        """Equal for steps that have the same kernel, and sizes within a factor of two."""
        launches = self.launches([self.name])
        kernels = [(s.source, [n.bit_length() for n in (s.programs, *s.numbers)]) for s in launches]
        return repr((list(self.candidates), kernels))


class Tuner:
    def __init__(self, device: Device, folder: Folder) -> None:
        self._device, self._folder = device, folder
        self._winners: dict[str, str] = {}

    def prepare(self, tasks: Iterable[Task]) -> None:
        """Compiles, all at once, whatever these tasks are likely to need."""
        launches = []
        for task in tasks:
            self._recall(task)
            launches += task.launches(None if self._device.is_timed else [task.name])
        self._device.prepare(launch.source for launch in launches if launch.programs)

    def run(self, task: Task, tensors: Tensors) -> None:
        """A trial writes only what the step itself writes, so it takes place when the step is due."""
        self._recall(task)
        if len(task.candidates) == 1:
            self._device.run(task.stages(), tensors)
            return
        failures: list[str] = []
        working = (name for name in task.candidates if self._works(task, name, tensors, failures))
        names = list(working if self._device.is_timed else islice(working, 1))
        if not names:
            raise UnsupportedError(
                f'no kernel for {task.step.name!r} runs on this GPU ({failures[0]}); use device="cpu"'
            )
        if not self._device.is_timed:
            task.choose(names[0])
            return
        entry = self._entry(task)
        task.choose(min(names, key=lambda name: self.seconds(task.stages(name), tensors)))
        self._winners[entry] = task.name
        with suppress(Unavailable):
            self._folder.write(entry, task.name)
        self._device.run(task.stages(), tensors)

    def seconds(self, stages: Stages, tensors: Tensors, launches: int = LAUNCHES) -> float:
        """Within a graph, where the time that Python takes to launch does not count."""

        def work() -> None:
            for _ in range(launches):
                self._device.run(stages, tensors)

        replay = self._device.capture(work)
        return min(self._device.seconds(replay) for _ in range(REPLAYS)) / launches

    def _works(self, task: Task, name: str, tensors: Tensors, failures: list[str]) -> bool:
        """Runs it once, since loading code and choosing algorithms cannot be captured."""
        self._device.prepare(launch.source for launch in task.launches([name]) if launch.programs)
        try:
            self._device.run(task.stages(name), tensors)
        except (OutOfResources, RuntimeError) as error:  # Too large a tile, or a case that a library lacks.
            failures.append(str(error))
            return False
        return True

    def _recall(self, task: Task) -> None:
        if len(task.candidates) == 1 or not self._device.is_timed:
            return
        entry = self._entry(task)
        with suppress(Unavailable):
            self._winners[entry] = self._winners.get(entry) or str(self._folder.read(entry))
            task.choose(self._winners[entry])

    def _entry(self, task: Task) -> str:
        return f"timing-{hashlib.sha256((self._device.model + task.problem).encode()).hexdigest()[:32]}"
