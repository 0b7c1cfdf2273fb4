"""Guesses at sizes that only a run can tell. They steer tuning, and never what is computed."""

from collections.abc import Callable
from functools import cache

from fusewright.ir import Dim, Graph, dims
from fusewright.ir.dims import Substitution

TYPICAL_SIZE = 256


def estimator(graph: Graph) -> Callable[[Dim], int]:
    """The first axis of an input is taken for a batch of one."""
    batches = {
        symbol for value in graph.inputs if value.rank > 1 for symbol in dims.symbols_of(value.shape[0])
    }
    typical = Substitution({})

    @cache
    def estimate(dim: Dim) -> int:
        typical.define({symbol: 1 if symbol in batches else TYPICAL_SIZE for symbol in dims.symbols_of(dim)})
        size = typical(dim)
        assert isinstance(size, int)
        return size

    return estimate
