"""Follows a schedule for one run: Python does sizes, checks and control flow, and queues the steps."""

import time
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fusewright.cuda.candidates import candidates
from fusewright.cuda.graphs import Tasks, keep_recent
from fusewright.cuda.kernels.source import FAULT, MAX_NARROW_INDEX, Setting
from fusewright.cuda.memory import Memory
from fusewright.cuda.program import CudaProgram
from fusewright.cuda.tuning import Task
from fusewright.ir import Dim, Symbol, Value, dims
from fusewright.ir.dims import Substitution
from fusewright.lowering.memory import Buffer, View
from fusewright.lowering.region import Region
from fusewright.lowering.schedule import (
    Assign,
    Branch,
    Check,
    Host,
    Read,
    Reserve,
    Step,
    Stop,
    While,
    Whole,
    buffers_of,
)
from fusewright.lowering.terms import out_of_range

#: A loop whose end the sizes tell is unrolled into graphs of up to this many steps.
MAX_QUEUED = 1024
MAX_TASKS = 8192


class Refused(Exception):
    """The inputs do not suit the model. The message says why."""


class Planner:
    """Keeps the recent tasks of a program, so that only steps whose own sizes are new are generated again."""

    def __init__(self, program: CudaProgram, processors: int) -> None:
        self._program, self._processors = program, processors
        self._tasks: OrderedDict[tuple[Any, ...], Task] = OrderedDict()

    def task(self, step: Region | Whole, sizes: Mapping[Symbol, int], *, wide: bool) -> Task:
        own = {symbol: sizes[symbol] for symbol in self._program.symbols[step]}
        if (key := (step, wide, *own.values())) not in self._tasks:
            number = numbers(own)
            wide = wide or number(dims.product(step.output.shape)) > MAX_NARROW_INDEX
            setting = Setting(number, wide, self._processors, self._program.fault_codes)
            self._tasks[key] = Task(step, candidates(step, setting))
        keep_recent(self._tasks, key, MAX_TASKS)
        return self._tasks[key]


class Walk:
    """Steps are handed to `submit` in as few sequences as possible: only reading from the device ends one."""

    def __init__(
        self, program: CudaProgram, planner: Planner, memory: Memory, submit: Callable[[Tasks], None]
    ) -> None:
        self._program, self._planner, self._memory, self._submit = program, planner, memory, submit
        self._sizes: dict[Symbol, int] = {}
        self.number = numbers({})
        #: The values that no buffer can hold.
        self.objects: dict[Value, Any] = {}
        #: The steps that have not been submitted yet.
        self.queued: list[Task] = []
        #: Whether `queued` is the whole run, which is then the same for all inputs of these shapes.
        self.is_whole = True
        self.host_seconds: dict[object, float] = defaultdict(float)
        self._large: set[Buffer] = set()

    def assign(self, sizes: Mapping[Symbol, int]) -> None:
        self._sizes.update(sizes)
        self.number = numbers(self._sizes)

    def shape(self, view: View) -> tuple[int, ...]:
        return tuple(map(self.number, view.shape))

    def reserve(self, buffer: Buffer, count: int) -> None:
        self._memory.reserve(buffer, count)
        if count > MAX_NARROW_INDEX:
            self._large.add(buffer)

    def follow(self, steps: Sequence[Step]) -> None:
        for step in steps:
            match step:
                case Region() | Whole():
                    self._queue(step)
                case Reserve():
                    self.reserve(step.buffer, self.number(step.size))
                case Check():
                    if not (requirement := step.requirement.map(self.number)).holds():
                        raise Refused(f"{step.origin} needs {requirement}")
                case Assign():
                    self.assign({symbol: self.number(dim) for symbol, dim in step.sizes.items()})
                case Read():
                    self._wait()
                    self.assign(dict(zip(step.symbols, map(int, self._read(step.source).ravel()))))
                case Stop():
                    raise Refused(step.message)
                case Branch():
                    self.follow(step.then if self.number(step.condition) else step.otherwise)
                case While():
                    while self.number(step.condition) > 0:
                        self.follow(step.body)
                case Host():
                    self._wait()
                    self._host(step)

    def _queue(self, step: Region | Whole) -> None:
        buffers = buffers_of(step)
        constants = (dims.as_number(buffer.size) for buffer in buffers if buffer.is_constant)
        wide = not self._large.isdisjoint(buffers) or max(constants, default=0) > MAX_NARROW_INDEX
        if not (task := self._planner.task(step, self._sizes, wide=wide)).is_empty:
            self.queued.append(task)  # PyTorch warns of a graph with nothing in it.
        if len(self.queued) > MAX_QUEUED + len(self._program.described):
            self._flush()

    def _flush(self) -> None:
        tasks, self.queued, self.is_whole = tuple(self.queued), [], False
        if tasks:
            self._submit(tasks)

    def _wait(self) -> None:
        self._flush()
        check_faults(self._program, self._memory)

    def _read(self, view: View) -> Any:
        return self._memory.read(view.buffer, self.shape(view), self.number(view.offset))

    def value(self, place: Value) -> Any:
        return self.objects[place] if place.array is None else place.array

    def _host(self, step: Host) -> None:
        function, start = self._program.hosts[step], time.perf_counter()
        operands = [self._read(p) if isinstance(p, View) else self.value(p) for p in step.operands]
        results, defined = function(operands, [self._sizes[symbol] for symbol in function.symbols])
        for place, result in zip(step.results, results):
            if isinstance(place, View):
                self.reserve(place.buffer, result.size)
                self._memory.write(place.buffer, result)
            else:
                self.objects[place] = result
        self.assign(dict(zip(step.node.op.defines, defined)))
        self.host_seconds[step] += time.perf_counter() - start


def numbers(sizes: Mapping[Symbol, int]) -> Callable[[Dim], int]:
    substitute = Substitution(sizes)
    return lambda dim: dims.as_number(substitute(dim))


def check_faults(program: CudaProgram, memory: Memory) -> None:
    """Waits for the device, if the program has indices that come from data."""
    if program.fault_codes and (code := int(memory.read(FAULT, ()))):
        origin = list(program.fault_codes)[code - 1]
        raise Refused(out_of_range(origin))
