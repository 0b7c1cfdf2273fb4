from dataclasses import replace

import numpy as np
import pytest
from ir.building import assert_consistent
from ops.reference import noise
from optimize.support import op_types, run
from passes.cases import model_of

import fusewright as fw
from fusewright.formats.onnx.reader import read_onnx
from fusewright.formats.onnx.writer import to_onnx
from fusewright.ops.quantization import Dequantize, Quantize
from fusewright.passes.selection import Selection
from fusewright.tune.file_layers import quantized_file
from fusewright.verify.compare import output_error
from fusewright.verify.oracle import Oracle

W = noise(16, 16) / 4
ROWS = {"x": noise(64, 16, seed=1)}
IMAGE = {"x": noise(1, 16, 6, 6, seed=1)}
BRANCHES = """y = If(yes) <then_branch = t () => (r) { r = MatMul(x, w) },
    else_branch = e () => (s) { s = Neg(x) }>"""
AS_IMAGE = "float[1, 16, 6, 6] x"


def quantized(body, inputs="float[N, 16] x", feed=ROWS, tolerance=0.03, **constants):
    """The graph and each layer's obstacle. The file is right with integer kernels and without."""
    source = model_of(inputs, body, **{"w": W, **constants})
    network = read_onnx(source)
    quantization = quantized_file(network, Selection(), [feed])
    assert_consistent(graph := quantization.converted())
    written = to_onnx(replace(network, graph=graph)).SerializeToString()
    for optimize in (False, True):
        assert output_error(Oracle(written, optimize=optimize).run(feed), run(source, feed)) <= tolerance
    return graph, {node.name: reason for node, reason in quantization.layers.items()}


def stored(graph):
    """The integers and the scales of each weight and bias."""
    nodes = (node for node in graph.nodes() if isinstance(node.op, Dequantize))
    return [(node.inputs[0].data, node.inputs[1].data) for node in nodes if node.inputs[0].array is not None]


@pytest.mark.parametrize("body", ["y = MatMul(x, w)", "y = Gemm(x, w, b)", "y = Gemm<transB=1>(x, w, b)"])
def test_each_column_has_its_own_scale(body):
    uneven = np.logspace(-3, 0, 16, dtype=np.float32)
    graph, _ = quantized(body, w=W * (uneven[:, None] if "transB" in body else uneven), b=noise(16))
    assert (np.abs(stored(graph)[0][0]).max(1 if "transB" in body else 0) == 63).all()


def test_hazard_37_a_pair_of_products_fits_16_bits():
    feed = {"x": np.ones((8, 16), np.float32)}
    graph, _ = quantized("y = MatMul(x, w)", feed=feed, tolerance=1e-6, w=np.ones((16, 16), np.float32))
    assert 2 * 255 * int(stored(graph)[0][0].max()) < 1 << 15


def test_hazard_37_depthwise_weights_are_not_paired_and_keep_8_bits():
    feed, ones = {"x": np.ones((1, 16, 6, 6), np.float32)}, np.ones((16, 1, 3, 3), np.float32)
    graph, _ = quantized("y = Conv<group=16>(x, w)", AS_IMAGE, feed, 1e-6, w=ones)
    assert stored(graph)[0][0].max() == 127


def test_hazard_38_quantized_weights_survive_another_optimization():
    first = fw.optimize(
        model_of("float[N, 16] x", "y = MatMul(x, w)", w=W), precision="int8", samples=[ROWS], verify=False
    )
    written = fw.optimize(first, verify=False).to_onnx()
    assert op_types(written) == "DequantizeLinear DequantizeLinear MatMul QuantizeLinear"
    assert max(written.graph.initializer, key=lambda tensor: len(tensor.dims)).data_type == 3  # INT8


def test_hazard_39_a_clamp_stays_and_a_maximum_keeps_its_grid():
    body = "a = Conv(x, w) c = Clip(a, half, two) p = MaxPool<kernel_shape=[2,2]>(c) y = Conv(p, w)"
    graph, _ = quantized(body, AS_IMAGE, IMAGE, w=W[..., None, None])
    scales = {n.inputs[0].name: n.inputs[1].scalar for n in graph.nodes() if isinstance(n.op, Quantize)}
    assert scales.keys() == {"x", "c", "p", "y"}
    assert scales["c"] == scales["p"] == pytest.approx(2 / 255)


def test_hazard_40_scales_are_positive_and_biases_fit():
    weights, bias = W.copy(), noise(16)
    weights[0], bias[0] = 1e-8, 3
    weights[1], bias[1] = 0, 0
    graph, _ = quantized("y = Conv(x, w, b)", AS_IMAGE, IMAGE, w=weights[..., None, None], b=bias)
    (_, weight_scales), (integers, bias_scales) = stored(graph)
    assert min(weight_scales.min(), bias_scales.min()) >= np.finfo(np.float32).tiny
    assert integers[0] * bias_scales[0] == pytest.approx(3)


@pytest.mark.parametrize("fill", [0, np.inf, np.nan])
def test_hazard_40_no_scale_is_made_from_a_degenerate_range(fill):
    feed = {"x": np.full((2, 16), fill, np.float32)}
    assert quantized("y = MatMul(x, w)", feed=feed)[1] == {"y": "the samples give it no range"}


@pytest.mark.parametrize(("reach", "reason"), [(640.0, "one scale would span unrelated ranges"), (2.0, "")])
def test_hazard_41_boxes_and_scores_share_no_scale(reach, reason):
    body = "s = Sigmoid(x) b = Mul(s, reach) j = Concat<axis=1>(b, s) y = MatMul(j, w)"
    assert quantized(body, "float[N, 8] x", {"x": noise(64, 8)}, reach=reach)[1] == {"y": reason}


def test_hazard_41_scores_are_measured_apart_from_boxes():
    """One layer gives both, so its result has one scale."""
    body = "a = Conv(x, w) b, s = Split<axis=1, num_outputs=2>(a) p = Sigmoid(s) y = Concat<axis=1>(b, p)"
    source = model_of(AS_IMAGE, body, w=(W * np.float32([[640]] * 8 + [[1]] * 8))[..., None, None])
    assert fw.optimize(source, precision="int8", samples=[IMAGE]).report.precision.refusal


def test_a_huge_feature_is_shared_with_the_weights():
    factors = np.float32([100] + [1] * 15)
    body = "y = MatMul(x, w) y2 = MatMul(x, v)"
    feed = {"x": ROWS["x"] * factors}
    graph, _ = quantized(body, feed=feed, tolerance=0.08, w=W / factors[:, None], v=W.T / factors[:, None])
    assert [node.op.name for node in graph.nodes()].count("Mul") == 1


@pytest.mark.parametrize("axis", [0, 1])
def test_a_table_is_dequantized_after_the_lookup(axis):
    feed = {"ids": np.arange(6).reshape(2, 3)}
    graph, _ = quantized(f"y = Gather<axis={axis}>(t, ids)", "int64[N, 3] ids", feed, t=noise(128, 128))
    assert [(node.op.name, node.inputs[0].dtype) for node in graph.nodes()] == [
        ("Gather", "i1"),
        ("Dequantize", "i1"),
    ]


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("t = Transpose(x) y = MatMul(x, t)", "no stored float"),
        ("y = Gemm<alpha=2.0>(x, w)", "no integer kernel"),
        ("y = Gemm(x, w, one)", "its shapes"),
        (BRANCHES, "nested"),
    ],
)
def test_what_has_no_integer_kernel_stays(body, reason):
    _, reasons = quantized(body, "float[N, 16] x, bool yes", ROWS | {"yes": np.array(True)}, tolerance=1e-6)
    assert [reason in each for each in reasons.values()] == [True]
