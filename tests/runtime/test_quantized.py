"""Models as ONNX Runtime's quantizers write them, and its own quantized operators."""

import numpy as np
import pytest
from engines import normal
from formats.onnx_support import single_node
from onnx import TensorProto, helper
from passes.cases import model_of

import fusewright as fw
from fusewright.verify.compare import output_error
from fusewright.verify.oracle import Oracle, import_onnxruntime

import_onnxruntime()
from onnxruntime import quantization  # noqa: E402

# fmt: off
NETWORK = model_of(
    "float[N,3,20,20] x",
    """
    a = Conv<pads=[1,1,1,1]>(x, w1, b1) b = Relu(a)
    c = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(b)
    d = Conv<pads=[1,1,1,1]>(c, w2, b1) e = Add(d, c) f = LeakyRelu(e)
    g = Conv<group=32, pads=[1,1,1,1]>(f, w3) h = Sigmoid(g) i = Mul(g, h) j = Concat<axis=1>(i, c)
    k = AveragePool<kernel_shape=[2,2]>(j) l = GlobalAveragePool(k) m = Flatten(l)
    n = Gemm<transB=1>(m, w4, b1) y = MatMul(n, w5) y2 = ConvTranspose<strides=[2,2]>(f, w6)
    """,
    w1=normal(32, 3, 3, 3) / 5, w2=normal(32, 32, 3, 3) / 17, w3=normal(32, 1, 3, 3) / 3,
    w4=normal(32, 64) / 8, w5=normal(32, 10), w6=normal(32, 8, 2, 2), b1=normal(32),
)
# fmt: on
IMAGES = [{"x": normal(2, 3, 20, 20, seed=seed)} for seed in range(4)]


class Images(quantization.CalibrationDataReader):
    def __init__(self):
        self._left = iter(IMAGES)

    def get_next(self):
        return next(self._left, None)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    path = tmp_path_factory.mktemp("quantized") / "float.onnx"
    fw.load(NETWORK).save(path)
    return path


def assert_close_to_oracle(path, products):
    """A rounding that falls the other way moves an element by a step, but that is rare."""
    engine = fw.compile(path)
    assert "host" not in [step.kind for step in engine.steps]
    assert sorted(step.precision for step in engine.steps if step.precision) == products
    assert output_error(engine.run(IMAGES[0]), Oracle(path).run(IMAGES[0])) < 4e-3
    return engine


@pytest.mark.parametrize("form", list(quantization.QuantFormat))
@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("data", ["QUInt8", "QInt8"])
def test_static_quantization(source, tmp_path, form, per_channel, data):
    """With weights of 7 bits, since ONNX Runtime's own products may saturate."""
    options = {
        "per_channel": per_channel,
        "activation_type": quantization.QuantType[data],
        "reduce_range": True,
    }
    quantization.quantize_static(source, tmp_path / "q.onnx", Images(), form, **options)
    is_qdq = form == quantization.QuantFormat.QDQ  # The other form leaves ConvTranspose in float.
    engine = assert_close_to_oracle(tmp_path / "q.onnx", ["int8"] * 5 if is_qdq else ["f32", *["int8"] * 4])
    assert len(engine.steps) <= 20


def test_dynamic_quantization(source, tmp_path):
    quantization.quantize_dynamic(source, tmp_path / "q.onnx", weight_type=quantization.QuantType.QUInt8)
    assert_close_to_oracle(tmp_path / "q.onnx", ["f32", *["int8"] * 4])


def test_float_data_is_not_quantized_for_quantized_weights():
    weights = np.random.default_rng(0).integers(-127, 128, (8, 16, 1, 1), np.int8)
    model = model_of("float[1,16,6,6] x", "v = DequantizeLinear(w, half) y = Conv(x, v)", w=weights)
    x = {"x": normal(1, 16, 6, 6)}
    assert output_error(fw.compile(model).run(x), Oracle(model.SerializeToString()).run(x)) < 1e-6


@pytest.mark.parametrize("zero", [np.uint8(0), np.uint8(7), np.int8(-3), np.int16(5), np.uint16(40000)])
def test_quantizing_rounds_halves_to_even_and_saturates(zero):
    model = model_of("float[N] x", "y = QuantizeLinear(x, half, z) q = QuantizeLinear(x, two, z) "
                     "y2 = DequantizeLinear(q, two, z)", z=zero)  # fmt: skip
    x = {"x": np.float32([*np.arange(-300, 300) / 4, 1e5, -1e5, 2e9 / 4, -2e9 / 4])}
    assert output_error(fw.compile(model).run(x), Oracle(model.SerializeToString()).run(x)) == 0
    limits, extremes = np.iinfo(zero.dtype), {"x": np.float32([np.inf, -np.inf, np.nan, 1e30])}
    assert fw.compile(model).run(extremes)["y"].tolist() == [limits.max, limits.min, limits.min, limits.max]


def octets(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


def assert_same_as_oracle(model, inputs, precision):
    engine = fw.compile(model)
    assert {step.precision for step in engine.steps if step.precision or step.kind == "host"} == precision
    assert output_error(engine.run(inputs), Oracle(model.SerializeToString()).run(inputs)) < 2e-6
    return engine


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize(("depth", "block"), [(64, 32), (80, 32), (50, 16)])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_matmul_n_bits(bits, depth, block, has_zeros):
    blocks = -(-depth // block)
    zeros = octets(20, -(-blocks * bits // 8)) if has_zeros else None
    operands = [
        normal(2, 3, depth),
        octets(20, blocks, block * bits // 8),
        normal(20, blocks),
        zeros,
        None,
        normal(20),
    ]
    attributes = {"K": depth, "N": 20, "bits": bits, "block_size": block}
    fixed = [1, 2, 5, *[3] * has_zeros]
    model, inputs = single_node("MatMulNBits", operands, domain="com.microsoft", fixed=fixed, **attributes)
    assert_same_as_oracle(model, inputs, {"f32, quantized weights"})


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_gather_block_quantized(bits, has_zeros):
    operands = [octets(900, 8 * bits), np.array([[3, 899, 0]]), normal(900, 2), octets(900, bits // 4)][
        : 3 + has_zeros
    ]
    attributes = {"bits": bits, "block_size": 32, "quantize_axis": 1}
    fixed = [0, 2, *[3] * has_zeros]
    model, inputs = single_node(
        "GatherBlockQuantized", operands, domain="com.microsoft", fixed=fixed, **attributes
    )
    assert_same_as_oracle(model, inputs, set())


@pytest.mark.parametrize("kind", [TensorProto.INT4, TensorProto.UINT4])
def test_blocks_of_four_bits_in_standard_operators(kind):
    model = model_of(
        "float[3,64] x", "v = DequantizeLinear<axis=0, block_size=16>(w, s) y = MatMul(x, v)", s=normal(4, 24)
    )
    model.graph.initializer.append(
        helper.make_tensor("w", kind, (64, 24), octets(64 * 12).tobytes(), raw=True)
    )
    assert_same_as_oracle(model, {"x": normal(3, 64)}, {"f32, quantized weights"})


def test_fused_dynamic_quantization():
    weights, scales = octets(48, 20), np.abs(normal(20))
    operands = [normal(5, 48), weights, scales, octets(20), normal(20)]
    model, inputs = single_node("DynamicQuantizeMatMul", operands, domain="com.microsoft", fixed=[1, 2, 3, 4])
    assert_same_as_oracle(model, inputs, {"int8"})
    operands = [octets(5, 48), weights, np.float32(0.1), scales, np.uint8(9), octets(20), normal(20)]
    model, inputs = single_node("MatMulIntegerToFloat", operands, domain="com.microsoft", fixed=[1, 3, 5, 6])
    assert_same_as_oracle(model, inputs, {"int8"})


def test_the_summed_axis_may_be_dynamic():
    body = """q, s, z = DynamicQuantizeLinear(x) y = MatMulInteger(q, w, z)
              v = DequantizeLinear(w, half) y2 = MatMul(x, v)"""
    model = model_of("float[N,M] x", body, w=octets(48, 20))
    assert_same_as_oracle(model, {"x": normal(5, 48)}, {"int8", "f32, quantized weights"})


@pytest.mark.parametrize(("block", "scales", "zeros"), [(4, 3, 3), (-4, 16, 16), (4, 16, 2), (16, 8, 8)])
def test_scales_must_fit_their_blocks(block, scales, zeros):
    body = f"v = DequantizeLinear<axis=0, block_size={block}>(w, s, z) y = MatMul(x, v)"
    with pytest.raises(fw.ModelError, match="DequantizeLinear"):
        fw.compile(
            model_of("float[3,64] x", body, w=octets(64, 24), s=normal(scales, 24), z=octets(zeros, 24))
        )


def test_zero_points_of_blocks_may_be_floats():
    operands = [normal(3, 64), octets(20, 2, 16), normal(20, 2), normal(20, 2) + 8]
    attributes = {"K": 64, "N": 20, "bits": 4, "block_size": 32}
    assert_same_as_oracle(
        *single_node("MatMulNBits", operands, domain="com.microsoft", fixed=[1, 2, 3], **attributes), {"f32"}
    )


def test_a_pair_gives_no_negative_zero():
    model = model_of(
        "float[N] x", "q = QuantizeLinear(x, one, z) y = DequantizeLinear(q, one, z)", z=np.int8(0)
    )
    assert not np.signbit(fw.compile(model).run({"x": np.float32([-0.25])})["y"]).any()


def test_of_two_products_that_are_added_one_is_stored_as_bytes():
    body = """x = DequantizeLinear(q, half, z) u = DequantizeLinear(v, s) t = DequantizeLinear(w, s)
              a = MatMul(x, u) b = QuantizeLinear(a, two, z) c = DequantizeLinear(b, two, z)
              d = MatMul(x, t) e = QuantizeLinear(d, two, z) f = DequantizeLinear(e, two, z) y = Add(c, f)"""
    v, w = np.split(octets(32, 24).view(np.int8), 2)
    model = model_of("uint8[5,16] q", body, v=v, w=w, s=2.0**-7, z=np.uint8(128))
    engine = assert_same_as_oracle(model, {"q": octets(5, 16)}, {"int8"})
    assert [step.detail.partition("[")[0] for step in engine.steps] == ["uint8", "float32"]
