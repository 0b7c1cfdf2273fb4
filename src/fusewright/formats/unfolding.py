"""Bounds what a few bytes of a framework's file may stand for."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache

from fusewright.errors import ModelError, UnsupportedError
from fusewright.formats.damage import Corrupt
from fusewright.ir.limits import MAX_NESTING, MAX_NODES, Allowance

MAX_PARTS = 10_000
#: Of all tensors together.
MAX_IMPLIED_ELEMENTS = 1 << 28


def _too_many_nodes() -> Corrupt:
    return Corrupt(f"its calls and loops unfold to over {MAX_NODES:,} nodes; export it flatter")


_READINGS = Allowance(_too_many_nodes)
_IMPLIED = Allowance(
    lambda: UnsupportedError(f"with filled or sparse tensors of over {MAX_IMPLIED_ELEMENTS:,} elements")
)


@contextmanager
def within_limits() -> Iterator[None]:
    """Around the reading of one model."""
    with _READINGS.granted(MAX_NODES), _IMPLIED.granted(MAX_IMPLIED_ELEMENTS):
        yield


def count_a_reading() -> None:
    """A body is read again whenever a type in it changes, which `check_nesting` cannot foresee."""
    _READINGS.spend(1)


def check_nesting[T: Hashable](main: T, size: Callable[[T], int], nested: Callable[[T], Iterable[T]]) -> None:
    """`nested` lists a graph once for each time that it is read, and so a loop's body twice."""

    @cache
    def unfolded(graph: T, depth: int) -> int:
        if depth > MAX_NESTING:
            raise ModelError(f"its calls, branches and loops nest over {MAX_NESTING} deep; export it flatter")
        return size(graph) + sum(unfolded(inner, depth + 1) for inner in nested(graph))

    if unfolded(main, 0) > MAX_NODES:
        raise _too_many_nodes()


def parts(count: int) -> int:
    """The number of pieces that one node is spelled with."""
    if count > MAX_PARTS:
        raise UnsupportedError(f"in over {MAX_PARTS:,} parts")
    return count


def count_implied(shape: Sequence[int], listed: int = 0) -> None:
    """Before making a tensor of which the file lists only some elements."""
    if (implied := math.prod(shape) - listed) > 0:
        _IMPLIED.spend(implied)
