"""Replays the sequences of steps that recur as CUDA graphs, each with one call to the driver."""

from collections import OrderedDict
from functools import partial

from fusewright.cuda.device import Device, Work
from fusewright.cuda.memory import Memory
from fusewright.cuda.tuning import Task, Tuner

#: How many graphs a program keeps, and how many sequences it remembers having run once.
MAX_GRAPHS = 16
MAX_SEEN = 64

Tasks = tuple[Task, ...]


class Graphs:
    """A sequence first runs step by step, which loads and tunes its kernels. If it recurs, it is captured."""

    def __init__(self, device: Device, tuner: Tuner, memory: Memory) -> None:
        self._device, self._tuner, self._memory = device, tuner, memory
        self._seen: OrderedDict[Tasks, None] = OrderedDict()
        self._graphs: OrderedDict[Tasks, Work] = OrderedDict()
        self._generation = memory.generation

    def run(self, tasks: Tasks) -> None:
        if self._generation != self._memory.generation:  # A graph holds addresses.
            self._generation = self._memory.generation
            self._graphs.clear()
        if replay := self._graphs.get(tasks):
            keep_recent(self._graphs, tasks, MAX_GRAPHS)
            replay()
            return
        self._tuner.prepare(tasks)
        for task in tasks:
            self._tuner.run(task, self._memory)
        if tasks in self._seen:
            # The run above must precede it: cuBLAS and cuDNN set up each thread anew, and not in a capture.
            del self._seen[tasks]
            self._graphs[tasks] = self._device.capture(partial(_queue, self._device, tasks, self._memory))
            keep_recent(self._graphs, tasks, MAX_GRAPHS)
        else:
            self._seen[tasks] = None
            keep_recent(self._seen, tasks, MAX_SEEN)


def keep_recent[Key, Entry](entries: OrderedDict[Key, Entry], used: Key, most: int) -> None:
    entries.move_to_end(used)
    if len(entries) > most:
        entries.popitem(last=False)


def _queue(device: Device, tasks: Tasks, memory: Memory) -> None:
    for task in tasks:
        device.run(task.stages(), memory)
