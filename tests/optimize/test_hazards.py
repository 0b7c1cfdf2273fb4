"""Known ways for an optimizer to go wrong. Verification is off, so it cannot hide a mistake."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from ops.reference import noise
from optimize.layers import CONSTANTS, transformer_layer
from optimize.support import assert_agree, model_in, op_types, optimized
from passes.cases import model_of

import fusewright as fw
from fusewright.formats.onnx import files

ROWS, IMAGE = "float[N,4] x", "float[N,4,4,4] x"
K = {
    "w": noise(4, 4, 3, 3),
    "m": noise(4, 4),
    "b": noise(4),
    "c": noise(4, seed=1),
    "v": np.abs(noise(4)),
    "i0": [0],
    "i1": [1],
    "back": [-1],
    "ring": [0, 0, 1, 1, 0, 0, 1, 1],
    "start": [-(2**62)],
    "scale": 0.1,
    "coarse": 0.3,
    "point": np.int8(0),
    "tiny": 1e-9,
    "flag": True,
}
BRANCHES = "<then_branch = a () => (p) {{ {} }}, else_branch = e () => (q) {{ {} }}>"
QUANTIZED = "q = QuantizeLinear({}, scale, point) d = DequantizeLinear(q, scale, point)"


def of(inputs, body, **constants):
    return model_of(inputs, body, **K | constants)


# fmt: off
SAME_VALUES = {
    "a swallowed intermediate": of(ROWS, "y2 = Sigmoid(x) y = Mul(x, y2)"),
    "weights that two norms share": of(IMAGE, "p = Conv(x, w) q = Conv<pads=[1,1,1,1]>(x, w) "
                                       "y = BatchNormalization(p, b, c, c, v) "
                                           "y2 = BatchNormalization(q, c, b, b, v)"),
    "two names for one value": of(f"{ROWS}, float[2] unread",
        "y = Relu(x) y2 = Identity(y) y3 = Identity(x) y4 = Neg(b)"),
    "a capture": of(ROWS, "t = Identity(x) s = ReduceSum<keepdims=0>(x) k = Less(s, zero) y = If(k)"
                    + BRANCHES.format("p = Abs(t)", "q = Neg(t)")),
    "an inlined branch": of(ROWS,
        "t = If(flag)" + BRANCHES.format("u = Constant<value_float=2.0>() p = Mul(x, u)", "q = Neg(x)")
                            + " y = Add(t, b)"),
    "optional slots": of(ROWS, "t, y2 = Dropout(x) u = Clip(t, , one) y = Slice(u, i0, i1)"),
    "integer folding": of("int64[N] x", "t = Div(j, k) u = Mod(j, k) s = Add(t, u) y = Add(x, s)", j=[-7],
        k=[2]),
    "a large integer": of("int64[1] x", "t = Div(j, i1) y = Add(x, t)", j=[2**53 + 1]),
    "a neutral operand that broadcasts": of("float[3] x", "y = Add(x, zeros)", zeros=np.zeros((2, 3),
        np.float32)),
    "an epsilon": of(ROWS, "z = Sub(x, x) e = Add(z, tiny) y = Div(x, e)"),
    "infinity times zero": of(ROWS, "t = Div(x, zero) y = Mul(t, zero) y2 = Sub(t, t)"),
    "integer division undone": of("int64[N,4] x", "t = Div(x, k) y = Mul(t, k)", k=[4]),
    "cast chains": of(ROWS,
        "t = Cast<to=6>(x) y = Cast<to=9>(t) y2 = Cast<to=1>(t) h = Cast<to=10>(x) y3 = Cast<to=1>(h)"),
    "a zero in a later reshape": of("float[2,6] x", "t = Reshape(x, j) y = Reshape(t, k)", j=[3, 4],
        k=[0, -1]),
    "an empty reshape": of("float[0,6] x", "y = Reshape<allowzero=1>(x, k)", k=[3, 0]),
    "a dynamic size": of("float[N,8] x",
        "s = Shape(x) n = Gather(s, i0) k = Concat<axis=0>(n, j) y = Reshape(x, k)", j=[2, 4]),
    "negative axes": of("float[1,7,1,1] x", "t = Squeeze(x, back) y = Squeeze(t, back)"),
    "a full slice backward": of(ROWS, "y = Slice(x, back, start, i1, back)"),
    "empty reductions": of("float[2,0] x", "y = ReduceSum(x, i1) t = MatMul(x, none) y2 = Add(t, b)",
        none=noise(0, 4)),
    "a reduction over no axes": of(ROWS, "y = ReduceSumSquare<noop_with_empty_axes=1>(x)"),
    "zeros before a maximum": of(IMAGE,
        "a = Abs(x) n = Neg(a) p = Pad(n, ring) y = MaxPool<kernel_shape=[2,2]>(p)"),
    "zeros before an average": of(IMAGE,
        "p = Pad(x, ring) y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(p)"),
    "a norm after grouped transposed weights": of(IMAGE,
        "t = ConvTranspose<group=2>(x, w, b) y = BatchNormalization(t, b, c, c, v)",
                                                  w=noise(4, 2, 3, 3)),
    "a norm before padding": of(IMAGE,
        "t = BatchNormalization(x, b, c, c, v) y = Conv<pads=[1,1,1,1]>(t, w)"),
    "a row that looks like a bias": of(IMAGE,
        "t = Conv<pads=[1,1,1,1]>(x, w) u = Add(t, b) r = Relu(u) y = Add(r, x)"),
    "a bias that enlarges a product": of("float[2,4] x", "t = MatMul(x, m) y = Add(t, b)", m=noise(4, 1),
        b=noise(1, 5)),
    "a transpose that does nothing": of("float[4,4] x", "t = Transpose<perm=[0,1]>(x) y = Gemm(t, m)"),
    "a transposed addend": of("float[4,4] x", "t = Transpose(x) y = Gemm(x, m, t)"),
    "a look-alike of a norm": of("float[4,4] x",
        "a = ReduceMean<keepdims=0>(x, back) d = Sub(x, a) p = Pow(d, two) "
                                 "s = ReduceMean<keepdims=0>(p, back) e = Add(s, one) r = Sqrt(e) "
                                     "y = Div(d, r)"),
    "a look-alike of GELU": of(ROWS,
        "a = Div(x, two) e = Erf(a) s = Add(e, one) p = Mul(x, s) y = Mul(p, half)"),
    "attention with a run-time scale": of(f"{IMAGE}, float s",
        "k = Transpose<perm=[0,1,3,2]>(x) p = MatMul(x, k) t = Tanh(s) "
                                          "q = Mul(p, t) a = Softmax(q) y = MatMul(a, x)"),
    "double precision": of("double[N,4] x", "a = Mul(x, k) s = Sigmoid(a) y = Mul(x, s)", k=np.array(1.702)),
    "half precision": of("float16[N,4] x", "t = Gemm(x, m) y = Relu(t)", m=noise(4, 4, dtype=np.float16)),
    "an old softmax between transposes": model_in(11, IMAGE,
        "t = Transpose<perm=[0,2,3,1]>(x) s = Softmax<axis=2>(t) "
                                                  "y = Transpose<perm=[0,3,1,2]>(s)"),
    "scales along an axis between transposes": of("int8[N,4,4] x",
        "t = Transpose<perm=[0,2,1]>(x) d = DequantizeLinear(t, v) "
                                                  "y = Transpose<perm=[0,2,1]>(d)"),
    "an old resize": model_in(10, IMAGE, "y = Resize(x, factors)", factors=[1.0, 1.0, 1.5, 2.0]),
    "an old hardmax": model_in(11, IMAGE, "y = Hardmax<axis=2>(x)"),
    "a clamp before quantizing": of(ROWS, f"r = Relu(x) {QUANTIZED.format('r')} y = Identity(d)"),
    "requantization": of(ROWS, f"{QUANTIZED.format('x')} p = QuantizeLinear(d, coarse, point) "
        f"y = DequantizeLinear(p, coarse, point)"),
    "a norm far from zero": of(ROWS, "i = Round(x) t = Add(i, far) y = LayerNormalization(t, b)",
        far=30000.0),
}
# fmt: on


@pytest.mark.parametrize("options", [{}, {"opset": 23}, {"target": "onnxruntime"}], ids=str)
@pytest.mark.parametrize("hazard", SAME_VALUES)
def test_values_and_interface_stay(hazard, options):
    source = SAME_VALUES[hazard]
    written = optimized(source, **options)
    assert (written.graph.input, written.graph.output) == (source.graph.input, source.graph.output)


def test_versions_and_metadata_stay_and_operators_are_standard():
    source = model_of("float[N,M,8] x", transformer_layer(cached=False), **CONSTANTS)
    source.metadata_props.add(key="labels", value="cat dog")
    written = optimized(source)
    for part in ("ir_version", "opset_import", "metadata_props"):
        assert getattr(written, part) == getattr(source, part)
    assert {node.domain for node in written.graph.node} == {""}


def test_an_initializer_that_is_an_input_can_still_be_fed():
    source = of(f"{ROWS}, float[4] b", "t = Add(b, one) y = Mul(x, t)")
    assert op_types(optimized(source)) == "Add Mul"
    source.ir_version = 3
    source.graph.input.add(name="one", type=onnx.helper.make_tensor_type_proto(1, []))
    assert op_types(optimized(source, [{"x": noise(2, 4)}])) == "Mul"


def test_placeholder_labels_and_stale_shapes_are_not_believed():
    source = of(
        "float[N,4] x, float[N,4] u", "t = Concat<axis=0>(x, u) s = Shape(u) y = Shape(t) y2 = Neg(s)"
    )
    for info in source.graph.input:
        info.type.tensor_type.shape.dim[0].dim_param = "?"
    stale = onnx.ModelProto.FromString(source.SerializeToString())
    stale.graph.value_info.append(onnx.helper.make_tensor_value_info("t", 1, [7]))
    assert_agree(source, fw.optimize(stale, verify=False).to_onnx(), [{"x": noise(2, 4), "u": noise(3, 4)}])


@pytest.mark.parametrize("target", ["onnx", "primitives"])
def test_random_operators_are_neither_folded_nor_merged(target):
    source = of(
        ROWS, "p = RandomUniform<shape=[4]>() q = RandomUniform<shape=[4]>() d = Sub(p, q) y = Add(x, d)"
    )
    assert op_types(fw.optimize(source, verify=False, target=target).to_onnx()).count("RandomUniform") == 2


@pytest.mark.parametrize("target", ["onnx", "primitives"])
def test_quantized_weights_stay_quantized(target):
    source = of(
        "float[N,64] x",
        "t = DequantizeLinear(m, scale, point) y = MatMul(x, t)",
        m=noise(64, 64, dtype=np.int8),
    )
    assert optimized(source, target=target).ByteSize() < 2 * 64 * 64


def test_many_small_folds_together_do_not_inflate_the_file():
    body = " ".join(f"e{n} = Expand(k{n}, size) y{n} = Concat<axis=1>(x, e{n})" for n in range(6))
    source = of("float[100,4] x", body, size=[100, 1000], **{f"k{n}": float(n) for n in range(6)})
    assert optimized(source).ByteSize() - source.ByteSize() < 1 << 20


def test_equal_weights_are_stored_once():
    source = of(
        "float[N,16] x",
        "t = MatMul(x, m) u = Tanh(t) y = MatMul(u, twin)",
        m=noise(16, 16),
        twin=noise(16, 16),
    )
    assert len(optimized(source).graph.initializer) == 1


def test_every_process_writes_the_same_bytes(tmp_path):
    onnx.save(model_of("float[N,M,8] x", transformer_layer(cached=False), **CONSTANTS), tmp_path / "in.onnx")
    for seed in "12":
        command = [
            sys.executable,
            "-m",
            "fusewright",
            "optimize",
            "--no-verify",
            "--opset",
            "23",
            "in.onnx",
            seed,
        ]
        subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONHASHSEED": seed}, check=True)
    assert (tmp_path / "1").read_bytes() == (tmp_path / "2").read_bytes()


def test_external_data_is_rewritten_in_place_without_growing(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_INLINE_BYTES", 1000)
    source, path = (
        of("float[N,64] x", "t = MatMul(x, m) u = Mul(t, tiny) y = Softmax(u)", m=noise(64, 64)),
        tmp_path / "m.onnx",
    )
    fw.load(source).save(path)
    for _ in range(2):
        assert fw.optimize(path, output=path).report.verdict.status == "verified"
    assert {file.name: file.stat().st_size // 1024 for file in tmp_path.iterdir()} == {
        "m.onnx": 0,
        "m.onnx.data": 16,
    }
    assert_agree(source, onnx.load(path))


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("order", [(0, 3, 1, 2), (2, 3, 0, 1), (0, 1, 3, 2), (3, 1, 0, 2)])
def test_a_resize_keeps_to_the_axes_that_runtimes_interpolate(mode, order):
    body = f"""a = Transpose<perm = {list(order)}>(x)
        b = Resize<mode = "{mode}">(a, , scales)
        y = Transpose<perm = {np.argsort(order).tolist()}>(b)"""
    written = optimized(model_of("float[2,3,4,5] x", body, scales=np.float32([1, 1, 2, 3])))
    assert "Transpose" not in op_types(written) or mode != "nearest"


@pytest.mark.parametrize("target", ["onnx", "primitives"])
@pytest.mark.parametrize(("old", "new"), [(17, 17), (17, 19), (19, 17), (19, 19)])
@pytest.mark.parametrize(
    "body",
    [
        "y = AveragePool<kernel_shape=[4], strides=[3], pads=[1, 0]>(x)",
        "y = AveragePool<kernel_shape=[4], strides=[3], pads=[1, 0], count_include_pad=1>(x)",
        "p = Pad(x, amounts) y = AveragePool<kernel_shape=[4], strides=[3]>(p)",
        "y = LpPool<kernel_shape=[4], strides=[3]>(x)",
    ],
)
def test_a_window_longer_than_its_input_keeps_its_divisor(body, old, new, target):
    source = model_in(old, "float[1,2,M] x", body, amounts=np.array([0, 0, 1, 0, 0, 0]))
    optimized(source, [{"x": noise(1, 2, size)} for size in (2, 3, 4, 9)], opset=new, target=target)


@pytest.mark.parametrize(("size", "stride"), [("4", 3), ("M", 1)])
def test_an_average_whose_window_fits_stays_one_node_in_any_opset(size, stride):
    body = f"y = AveragePool<kernel_shape=[4], strides=[{stride}], count_include_pad=1>(x)"
    source = model_in(17, f"float[1,2,{size}] x", body)
    assert op_types(optimized(source, [{"x": noise(1, 2, 4)}], opset=19)) == "AveragePool"
