"""Shares memory between buffers that are never live together."""

from collections import defaultdict
from collections.abc import Callable, Container, Sequence

from fusewright.ir import Dim
from fusewright.lowering.memory import Buffer, View
from fusewright.lowering.schedule import Schedule, Step, While, blocks_of, buffers_of


def lifetimes(steps: Sequence[Step]) -> dict[Buffer, tuple[int, int]]:
    """The first and the last step that needs each buffer, counting the steps of nested blocks in line."""
    spans: dict[Buffer, tuple[int, int]] = {}
    now = 0

    def visit(block: Sequence[Step]) -> set[Buffer]:
        nonlocal now
        used: set[Buffer] = set()
        for step in block:
            start = now = now + 1
            needed = dict.fromkeys(buffers_of(step))
            for inner in blocks_of(step):
                touched = visit(inner)
                used |= touched
                if isinstance(step, While):  # What a loop finds on entry, it needs again in each iteration.
                    needed |= {buffer: None for buffer in touched if spans[buffer][0] < start}
            for buffer in needed:
                spans[buffer] = (spans.get(buffer, (now,))[0], now)
            used.update(needed)
        return used

    visit(steps)
    return spans


def slots_of(schedule: Schedule, estimate: Callable[[Dim], int]) -> dict[Buffer, int]:
    """Each input and output has a slot to itself."""
    places = (*schedule.inputs.values(), *schedule.outputs.values())
    external = {place.buffer: slot for slot, place in enumerate(p for p in places if isinstance(p, View))}
    shared = assign_slots(schedule.steps, external, estimate)
    return external | {buffer: len(external) + slot for buffer, slot in shared.items()}


def assign_slots(
    steps: Sequence[Step], external: Container[Buffer], estimate: Callable[[Dim], int]
) -> dict[Buffer, int]:
    """Numbers the slots from 0. A slot is as large, at run time, as the largest of its buffers."""
    starting, ending = defaultdict(list), defaultdict(list)
    for buffer, (first, last) in lifetimes(steps).items():
        if not buffer.is_constant and buffer not in external:
            starting[first].append(buffer)
            ending[last].append(buffer)
    slots: dict[Buffer, int] = {}
    capacities: list[int] = []
    free: list[int] = []
    for moment in sorted({*starting, *ending}):
        for buffer in starting[moment]:
            size = estimate(buffer.size) * buffer.dtype.itemsize
            # Of the slots that are large enough, the one freed last is the likeliest to be in cache.
            fitting = [slot for slot in free if size <= capacities[slot]]
            if not free:
                free.append(len(capacities))
                capacities.append(0)
            slot = slots[buffer] = fitting[-1] if fitting else max(free, key=capacities.__getitem__)
            free.remove(slot)
            capacities[slot] = max(capacities[slot], size)
        free += (slots[buffer] for buffer in ending[moment])
    return slots
