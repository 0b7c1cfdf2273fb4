"""Finds the constants that can share their memory: layers that repeat, or branches with the same weights."""

from collections.abc import Hashable

import numpy as np

from fusewright.ir import Array
from fusewright.lowering.memory import Buffer

#: A smaller constant is better off beside its layer's weights.
LEAST_SHARED = 4096
#: How many elements tell which constant is worth comparing in full.
SAMPLES = 61


class EqualConstants:
    """By content, since a rule that merges or scales shared weights makes a copy for each use."""

    def __init__(self) -> None:
        self._seen: dict[Hashable, tuple[Buffer, Array]] = {}

    def first(self, constant: Buffer) -> Buffer:
        """An earlier constant with the same bits, or else this one."""
        source, how = constant.recipe or (constant.data, None)
        if source is None or source.nbytes < LEAST_SHARED:
            return constant
        bits = source.view(f"u{source.itemsize}")
        key = how, source.dtype, source.shape, bits.flat[:: bits.size // SAMPLES].tobytes()
        first, theirs = self._seen.setdefault(key, (constant, bits))
        return first if first is constant or np.array_equal(bits, theirs) else constant
