"""A fixture for each pass of another framework that docs/passes.md lists."""

from pathlib import Path

import numpy as np
import pytest
from ops.reference import TOLERANCE, noise
from optimize.layers import CONSTANTS, attention, layer_norm, transformer_layer
from optimize.support import feeds_for, op_types, optimized, run
from passes.cases import model_of

import fusewright as fw
from fusewright.ops.elementwise import neg
from fusewright.passes.origins import ORIGINS
from fusewright.pipeline.manual import manual, passes_by_target
from fusewright.rewrite import PASSES, op, rule, var
from fusewright.verify.compare import output_error

IMAGE, ROWS, TOKENS = "float[N,8,6,6] x", "float[N,8] x", "float[N,M,8] x"
WEIGHTS = CONSTANTS | {
    "w": noise(8, 8, 3, 3),
    "c": noise(8, 1, 1),
    "variance": np.abs(noise(8)),
    "line": noise(8, 8, 6, 3),
    "rows": [2],
    "column": noise(8, 1),
    "flat": [0, -1],
    "step": [1],
}
CONV = "t = Conv<pads=[1,1,1,1]>(x, w)"
FIRST, LAST = "Transpose<perm=[0,3,1,2]>", "Transpose<perm=[0,2,3,1]>"
LAYER = "Add Add Add Attention Gelu LayerNormalization LayerNormalization" + " MatMul" * 6


def recurrent(kind, gates):
    body = f"p = MatMul(x, wq) q = Add(p, bq) y = {kind}<hidden_size=4>(q, input, state, bias, , h)"
    shapes = {"input": (1, gates * 4, 8), "state": (1, gates * 4, 4), "bias": (1, gates * 8)}
    weights = {name: noise(*shape) / 9 for name, shape in shapes.items()}
    return model_of("float[M,N,8] x, float[1,N,4] h", body, **CONSTANTS, **weights)


def pooled_cvm(count):
    branches = " ".join(
        f"""
        p{n} = ReduceSum<keepdims=0>(x{n}, step) a{n} = Slice(p{n}, i0, i1, step)
        b{n} = Slice(p{n}, i1, i2, step)
        r{n} = Slice(p{n}, i2, i9, step) a{n}s = Abs(a{n}) a{n}p = Add(a{n}s, one) show{n} = Log(a{n}p)
        b{n}s = Abs(b{n}) b{n}p = Add(b{n}s, one) b{n}l = Log(b{n}p) click{n} = Sub(b{n}l, show{n})
        v{n} = Concat<axis=1>(show{n}, click{n}, r{n})"""
        for n in range(count)
    )
    inputs, parts = (", ".join(form.format(n) for n in range(count)) for form in ("float[N,M,5] x{}", "v{}"))
    return model_of(
        inputs, f"{branches} y = Concat<axis=1>({parts})", step=[1], i0=[0], i1=[1], i2=[2], i9=[9]
    )


ATTENTION_LSTM = """
    y, y_cell = Loop(steps, , h0, c0) <body = step (int64 i, bool go, float[N,1,4] h, float[N,1,4] c)
            => (bool on, float[N,1,4] hn, float[N,1,4] cn) {
        on = Identity(go) spread = Expand(c, length) both = Concat<axis=2>(x, spread)
        e = MatMul(both, scoring)
        positive = Relu(e) a = Softmax<axis=1>(positive) weighted = Mul(a, x)
        pooled = ReduceSum(weighted, step)
        joined = Concat<axis=2>(pooled, h) gates = MatMul(joined, cell)
        f, u, o, g = Split<axis=2, num_outputs=4>(gates)
        fs = Sigmoid(f) us = Sigmoid(u) os = Sigmoid(o) gs = Tanh(g) kept = Mul(fs, c) added = Mul(us, gs)
        cn = Add(kept, added) ct = Tanh(cn) hn = Mul(os, ct) }>
"""


def of(inputs, body, **constants):
    return model_of(inputs, body, **WEIGHTS | constants)


# fmt: off
#: The model, the options, and the operators of the file.
FILES = {
    "graph_pattern_detector": (of(ROWS, "t = Neg(x) u = Neg(t) y = Exp(u)"),
                               {"rules": [rule(op(neg, op(neg, var("x"))))(lambda x: x)]}, "Exp"),
    "infer_clean_graph": (of(ROWS, "unread = Exp(x) t = Identity(x) y = Abs(t)"), {}, "Abs"),
    "graph_to_program": (of(ROWS, "y = Abs(t) t = Exp(x)"), {}, "Abs Exp"),
    "GpuPassStrategy": (of(ROWS, "y = Relu(x)"), {"target": "primitives"}, "Max"),
    "kGpuLowerPrecisionPasses": (of("float16[N,8] x", "t = Relu(x) y = Min(t, top)", top=np.float16(6)), {},
        "Clip"),
    "CutlassTeller": (of(ROWS, "t = MatMul(x, wq) y = Add(t, bq)"), {"allow": ["MatMul", "Add"]},
        "Add MatMul"),
    "conv_elementwise_add_fuse": (of(IMAGE, f"{CONV} y = Add(t, c)"), {}, "Conv"),
    "Conv2D + Squeeze + BiasAdd": (of(IMAGE, "t = Conv(x, line) s = Squeeze(t, rows) y = Add(s, column)"),
                                   {}, "Conv Squeeze"),
    "Conv2D + FusedBatchNorm": (of(IMAGE,
        f"{CONV} n = BatchNormalization(t, gain, shift, bq, variance) y = Elu(n)"),
                                {}, "Conv Elu"),
    "transfer_layout_elim": (of("float[N,6,6,8] x, float[N,6,6,8] r",
                                f"a = {FIRST}(x) b = {FIRST}(r) s = Add(a, b) h = HardSwish(s) "
                                f"j = Concat<axis=1>(h, a) y = {LAST}(j)"), {}, "Add Concat HardSwish"),
    "DecreaseTransposeAlgo": (of(IMAGE,
        f"{CONV} a = {LAST}(t) r = Relu(a) b = {FIRST}(r) u = Conv<pads=[1,1,1,1]>(b, w) "
                                        f"d = {LAST}(u) s = Add(d, r) y = {FIRST}(s)"), {},
                                            "Add Conv Conv Relu"),
    "constant_folding": (of(ROWS, "a = Transpose(wq) b = Tanh(a) y = MatMul(x, b)"), {}, "MatMul"),
    "identity_op_clean": (of(ROWS, "a = Mul(x, one) b = Add(a, zero) d = Cast<to=11>(b) e = Cast<to=1>(d) "
                                   "f = Concat<axis=0>(e) y = Abs(f)"), {}, "Abs"),
    "relu6_fuse": (of(ROWS, "t = Max(x, zero) y = Min(t, six)"), {}, "Clip"),
    "silu_fuse": (of(ROWS, "t = Sigmoid(x) y = Mul(x, t)"), {"target": "onnxruntime"}, "QuickGelu"),
    "fc_fuse": (of(ROWS, "t = MatMul(x, wq) u = Add(t, bq) y = Relu(u)"), {}, "Gemm Relu"),
    "transpose_flatten_concat_fuse": (
        of("float[N,4,6,6] x0, float[N,4,3,3] x1, float[N,4,2,5] x2, float[N,4,2,2] x3",
           " ".join(f"t{n} = {LAST}(x{n}) "
               f"f{n} = Flatten(t{n})" for n in range(4)) + " y = Concat<axis=1>(f0, f1, f2, f3)"),
        {}, "Concat Flatten Reshape Reshape Reshape Reshape Transpose"),
    "preln_residual_bias_fuse": (of(f"{TOKENS}, float[N,M,8] r",
        f"b = Add(x, bq) y2 = Add(b, r) {layer_norm('y2', 'o')} y = Abs(o)"),
                                 {"target": "onnxruntime", "add": ["fuse_residual_norms"]},
        "Abs SkipLayerNormalization"),
    "multihead_matmul_fuse": (of(TOKENS, attention("x", "y")), {"opset": 23},
        "Attention MatMul MatMul MatMul"),
    "fused_multi_transformer_encoder": (of(TOKENS, transformer_layer(cached=False)), {"opset": 23}, LAYER),
    "fused_multi_transformer_decoder": (
        of("float[N,1,8] x, float[N,2,M,4] past_k, float[N,2,M,4] past_v", transformer_layer(cached=True)),
            {"opset": 23},
        LAYER.replace("Gelu", "Concat Concat Gelu") + " Reshape" * 4),
    "fc_lstm_fuse": (recurrent("LSTM", 4), {}, "LSTM"),
    "fc_gru_fuse": (recurrent("GRU", 3), {}, "GRU"),
    "seq_concat_fc_fuse": (of("float[N,5,4] x, float[N,1,2] u, float[N,1,2] v",
                              "a = Expand(u, length) b = Expand(v, length) j = Concat<axis=2>(x, a, b) "
                              "p = MatMul(j, wq) y = Tanh(p)", length=[1, 5, 1]), {},
                                  "Add Concat MatMul MatMul Tanh"),
    "fusion_seqconv_eltadd_relu": (
        of(TOKENS, "p = Pad(x, pads) a = Slice(p, i0, e2, step) b = Slice(p, step, last, step) "
            "d = Slice(p, i2, end, step) "
                   "j = Concat<axis=2>(a, b, d) m = MatMul(j, taps) s = Add(m, bq) y = Relu(s)",
           pads=[0, 2, 0, 0, 0, 0], i0=[0], i2=[2], e2=[-2], end=[2**62], taps=noise(24, 8)), {},
        "Conv Relu Transpose Transpose"),
    "fusion_seqpool_cvm_concat": (pooled_cvm(3), {},
        "Abs Abs Add Add Concat Concat Flatten Log Log" + " ReduceSum" * 3 + " Reshape Split Sub"),
}
#: Models whose arithmetic the engine does in one kernel.
ENGINES = {
    "conv_elementwise_add_act_fuse": of(IMAGE, f"{CONV} u = Add(t, c) y = Relu(u)"),
    "conv_elementwise_add2_act_fuse": of(IMAGE, f"{CONV} u = Add(t, c) v = Add(x, u) y = Relu(v)"),
    "fused_conv2d_add_act_layout_transfer": of(IMAGE, f"{CONV} y = Sigmoid(t)"),
    "ToFormatBase": of(IMAGE, f"{CONV} u = Tanh(t) y = MaxPool<kernel_shape=[2,2]>(u)"),
}
# fmt: on


@pytest.mark.parametrize("name", FILES)
def test_in_a_file(name):
    model, options, operators = FILES[name]
    assert op_types(optimized(model, **options)) == operators


@pytest.mark.parametrize("name", ENGINES)
def test_in_the_engine(name):
    model = ENGINES[name]
    engine, feed = fw.compile(model, threads=1), next(feeds_for(model))
    assert output_error(engine.run(feed), run(model, feed)) <= TOLERANCE
    assert engine.rewrites["flip_bound"] == op_types(model).count("Conv") + op_types(model).count("Pool")
    computing = [step for step in engine.steps if {"Conv", "Add", "Max", "Exp", "Tanh"} & set(step.operators)]
    assert len(computing) == 1, engine.steps


def test_dilation_expansion():
    model = of(IMAGE, "y = Conv<dilations=[2,1], pads=[2,1,2,1]>(x, w)")
    (conv,) = optimized(model, add=["expand_dilations"]).graph.node
    attributes = {attribute.name: list(attribute.ints) for attribute in conv.attribute}
    assert attributes["kernel_shape"] == [5, 3]
    assert "dilations" not in attributes


def test_the_attention_lstm_scores_its_sequence_once():
    weights = {
        "scoring": noise(12, 1) / 9,
        "cell": noise(12, 16) / 9,
        "length": [1, 5, 1],
        "steps": np.int64(3),
    }
    written = optimized(of("float[N,5,8] x, float[N,1,4] h0, float[N,1,4] c0", ATTENTION_LSTM, **weights))
    assert [node.op_type for node in written.graph.node if "x" in node.input] == ["MatMul"]
    assert "Expand" not in op_types(written)


def test_the_graph_is_drawn(tmp_path):
    optimized(FILES["relu6_fuse"][0], dump_after={"fuse_activations": tmp_path / "graph.dot"})
    assert "label=Clip" in (tmp_path / "graph.dot").read_text()


def test_every_origin_has_a_fixture_and_names_real_passes():
    on_their_own = {"conv2d_trans_filter_dilations_nxn_to_1x1", "attention_lstm_fuse", "graph_viz"}
    on_their_own |= {"auto_mixed_precision", "trt_delete_weight_dequant_linear_op"}  # In tests/passes
    assert {origin.name for origin in ORIGINS} == {*FILES, *ENGINES, *on_their_own}
    assert {name for origin in ORIGINS for name in origin.passes} <= PASSES.keys()
    assert set(passes_by_target()) >= {"cpu", "cuda", "onnx", "onnxruntime", "primitives"}


def test_the_manual_is_current():
    page = Path(__file__).parents[2] / "docs" / "passes.md"
    assert page.read_text("utf-8") == manual(), "run: fusewright passes --markdown > docs/passes.md"
