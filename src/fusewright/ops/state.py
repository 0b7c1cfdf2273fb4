"""The one operator that changes its operand. Only the pipeline adds it, after all rewrites."""

from dataclasses import dataclass

import numpy as np

from fusewright.ir import Array, Dim, Op, Require, TensorType, dims
from fusewright.ops.movement import Concat, replace_at


@dataclass(frozen=True)
class Append(Op):
    """Writes its other operands into the first, from `start` on along `axis`, and gives all up to there."""

    axis: int
    start: Dim

    @property
    def pure(self) -> bool:
        return False

    def infer(self, require: Require, store: TensorType, *parts: TensorType) -> TensorType:
        filled = store.with_shape(replace_at(store.shape, self.axis, self.start))
        result = Concat(self.axis).infer(require, filled, *parts)
        require.at_least(store.shape[self.axis], result.shape[self.axis])
        return result

    def evaluate(self, store: Array, *parts: Array) -> Array:
        return np.concatenate([store.take(range(dims.as_number(self.start)), self.axis), *parts], self.axis)
