"""Compares what a graph means in NumPy with what ONNX Runtime computes."""

import numpy as np
from onnx import helper, numpy_helper

from fusewright.formats.onnx.reader import read_onnx
from fusewright.ir.dims import Substitution
from fusewright.ir.evaluate import evaluate
from fusewright.ir.node import sizes_in
from fusewright.ir.printing import to_text
from fusewright.passes.decompose import decompose
from fusewright.rewrite import Rewriter
from fusewright.verify.compare import output_error
from fusewright.verify.oracle import Oracle

#: Some dozens of roundings in single precision.
TOLERANCE = 4e-6


def noise(*shape, dtype=np.float32, seed=0):
    """Signed numbers that depend only on the shape and the seed."""
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape) * 3).astype(dtype)


def floats(*values):
    return np.array(values, np.float32)


def one_node(op_type, inputs, parameters, *, symbolic, opset=22, outputs=1, **attributes):
    """A model whose node reads `inputs`, by name, and then the constant `parameters`. None leaves one out."""
    stored = [
        None if given is None else numpy_helper.from_array(np.asarray(given), f"p{number}")
        for number, given in enumerate(parameters)
    ]
    declared = [
        helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(array.dtype),
            [f"{name}_{axis}" for axis in range(array.ndim)] if symbolic else array.shape,
        )
        for name, array in inputs.items()
    ]
    results = [f"y{number}" for number in range(outputs)]
    node = helper.make_node(op_type, [*inputs, *(t.name if t else "" for t in stored)], results, **attributes)
    graph = helper.make_graph(
        [node],
        "test",
        declared,
        list(map(helper.make_empty_tensor_value_info, results)),
        filter(None, stored),
    )
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)])


def assert_computes(graph, inputs, want, tolerance=TOLERANCE):
    """The values are right, and so are the types that the graph promises."""
    error = output_error(evaluate(graph, inputs), want)
    assert error <= tolerance, f"an error of {error} from\n{to_text(graph)}"
    bind = Substitution(sizes_in((value.type, inputs[value.name]) for value in graph.inputs))
    for value, array in zip(graph.outputs, want.values()):
        assert value.dtype == array.dtype
        assert graph.definitions or tuple(map(bind, value.shape)) == array.shape, value


def assert_like_onnxruntime(op_type, inputs, *parameters, static_only=False, **attributes):
    """With static and with symbolic shapes, both as read and decomposed to primitives."""
    inputs = inputs if isinstance(inputs, list) else [inputs]
    named = {f"x{number}": array for number, array in enumerate(inputs)}
    static, symbolic = (one_node(op_type, named, parameters, symbolic=s, **attributes) for s in (False, True))
    want = Oracle(symbolic.SerializeToString(), threads=1).run(named)
    for model in [static] if static_only else [static, symbolic]:
        graph = read_onnx(model).graph
        assert_computes(graph, named, want)
        rewriter = Rewriter(graph)
        decompose.run(rewriter)
        if rewriter.edits:
            assert_computes(graph, named, want)
