"""Loops, and the writing of all control flow. An If is read together with the graph around it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np
import onnx
from onnx import helper

from fusewright.errors import UnsupportedError
from fusewright.formats.onnx.call import Call, Results, reads
from fusewright.formats.onnx.emitter import Emitter, Tensor, Written, writes
from fusewright.ir import TensorType, Value, constant
from fusewright.ir.types import BOOL, I64
from fusewright.ops.arrays import flip, take
from fusewright.ops.control import Fail, If, Loop, repeat, runs_to_limit, scan
from fusewright.ops.folding import fold_expression
from fusewright.ops.movement import expand, move_axis, reshape
from fusewright.ops.nesting import Fragment
from fusewright.ops.sizes import contents, sizes

NO_LIMIT = np.iinfo(I64).max


@writes(If)
def write_if(emit: Emitter, op: If, condition: Value, *operands: Value) -> list[Tensor]:
    graphs = [emit.nested(graph, [], operands) for graph in op.graphs]
    results = [Tensor() for _ in op.results]
    node = emit.add(onnx.NodeProto(op_type="If"), [condition], results)
    node.graphs.update(zip(("then_branch", "else_branch"), graphs))
    return results


@writes(Fail)
def write_fail(emit: Emitter, op: Fail) -> Written:
    """An index out of range, which is drawn at random so that no runtime meets it while loading the model."""
    drawn = emit("RandomUniform", shape=[1], low=1.0, high=2.0)
    never = emit("Gather", constant([0], I64), emit("Cast", drawn, to=onnx.TensorProto.INT64))
    emit.emitted[-1].proto.name = op.message
    scalar = Value(TensorType(I64, ()))
    emit.declare(scalar, emit("Reshape", never, emit.constant([], I64)))
    return [
        emit("Cast", expand(scalar, result.shape), to=helper.np_dtype_to_tensor_dtype(result.dtype))
        for result in op.results
    ]


@reads("Loop")
def read_loop(call: Call) -> Results:
    limit = as_scalar(call.optional(0) or constant(NO_LIMIT, I64))
    condition = as_scalar(call.optional(1) or constant(True))
    call.require.that((limit.dtype, condition.dtype) == (I64, BOOL), "an int64 limit and a boolean condition")
    state = [call[position] for position in range(2, len(call.inputs))]
    # As in ONNX Runtime, the body gets its first two inputs with the ranks that it declares.
    shapes = [(1,) * len(declared.type.tensor_type.shape.dim) for declared in call.param("body").input[:2]]

    def body(iteration: Value, before: list[Value], captures: list[Value]) -> Fragment:
        inputs = [reshape(iteration, shapes[0]), constant(np.ones(shapes[1], BOOL)), *before]
        fragment = call.nested("body", inputs, captures)
        proceed, *results = fragment.outputs
        call.require.that(len(results) == call.output_count, "a body with one output more than it has")
        return replace(fragment, outputs=[as_scalar(proceed), *results])

    results = repeat(limit, condition, state, call.captures, body, call.source.name)
    (graph,) = results[0].op.nested if results[0].op else ()
    if len(results) > len(state) and runs_to_limit(condition, graph) and contents(limit) is None:
        # With the limit as a dimension, the stacked results have a size before the loop starts.
        return repeat(sizes(call.as_sizes(limit)[0]), condition, state, call.captures, body, call.source.name)
    return results


def as_scalar(value: Value) -> Value:
    return fold_expression(reshape(value, ()))


@writes(Loop)
def write_loop(emit: Emitter, op: Loop, limit: Value, condition: Value, *operands: Value) -> list[Tensor]:
    state, captures = operands[: op.state_count], operands[op.state_count :]
    body = emit.nested(op.graphs[0], [Tensor("iteration"), *(Tensor() for _ in state)], captures)
    body.inputs.insert(1, (Tensor("condition"), TensorType(BOOL, ())))
    results = [Tensor() for _ in op.results]
    inputs = [None if limit.scalar == NO_LIMIT else limit, condition, *state]
    emit.add(onnx.NodeProto(op_type="Loop"), inputs, results).graphs["body"] = body
    return results


@reads("Scan")
def read_scan(call: Call) -> Results:
    scanned = call.param("num_scan_inputs")
    call.require.that(0 < scanned <= len(call.operands), "at least one input to scan")
    if call.opset >= 9:
        return _scan(call, call.operands, call.captures)
    if call.optional(0):
        raise UnsupportedError("with the sequence lengths of opset 8")
    # Opset 8 gave every operand a batch axis.
    return _over_rows(
        call, [], call.operands, call.captures, lambda rows, inner: Fragment(_scan(call, rows, inner))
    )


def _scan(call: Call, operands: Sequence[Value], captures: Sequence[Value]) -> list[Value]:
    carried = len(operands) - call.param("num_scan_inputs")
    sequences = [
        _directed(move_axis(sequence, axis, 0), backward)
        for sequence, (axis, backward) in zip(
            operands[carried:], _orientations(call, "input", operands[carried:])
        )
    ]

    results = _over_rows(call, operands[:carried], sequences, captures, partial(call.nested, "body"))
    stacked = [
        move_axis(_directed(rows, backward), 0, axis)
        for rows, (axis, backward) in zip(results[carried:], _orientations(call, "output", results[carried:]))
    ]
    return [*results[:carried], *stacked]


def _over_rows(
    call: Call,
    state: Sequence[Value],
    sequences: Sequence[Value],
    captures: Sequence[Value],
    function: Callable[[Sequence[Value], Sequence[Value]], Fragment],
) -> Sequence[Value]:
    """Repeats `function`, which takes the state with one row of each sequence, and the captures."""
    count = reduce(call.require.equal, (sequence.shape[0] for sequence in sequences))

    def step(iteration: Value, before: list[Value], inner: list[Value]) -> Fragment:
        rows = [take(sequence, iteration) for sequence in inner[: len(sequences)]]
        return function([*before, *rows], inner[len(sequences) :])

    return scan(count, state, [*sequences, *captures], step, call.source.name)


def _orientations(call: Call, side: str, tensors: Sequence[Value]) -> list[tuple[int, bool]]:
    """The axis along which each of `tensors` is scanned, and whether backward."""
    axes, directions = (
        call.param(f"scan_{side}_{name}") or [0] * len(tensors) for name in ("axes", "directions")
    )
    return [
        (call.normalized(axis, tensor.rank), bool(direction))
        for tensor, axis, direction in zip(tensors, axes, directions, strict=True)
    ]


def _directed(rows: Value, backward: bool) -> Value:
    return flip(rows, 0) if backward else rows
