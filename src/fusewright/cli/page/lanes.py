"""Lays a graph out as a history of commits is: a row for each step, and a lane for each result in use.

So the drawing grows in length with the model, but in width only with how many results are in use at once.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count


@dataclass(frozen=True)
class Slice:
    """The drawing beside one step, in lanes."""

    own: int
    #: Results that it reads, and results that a later step reads.
    joining: Sequence[int]
    passing: Sequence[int]
    is_read: bool


@dataclass(frozen=True)
class Drawing:
    slices: Sequence[Slice]
    lane_count: int


def draw(sources: Sequence[Sequence[int]]) -> Drawing:
    """`sources` has, for each step, the numbers of the earlier steps that it reads."""
    last_reader = {source: number for number, each in enumerate(sources) for source in each}
    lanes: dict[int, int] = {}
    slices = []
    for number, each in enumerate(sources):
        joining = sorted(lanes[source] for source in each)
        lanes = {source: lane for source, lane in lanes.items() if last_reader[source] > number}
        taken = set(lanes.values())
        own = next(lane for lane in count() if lane not in taken)
        slices.append(Slice(own, joining, sorted(taken), number in last_reader))
        if number in last_reader:
            lanes[number] = own
    return Drawing(slices, 1 + max((each.own for each in slices), default=0))
