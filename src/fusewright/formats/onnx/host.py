"""Runs an opaque node through ONNX's reference implementation."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from fusewright.errors import InputError
from fusewright.formats.onnx.call import Source
from fusewright.formats.onnx.declared import declaration
from fusewright.formats.onnx.operators.foreign import self_contained
from fusewright.formats.onnx.versions import opset_imports
from fusewright.ir import TensorType
from fusewright.ir.types import I64, UNKNOWN
from fusewright.ops.foreign import Opaque

type HostFunction = Callable[[Sequence[Any]], Sequence[Any]]


def host_function(op: Opaque) -> HostFunction | None:
    """A function from the node's operands to its results, or None if there is no implementation.

    Sequences are lists, and an empty optional or an output that the node leaves out is None.
    The function raises `InputError` for operands that the node cannot take.
    """
    source = op.source
    if not isinstance(source, Source):
        return None
    try:
        evaluator = ReferenceEvaluator(_model_of(source, op.results), new_ops=[Loop])
    except Exception:  # It reports a missing operator or a malformed node with many kinds of exception.
        return None

    def run(operands: Sequence[Any]) -> Sequence[Any]:
        try:
            with np.errstate(all="ignore"):
                results = iter(evaluator.run(None, dict(zip(source.operand_names, operands))))
            return [
                _conformed(next(results), result) if name else None
                for name, result in zip(source.node.output, op.results)
            ]
        except Exception as error:
            raise InputError(f"{source.label} cannot take its operands: {error}") from error

    return run


def _model_of(source: Source, results: Sequence[TensorType]) -> onnx.ModelProto:
    node = self_contained(source)
    node.domain = source.domain
    inputs = [onnx.ValueInfoProto(name=name) for name in dict.fromkeys(source.operand_names)]
    outputs = [
        helper.make_value_info(name, declaration(result))
        for name, result in zip(node.output, results)
        if name
    ]
    return helper.make_model(
        helper.make_graph([node], "host step", inputs, outputs),
        opset_imports=opset_imports(source.opsets),
        functions=source.file.functions.needed_by([node]),
    )


def _conformed(value: Any, result: TensorType) -> Any:
    """`value` as the compiled code expects it. The reference is loose about element types and scalars."""
    if result == UNKNOWN:
        return np.asarray(value) if isinstance(value, np.generic) else value
    array = np.asarray(value).astype(result.dtype, copy=False)
    if array.shape == (0,) and result.rank > 1:  # Of rows that a loop never made, only the type is known.
        array = array.reshape(0, *(dim if isinstance(dim, int) else 0 for dim in result.shape[1:]))
    sizes = zip(array.shape, result.shape)
    if array.ndim != result.rank or any(isinstance(dim, int) and dim != size for size, dim in sizes):
        raise ValueError(f"it gives the shape {list(array.shape)}, where the model says {result}")
    return array


class Loop(OpRun):
    """The reference never runs a loop without a condition, and joins rows where it should stack them."""

    op_domain = ""

    def need_context(self) -> bool:
        return True

    def _run(self, *operands: Any, **options: Any) -> tuple[Any, ...]:
        (limit, condition, *state), body = operands, options["body"]
        condition = np.array(True) if condition is None else condition
        rows: list[list[Any]] = []
        while condition.item() and (limit is None or len(rows) < limit.item()):
            inputs = dict(zip(body.input_names, (np.array(len(rows), I64), condition, *state)))
            condition, *results = body.run(None, {**options["context"], **inputs})
            state, row = results[: len(state)], results[len(state) :]
            rows.append(row)
        empty = [np.empty(0)] * (len(body.output_names) - 1 - len(state))
        return (*state, *(map(np.stack, zip(*rows)) if rows else empty))
