"""Bounds that no real model comes near, so that a damaged one fails at once. docs/limits.md states them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from fusewright.ir.dims import Shape
from fusewright.ir.requirements import Unmet

#: NumPy broadcasts no more axes than this.
MAX_RANK = 32
MAX_ELEMENTS = 1 << 48
#: For a window's extent, stride and padding along one axis, and for the number of its taps.
MAX_WINDOW = 1 << 24
#: Graphs within graphs. Protobuf parses 100 levels, and each graph takes three.
MAX_NESTING = 24
#: Once every function is inlined.
MAX_NODES = 1_000_000


def check_shape(shape: Shape) -> None:
    """An empty or dynamic axis counts as one element, since strides are products of the others."""
    if len(shape) > MAX_RANK:
        raise Unmet(f"has a tensor of {len(shape)} axes, and the limit is {MAX_RANK}")
    count = 1
    for size in shape:
        if isinstance(size, int) and size:
            count *= size
    if abs(count) > MAX_ELEMENTS:
        raise Unmet(f"has a tensor of shape {list(shape)}, beyond the limit of {MAX_ELEMENTS:,} elements")


class Allowance:
    """Bounds work that is spread over nested calls, apart in each thread. Outside a grant, work is free."""

    def __init__(self, exhausted: Callable[[], Exception]) -> None:
        self._exhausted = exhausted
        self._left: ContextVar[float | None] = ContextVar("left", default=None)

    @contextmanager
    def granted(self, amount: float) -> Iterator[None]:
        """A grant within another adds nothing to it."""
        token = self._left.set(amount) if self._left.get() is None else None
        try:
            yield
        finally:
            if token:
                self._left.reset(token)

    def spend(self, amount: float) -> None:
        if (left := self._left.get()) is not None:
            self._left.set(left - amount)
            if amount > left:
                raise self._exhausted()


class TooCostly(Exception):
    """An evaluation would make more elements than it was granted."""


#: The elements that NumPy may still make in evaluating a node, temporary ones included.
EVALUATION = Allowance(TooCostly)
