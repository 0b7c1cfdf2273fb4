"""Non-maximum suppression, for all images and classes at once."""

from collections.abc import Callable

import numpy as np

from fusewright.ir import Value
from fusewright.ir.types import BOOL, I64
from fusewright.ops.activations import relu
from fusewright.ops.arrays import flat, pick, positions, stack, take, total
from fusewright.ops.control import repeat
from fusewright.ops.elementwise import cast, equal, maximum, minimum, where
from fusewright.ops.indexing import GatherElements
from fusewright.ops.movement import expand, move_axis, squeeze, unsqueeze
from fusewright.ops.nesting import Fragment
from fusewright.ops.reduction import Fold
from fusewright.ops.selection import ReadCount, true_positions, unravel


def suppress(
    corners: tuple[Value, Value],
    scores: Value,
    is_candidate: Value,
    limit: Value,
    max_overlap: Value,
    read_count: ReadCount,
    name: str,
    overlap_of: Callable[[Value, Value, Value, Value], Value] | None = None,
) -> Value:
    """The image, class and position of each box that is kept, best first within a class.

    The low and high `corners` are `[images, boxes, 2]`. `scores` are `[images, classes, boxes]`.
    `overlap_of` takes the corners of two sets of boxes, and is intersection over union by default.
    """
    count = scores.shape[2]

    def keep_best(iteration: Value, state: list[Value], captures: list[Value]) -> Fragment:
        (is_left,), (low, high, merit, threshold) = state, captures
        is_best = is_left & equal(merit, Fold((2,), maximum)(where(is_left, merit, -np.inf)))
        best = Fold((2,), minimum)(where(is_best, positions(merit, 2), count))  # `count` if none is left.
        chosen = expand(minimum(best, count - 1), (*best.shape[:2], 2))
        own_low, own_high = (unsqueeze(GatherElements(1)(corner, chosen), 2) for corner in (low, high))
        overlap = (overlap_of or _overlap)(own_low, own_high, unsqueeze(low, 1), unsqueeze(high, 1))
        is_left &= ~(overlap > threshold) & ~equal(positions(merit, 2), best)
        return Fragment([_any(is_left), is_left, squeeze(best, 2)])

    captures = [*corners, scores, max_overlap]
    _, rounds = repeat(limit, _any(is_candidate), [is_candidate], captures, keep_best, name)
    picks = move_axis(rounds, 0, 2)
    kept = true_positions(picks < count, read_count)
    return stack([*unravel(kept, picks.shape)[:2], take(flat(picks), kept)], 1)


def _overlap(low: Value, high: Value, other_low: Value, other_high: Value) -> Value:
    """Intersection over union."""
    common = _area(relu(minimum(high, other_high) - maximum(low, other_low)))
    return common / (_area(high - low) + _area(other_high - other_low) - common)


def _area(sides: Value) -> Value:
    return pick(sides, -1, 0) * pick(sides, -1, 1)


def _any(mask: Value) -> Value:
    return cast(total(cast(flat(mask), I64), 0), BOOL)
