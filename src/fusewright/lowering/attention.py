"""Attention as the core of a region, with a region of its own for the scores."""

from collections.abc import Callable

from fusewright.ir import Node, Shape, Value
from fusewright.ir.graph import producers, upstream
from fusewright.lowering.cores import Memory
from fusewright.lowering.memory import View
from fusewright.lowering.region import Attending, Contraction, Region, Taps
from fusewright.lowering.terms import Term
from fusewright.ops.transformer import Attention

#: Builds a region over a shape from unattached nodes, given the term of one value that they read.
Build = Callable[[list[Node], Value, Shape, dict[Value, Term]], Region]


def attending(node: Node, op: Attention, memory: Memory, build: Build) -> Attending:
    query, key, value = (_with_contiguous_rows(operand, memory) for operand in node.inputs[:3])
    domain, dtype, key_count = node.output.shape, node.output.dtype, value.shape[-2]
    grid = (*domain[:-1], key_count)
    keys = key.narrowed(len(key.shape) - 1, 0, 1)
    keys = keys.transposed((*range(len(keys.shape) - 2), len(keys.shape) - 1, len(keys.shape) - 2))
    queries = query.narrowed(len(query.shape) - 1, 0, 1)
    product = Contraction(dtype, queries.expanded(grid), keys.expanded(grid), (Taps(query.shape[-1], 1, 1),))
    raw = Value(node.output.type.with_shape(grid))
    adjusted = op.adjusted(raw, node.inputs[3:])
    nodes = list(upstream(producers([adjusted]), skip=lambda other: other.attached))
    scores = build(nodes, adjusted, grid, {raw: product})
    values = value.narrowed(len(value.shape) - 2, 0, 1).expanded(domain)
    return Attending(
        dtype, scores.output, values, (Taps(key_count, 1, value.strides[-2]),), scores, product, op.zeroes_nan
    )


def _with_contiguous_rows(value: Value, memory: Memory) -> View:
    view = memory.view(value)
    return view if view.has_contiguous_rows else memory.contiguous(value)
