"""Bounds what a few bytes of a framework's file may stand for, before any of it is built."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache
from typing import TypeVar

from fusewright.errors import ModelError, UnsupportedError
from fusewright.ir.limits import MAX_NESTING, MAX_NODES

T = TypeVar("T", bound=Hashable)

MAX_PARTS = 10_000
MAX_IMPLIED_ELEMENTS = 1 << 28


def check_nesting(main: T, size: Callable[[T], int], nested: Callable[[T], Iterable[T]]) -> None:
    """`nested` lists a graph once for each time that it is read, and so a loop's body twice."""

    @cache
    def unfolded(graph: T, depth: int) -> int:
        if depth > MAX_NESTING:
            raise ModelError(f"its calls, branches and loops nest over {MAX_NESTING} deep; export it flatter")
        return size(graph) + sum(unfolded(inner, depth + 1) for inner in nested(graph))

    if unfolded(main, 0) > MAX_NODES:
        raise ModelError(f"its calls and loops unfold to over {MAX_NODES:,} nodes; export it flatter")


def parts(count: int) -> int:
    """The number of pieces that one node is spelled with."""
    if count > MAX_PARTS:
        raise UnsupportedError(f"in over {MAX_PARTS:,} parts")
    return count


def check_implied(shape: Sequence[int]) -> None:
    """For a tensor of which the file lists only some elements."""
    if math.prod(shape) > MAX_IMPLIED_ELEMENTS:
        raise UnsupportedError(f"with a filled or sparse tensor of over {MAX_IMPLIED_ELEMENTS:,} elements")
