"""The cheapest border between two sets of vertices."""

import math
from collections import defaultdict, deque
from collections.abc import Collection, Hashable, Iterable

_Capacities = dict[Hashable, dict[Hashable, float]]


def smallest_side[Vertex: Hashable](
    groups: Iterable[Collection[Vertex]], inside: Collection[Vertex], outside: Collection[Vertex]
) -> set[Vertex]:
    """The smallest of the sets that hold `inside`, none of `outside`, and divide the fewest groups.

    It is a minimum cut, in a network where each group is an edge of capacity 1 that all its members reach.
    """
    capacities: _Capacities = defaultdict(lambda: defaultdict(float))
    members = set(inside)
    for group in groups:
        entrance, exit = object(), object()
        capacities[entrance][exit] = 1
        members.update(group)
        for vertex in group:
            capacities[vertex][entrance] = capacities[exit][vertex] = math.inf
    # No path leaves what a failed search has seen, so no later search needs to enter it.
    side: set[Hashable] = set(inside)
    for start in inside:
        while (seen := _augment(capacities, start, side, outside)) is None:
            pass
        side.update(seen)
    return members & side


def _augment(
    capacities: _Capacities, start: Hashable, closed: Collection[Hashable], ends: Collection[Hashable]
) -> Iterable[Hashable] | None:
    """Sends one unit from `start` to any of `ends`. If there is no way, returns all that it reaches."""
    previous, pending = {start: start}, deque([start])
    while pending:
        if (vertex := pending.popleft()) in ends:
            while vertex != start:
                capacities[previous[vertex]][vertex] -= 1
                capacities[vertex][previous[vertex]] += 1
                vertex = previous[vertex]
            return None
        for neighbour, capacity in capacities[vertex].items():
            if capacity > 0 and neighbour not in previous and neighbour not in closed:
                previous[neighbour] = vertex
                pending.append(neighbour)
    return previous
