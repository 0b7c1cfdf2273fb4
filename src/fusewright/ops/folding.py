"""Computes what can be known of a node's results without running the model."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from fusewright.errors import InputError
from fusewright.ir import Array, Dim, Node, Op, Value, constant, dims
from fusewright.ir.evaluate import evaluate_op
from fusewright.ir.graph import producers, upstream
from fusewright.ir.limits import EVALUATION, TooCostly
from fusewright.ir.types import BOOL, I32, I64
from fusewright.ops import elementwise
from fusewright.ops.control import Loop
from fusewright.ops.indexing import Gather, GatherElements
from fusewright.ops.movement import Movement, Split
from fusewright.ops.reduction import FOLDS, Reduce
from fusewright.ops.sizes import Sizes, contents, sizes

#: Tensors up to this many elements may be shapes, axes or amounts.
SMALL = 64
#: How many nodes of nested graphs one folding may evaluate, all iterations together.
MAX_STEPS = 2000
#: How many elements it may make on the way to its results, and how many more for each of its operands'.
MAX_TEMPORARY, TEMPORARY_PER_ELEMENT = 1 << 24, 32


def fold(node: Node, max_elements: int = SMALL) -> Sequence[Value] | None:
    """The node's results as constants or `Sizes`, if they follow from its operands and are not too large."""
    known = [array for value in node.inputs if (array := contents(value)) is not None]
    if len(known) < len(node.inputs) or not node.op.pure or node.op.mentions or node.op.defines:
        return None
    count = sum(value.type.size for value in node.outputs)
    if not isinstance(count, int) or count > max_elements or _steps(node) > MAX_STEPS:
        return None
    try:
        if any(isinstance(value.op, Sizes) for value in node.inputs):
            return _fold_sizes(node, known) if count <= SMALL else None
        with EVALUATION.granted(MAX_TEMPORARY + TEMPORARY_PER_ELEMENT * sum(array.size for array in known)):
            return [constant(array) for array in evaluate_op(node.op, known)]
    except (InputError, TooCostly, _Undecided):
        return None  # An index out of range is for the run to report, if it ever gets there.


def _steps(node: Node) -> float:
    """At most how many nodes evaluating `node` runs."""
    limit = node.inputs[0].scalar if isinstance(node.op, Loop) else 1
    inner = sum(1 + sum(map(_steps, graph.nodes())) for graph in node.op.nested)
    return math.inf if limit is None else 1 + max(limit, 0) * inner


class _Undecided(Exception):
    """The dimension algebra cannot express the result."""


def _fold_sizes(node: Node, known: list[Array]) -> Sequence[Value]:
    op = node.op
    if isinstance(op, Gather | GatherElements) and known[1].dtype != object:
        results = [op.evaluate(*known)]
    elif isinstance(op, Split):
        results = np.split(known[0], list(accumulate(map(dims.as_number, op.sizes[:-1]))), op.axis)
    elif isinstance(op, Movement) and not isinstance(op, Gather | GatherElements):
        results = evaluate_op(op, (array.astype(object) for array in known))
    elif isinstance(op, Reduce) and op.kind in FOLDS and len(op.axes) == 1 and known[0].size:
        combine = np.frompyfunc(_ON_SIZES[FOLDS[op.kind]], 2, 1)
        results = [combine.reduce(known[0], op.axes[0], keepdims=op.keepdims)]
    elif op in _ON_SIZES:
        results = [np.frompyfunc(_ON_SIZES[op], len(known), 1)(*(array.astype(object) for array in known))]
    else:
        raise _Undecided
    return [sizes(result, value.dtype) for result, value in zip(results, node.outputs)]


def _decide(proved: bool, refuted: bool) -> bool:
    if not (proved or refuted):
        raise _Undecided
    return proved


def _unsigned(function: Callable[[Dim, Dim], Dim]) -> Callable[[Dim, Dim], Dim]:
    """Rounding down and truncating agree when no operand is negative."""

    def apply(a: Dim, b: Dim) -> Dim:
        _decide(dims.provably_le(0, a) and dims.provably_le(0, b), refuted=False)
        return function(a, b)

    return apply


_ON_SIZES: Mapping[Op, Callable[..., Any]] = {
    elementwise.add: operator.add,
    elementwise.sub: operator.sub,
    elementwise.mul: operator.mul,
    elementwise.neg: operator.neg,
    elementwise.div: _unsigned(dims.floordiv),
    elementwise.rem: _unsigned(dims.mod),
    elementwise.maximum: dims.maximum,
    elementwise.minimum: dims.minimum,
    elementwise.absolute: lambda a: dims.maximum(a, -a),
    elementwise.equal: lambda a, b: _decide(a == b, dims.provably_ne(a, b)),
    elementwise.less: lambda a, b: _decide(dims.provably_le(a + 1, b), dims.provably_le(b, a)),
    elementwise.less_equal: lambda a, b: _decide(dims.provably_le(a, b), dims.provably_le(b + 1, a)),
    elementwise.where: lambda condition, a, b: a if condition else b,
    elementwise.Cast(I64): lambda a: a,
    elementwise.Cast(I32): lambda a: a,
    elementwise.Cast(BOOL): lambda a: _decide(dims.provably_ne(a, 0), a == 0),
}


def fold_expression(value: Value) -> Value:
    """`value`, folded as far as small tensors allow. Meant for nodes that no graph holds yet."""
    folded: dict[Value, Value] = {}
    for node in upstream(producers([value]), skip=_is_settled):
        node.inputs = [folded.get(operand, operand) for operand in node.inputs]
        folded.update(zip(node.outputs, fold(node) or ()))
    return folded.get(value, value)


def _is_settled(node: Node) -> bool:
    """A reader names each value once it has folded it."""
    return node.attached or any(value.name for value in node.outputs)
