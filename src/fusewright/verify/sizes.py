"""Sizes for a graph's dynamic dimensions that meet its requirements."""

import math
from collections.abc import Iterator, Mapping

from fusewright.ir import Expr, Graph, Requirement, Symbol, dims
from fusewright.ir.dims import Substitution

_LARGEST = 1024
_MAX_REPAIRS = 32
#: How many of the values that would mend one requirement are tried against all the others.
_SHORTLIST = 24


class SizeSolver:
    def __init__(self, graph: Graph) -> None:
        #: The axis and the rank of the input where each symbol first appears.
        self.places: dict[Symbol, tuple[int, int]] = {}
        for value in graph.inputs:
            for axis, dim in enumerate(value.shape):
                if isinstance(dim, Expr) and isinstance(dim.atom, Symbol):
                    self.places.setdefault(dim.atom, (axis, value.rank))
        graphs = [graph, *(inner for node in graph.all_nodes() for inner in node.op.nested)]
        stated = {requirement: None for each in graphs for requirement in each.requirements}
        self._requirements = [r for r in stated if _symbols(r) <= self.places.keys()]

    def near(self, wishes: Mapping[Symbol, int], fixed: Mapping[Symbol, int]) -> dict[Symbol, int]:
        """Changes one size at a time, for as long as that leaves fewer requirements unmet."""
        sizes = {**wishes, **fixed}
        for _ in range(_MAX_REPAIRS):
            unmet = self._unmet(sizes)
            repairs = (repair for requirement in unmet for repair in self._repairs(requirement, sizes, fixed))
            better = next((repair for repair in repairs if len(self._unmet(repair)) < len(unmet)), None)
            if better is None:
                break
            sizes = better
        return sizes

    def _unmet(self, sizes: Mapping[Symbol, int]) -> list[Requirement]:
        bind = Substitution(sizes)
        return [requirement for requirement in self._requirements if not requirement.map(bind).holds()]

    def _repairs(
        self, requirement: Requirement, sizes: dict[Symbol, int], fixed: Mapping[Symbol, int]
    ) -> Iterator[dict[Symbol, int]]:
        """The nearest first, but a size of 1 last: it satisfies much, and shows little."""
        free = [symbol for symbol in self.places if symbol in _symbols(requirement) and symbol not in fixed]
        changes = [(symbol, size) for symbol in reversed(free) for size in range(1, _LARGEST + 1)]
        changes.sort(key=lambda change: (change[1] == 1, abs(math.log(change[1] / (sizes[change[0]] or 1)))))
        candidates = (sizes | {symbol: size} for symbol, size in changes)
        mending = (each for each in candidates if requirement.map(Substitution(each)).holds())
        return (each for _, each in zip(range(_SHORTLIST), mending))


def _symbols(requirement: Requirement) -> frozenset[Symbol]:
    return dims.symbols_of(requirement.left) | dims.symbols_of(requirement.right)
