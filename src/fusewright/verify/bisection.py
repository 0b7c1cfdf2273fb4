"""Finds the rewrite that makes a model wrong."""

from bisect import bisect_left
from collections.abc import Callable, Sequence

from fusewright.rewrite.driver import Edit


def first_wrong_edit(edits: Sequence[Edit], is_wrong_after: Callable[[int], bool]) -> Edit | None:
    """None if the model is wrong without any edit. It is known to be wrong after the last."""
    if not edits or is_wrong_after(0):
        return None
    return edits[bisect_left(range(1, len(edits)), True, key=is_wrong_after)]
