"""Optimizes small models with verification off, and checks the results by other means."""

import numpy as np
import onnx
from ops.reference import TOLERANCE, noise
from passes.cases import SIZES, model_of

import fusewright as fw
from fusewright.formats.onnx.scopes import all_nodes
from fusewright.verify.compare import output_error
from fusewright.verify.oracle import Oracle


def model_in(opset, inputs, body, **constants):
    model = model_of(inputs, body, **constants)
    model.opset_import[0].version = opset
    return model


def op_types(model):
    """Sorted, since the order of independent nodes means nothing."""
    return " ".join(
        sorted(node.op_type for node in all_nodes(model.graph.node) if node.op_type != "Constant")
    )


def feeds_for(model):
    for sizes in SIZES:
        feed = {}
        for seed, info in enumerate(model.graph.input):
            tensor = info.type.tensor_type
            shape = (sizes[dim.dim_param] if dim.dim_param else dim.dim_value for dim in tensor.shape.dim)
            feed[info.name] = noise(
                *shape, dtype=onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type), seed=seed
            )
        yield feed


def run(model, feed):
    return Oracle(model.SerializeToString(), threads=1).run(feed)


def assert_agree(source, written, feeds=None):
    for feed in feeds or feeds_for(source):
        want, got = run(source, feed), run(written, feed)
        assert list(got) == list(want)
        assert output_error(got, want) <= TOLERANCE
        assert all(np.array_equal(got[name], x) for name, x in want.items() if x.dtype.kind != "f")


def optimized(source, feeds=None, **options):
    """The written model, which gives the source's values."""
    model = fw.optimize(source, verify=False, **options)
    assert not model.report.left_out
    assert_agree(source, written := model.to_onnx(), feeds)
    return written
