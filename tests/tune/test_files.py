"""`optimize` at a lower precision, from the source to the written file in ONNX Runtime."""

from collections import Counter

import numpy as np
import onnx
import pytest
from ops.reference import noise
from optimize.support import model_in, op_types, run

import fusewright as fw
from fusewright.formats.onnx.scopes import all_nodes
from fusewright.passes import quantizing
from fusewright.tune import file_meter
from fusewright.verify.compare import output_error
from fusewright.verify.oracle import Oracle, import_onnxruntime

W, V = noise(16, 16, seed=1) / 4, noise(16, 16, seed=2) / 4
ROWS = [{"x": noise(32, 16, seed=seed)} for seed in range(4)]
IMAGES = [{"x": noise(2, 3, 8, 8, seed=seed)} for seed in range(4)]
TWO_LAYERS = "a = MatMul(x, w) r = Tanh(a) y = MatMul(r, v)"
BRANCHES = """y = If(flag) <then_branch = t () => (r) { r = MatMul(x, w) },
    else_branch = e () => (s) { s = MatMul(x, v) }>"""


def dense(body=TWO_LAYERS, inputs="float[N, 16] x", opset=17, **constants):
    return model_in(opset, inputs, body, **{"w": W, "v": V, **constants})


def residual_network(opset=17):
    body = """a = Conv<pads=[1,1,1,1]>(x, stem, b) r = Relu(a)
        p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(r)
        c = Conv<pads=[1,1,1,1], group=8>(p, each, b) s = Add(c, p) t = Relu(s) d = Conv(t, mix, b)
        f = Flatten(d) y = Gemm<transB=1>(f, head, b)"""
    shapes = {"stem": (8, 3, 3, 3), "each": (8, 1, 3, 3), "mix": (8, 8, 1, 1), "head": (8, 128), "b": (8,)}
    return model_in(opset, "float[N, 3, 8, 8] x", body, **{k: noise(*s) / 4 for k, s in shapes.items()})


def choices(model):
    return {layer.name: layer.reason or layer.precision for layer in model.report.precision.layers}


def stored_types(model):
    return Counter(onnx.TensorProto.DataType.Name(t.data_type) for t in model.graph.initializer if t.dims)


def test_an_f16_file_keeps_its_interface_and_its_tolerance(tmp_path):
    source, path = dense(), tmp_path / "half.onnx"
    report = fw.optimize(source, output=path, precision="f16", tolerance=3e-3, samples=ROWS).report
    written, unseen = onnx.load(path), {"x": noise(7, 16, seed=9)}
    assert (written.graph.input, written.opset_import) == (source.graph.input, source.opset_import)
    assert (op_types(written), stored_types(written)) == ("Cast Cast MatMul MatMul Tanh", {"FLOAT16": 2})
    assert 0 < output_error(run(written, unseen), run(source, unseen)) < 3e-3
    assert 0 < report.precision.error < 3e-3
    assert (report.bytes_after, report.operators_after["Cast"]) == (path.stat().st_size, 2)
    assert not report.verdict.notes


def test_an_overflow_that_the_runtime_hides_is_found():
    """On a CPU the runtime keeps the large numbers between the two products in f32. A GPU would not."""
    source = dense("a = MatMul(x, w) y = MatMul(a, v)", w=W * 1e4, v=V / 100)
    unmeasured = fw.optimize(source, precision="f16", verify=False)
    assert choices(unmeasured) == {"a": "f16", "y": "f16"}
    assert unmeasured.report.precision.error is None
    assert not np.isfinite(fw.compile(unmeasured).run(ROWS[0])["y"]).all()
    measured = fw.optimize(source, precision="f16", samples=ROWS)
    assert set(choices(measured).values()) == {"it would exceed the tolerance"}


def test_the_sensitive_layer_is_left_in_f32():
    """The second product takes differences of numbers near 1,000."""
    body = "a = MatMul(x, w) t = Tanh(a) s = Add(t, offset) y = MatMul(s, centred)"
    source = dense(body, offset=1000.0, centred=V - V.mean(0))
    model = fw.optimize(source, precision="f16", tolerance=5e-3, samples=ROWS, skip=["fold_affine_forward"])
    assert choices(model) == {"a": "f16", "y": "it would exceed the tolerance"}
    assert model.report.precision.layers[1].error > 5e-3
    assert output_error(run(model.to_onnx(), ROWS[0]), run(source, ROWS[0])) < 5e-3


@pytest.mark.parametrize("precision", ["f16", "bf16", "int8"])
def test_a_tolerance_that_cannot_be_met_gives_the_f32_model(precision):
    model = fw.optimize(dense(), precision=precision, tolerance=1e-7, samples=ROWS)
    assert model.report.precision.refusal == f"no layer can be {precision} within the tolerance"
    assert (op_types(model.to_onnx()), stored_types(model.to_onnx())) == ("MatMul MatMul Tanh", {"FLOAT": 2})


def test_saturated_samples_prove_nothing_but_made_up_ones_are_judged_by_their_logits():
    source = dense("a = MatMul(x, w) b = Sub(a, far) y = Sigmoid(b)", far=80.0)
    assert "all but zero" in fw.optimize(source, precision="f16", samples=ROWS).report.precision.refusal
    report = fw.optimize(source, precision="f16").report
    assert (report.precision.tolerance, report.precision.refusal) == (1e-2, "")
    assert "made-up inputs" in report.verdict.notes[0]


def test_one_blank_sample_does_not_spoil_the_others():
    """The runtime's Sigmoid is all rounding noise where it vanishes."""
    source = dense("a = MatMul(x, w) y = Sigmoid(a)", w=np.abs(W) / 4)
    blank = {"x": -5 - np.abs(ROWS[0]["x"]) / 2}
    assert run(source, blank)["y"].max() < 1e-3
    model = fw.optimize(source, precision="f16", tolerance=3e-3, samples=[*ROWS, blank])
    assert choices(model) == {"a": "f16"}


def test_a_bf16_file_is_valid_and_its_measured_error_is_its_own():
    source = residual_network()
    source.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", 1, ["N", 8]))
    model = fw.optimize(source, precision="bf16", samples=IMAGES)
    onnx.checker.check_model(written := model.to_onnx(), full_check=True)
    assert (written.opset_import[0].version, set(choices(model).values())) == (22, {"bf16"})
    engine = fw.compile(written)
    error = max(output_error(engine.run(sample), run(source, sample)) for sample in IMAGES)
    assert model.report.precision.error == pytest.approx(error, rel=0.5)
    assert "cannot run bf16" in model.report.verdict.notes[0]


@pytest.mark.parametrize(("opset", "target"), [(13, "onnx"), (23, "onnx"), (17, "onnxruntime")])
def test_hazard_33_a_file_gives_a_fully_masked_row_its_f32_result(opset, target):
    body = """q = MatMul(x, w) k = Transpose<perm=[0,1,3,2]>(x) s = MatMul(q, k) f = Cast<to=1>(mask)
        h = Sub(one, f) m = Mul(h, low) t = Add(s, m) p = Softmax(t) o = MatMul(p, x) y = MatMul(o, v)"""
    source = dense(body, "float[N, 2, 6, 16] x, int64[N, 1, 1, 6] mask", 13, low=np.finfo(np.float32).min)
    samples = [{"x": noise(1, 2, 6, 16), "mask": np.ones((1, 1, 1, 6), np.int64)}]
    model = fw.optimize(source, precision="f16", samples=samples, opset=opset, target=target)
    hidden = samples[0] | {"mask": np.zeros((1, 1, 1, 6), np.int64)}
    assert choices(model)["y"] == "f16"
    for answer in (run(model.to_onnx(), hidden), fw.compile(model).run(hidden)):  # Ours rounds every node.
        assert output_error(answer, run(source, hidden)) < 3e-3


@pytest.mark.parametrize("options", [{"opset": 23}, {"target": "onnxruntime"}])
def test_hazard_36_fused_attention_gives_the_type_that_its_readers_expect(options):
    body = """q = MatMul(x, w) k = Transpose<perm=[0,1,3,2]>(x) s = MatMul(q, k) t = Mul(s, scale)
        p = Softmax(t) y = MatMul(p, x)"""
    source, feed = dense(body, "float[N, 2, 6, 16] x", scale=0.25), {"x": noise(1, 2, 6, 16)}
    model = fw.optimize(source, precision="f16", verify=False, **options)
    assert any("Attention" in name for name in model.operators())
    assert list(choices(model).values()) == ["f16", "f16"]
    assert output_error(run(model.to_onnx(), feed), run(source, feed)) < 3e-3


@pytest.mark.parametrize("opset", [13, 17])
def test_hazard_34_a_norm_in_a_file_squares_in_f32(opset):
    body = "a = MatMul(x, w) n = LayerNormalization<epsilon=1e-12>(a, gain) y = MatMul(n, v)"
    source = dense(body, gain=noise(16))
    model = fw.optimize(source, precision="f16", opset=opset, verify=False)
    feed = {"x": ROWS[0]["x"] * np.float32([[300], [0]] * 16)}
    assert set(choices(model).values()) == {"f16"}
    assert output_error(fw.compile(model).run(feed), run(source, feed)) < 3e-3


def test_sixteen_bit_pixels_are_scaled_before_they_become_f16():
    source = dense(
        "f = Cast<to=1>(x) m = Div(f, unit) r = Sqrt(m) y = MatMul(r, w)", "uint16[N, 16] x", unit=1e3
    )
    model = fw.optimize(source, precision="f16")
    feed = {"x": np.full((1, 16), 65535, np.uint16)}
    assert choices(model) == {"y": "f16"}
    assert output_error(fw.compile(model).run(feed), run(source, feed)) < 3e-3


def test_hazard_36_a_scan_is_converted():
    body = """y, y2 = Scan<num_scan_inputs=1, body = b (float[16] h, float[16] row) => (next, p) {
        p = MatMul(row, w) next = Add(p, h) }>(first, x)"""
    model = fw.optimize(dense(body, first=noise(16)), precision="f16", samples=ROWS)
    assert choices(model) == {"p": "f16"}


@pytest.mark.parametrize(
    ("opset", "step", "options"),
    [
        (8, "MatMul(row, w)", {"precision": "f16"}),
        (17, "MatMul(row, w)", {"precision": "int8"}),
        (17, "MatMul(row, w)", {"precision": "f16", "allow": ["Scan", "MatMul", "Add", "Cast"]}),
        (17, "Tanh(row)", {"precision": "f16"}),
    ],
)
def test_a_scan_stays_where_a_loop_is_of_no_use_or_cannot_be_written(opset, step, options):
    lengths, batch = ('"", ', [1]) if opset == 8 else ("", [])
    body = f"""a = MatMul(x, v) y, y2 = Scan<num_scan_inputs=1,
        body = b (float[16] h, float[16] row) => (float[16] next, float[16] p) {{
        p = {step} next = Add(p, h) }}>({lengths}first, a)"""
    source = dense(body, f"float{[*batch, 5, 16]} x", opset, first=noise(*batch, 16))
    source = onnx.shape_inference.infer_shapes(source)
    model = fw.optimize(source, samples=[{"x": noise(*batch, 5, 16)}], **options)
    assert (choices(model), model.operators()["Scan"]) == ({"a": options["precision"]}, 1)
    onnx.checker.check_model(model.to_onnx(), full_check=True)


def test_a_recurrent_layer_is_reported_as_f32():
    body = "h = RNN<hidden_size=16>(x, into, around) y = MatMul(h, v)"
    source = dense(body, "float[N, 1, 16] x", into=W[None], around=V[None])
    model = fw.optimize(source, precision="f16", verify=False)
    assert choices(model) == {"h": "rounding would add up in its state", "y": "f16"}


def test_a_branch_that_no_sample_takes_stays_f32():
    samples = [sample | {"flag": np.array(True)} for sample in ROWS]
    model = fw.optimize(dense(BRANCHES, "float[N, 16] x, bool flag"), precision="f16", samples=samples)
    assert choices(model) == {"r": "f16", "s": "no sample takes its branch"}


def test_a_branch_inside_a_branch_is_not_narrowed_unmeasured():
    """The samples miss the inner branch that overflows."""
    body = f"""y = If(outer) <then_branch = a () => (inner) {{ {BRANCHES.replace("y =", "inner =")} }},
        else_branch = b () => (u) {{ u = Neg(x) }}>  z = MatMul(x, w) y2 = Tanh(z)"""
    source = dense(body, "float[N, 16] x, bool flag, bool outer", v=np.sign(V) * 3e4)
    samples = [sample | {"flag": np.array(True), "outer": np.array(True)} for sample in ROWS]
    model = fw.optimize(source, precision="f16", samples=samples)
    assert (choices(model)["s"], choices(model)["z"]) == ("no sample is known to take its branch", "f16")
    other = samples[0] | {"flag": np.array(False)}
    assert output_error(fw.compile(model).run(other), run(source, other)) < 1e-2


@pytest.mark.parametrize("precision", ["f16", "int8"])
def test_what_decides_a_size_stays_f32(precision):
    body = """a = MatMul(x, w) m = ReduceMax<axes=[1], keepdims=0>(a) c = Less(one, m)
        k = Compress<axis=0>(x, c) y = MatMul(k, v)"""
    model = fw.optimize(dense(body), precision=precision, samples=ROWS)
    assert choices(model) == {"a": "it decides a size", "y": precision}


def test_random_operators_draw_alike_while_measuring_and_stay_random():
    source = dense("n = RandomNormalLike(x) a = Add(x, n) y = MatMul(a, w)")
    model = fw.optimize(source, precision="bf16", samples=ROWS)
    assert (choices(model), model.operators()["RandomNormalLike"]) == ({"y": "bf16"}, 1)


def test_other_options_go_along():
    options = {"channels_last": ["x"], "shapes": {"x": (2, 3, 8, 8)}, "outputs": ["t"], "keep_f32": ["c"]}
    model = fw.optimize(residual_network(), precision="int8", samples=IMAGES, **options)
    assert choices(model) == {"a": "int8", "c": "it was excluded"}


def test_a_qdq_file_becomes_integer_kernels(tmp_path):
    source, path = residual_network(opset=11), tmp_path / "qdq.onnx"
    model = fw.optimize(source, output=path, precision="int8", samples=IMAGES)
    assert set(choices(model).values()) == {"int8"}
    ort = import_onnxruntime()
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    ort.InferenceSession(path, options)
    fused = Counter(node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node)
    assert [fused[name] for name in ("QLinearConv", "QLinearAdd", "QGemm", "Conv", "Relu")] == [3, 1, 1, 0, 0]
    unseen = {"x": noise(3, 3, 8, 8, seed=9)}
    for answer in (Oracle(path, optimize=True).run(unseen), fw.compile(path).run(unseen)):
        assert output_error(answer, run(source, unseen)) < 0.1


def test_clipping_is_measured_or_said_not_to_be():
    source, loud = dense("y = MatMul(x, w)"), {"x": ROWS[3]["x"] * 3}
    (note,) = fw.optimize(source, precision="int8", samples=ROWS[:3]).report.verdict.notes
    assert "may be clipped" in note
    assert fw.optimize(source, precision="int8", samples=[*ROWS[:3], loud]).report.precision.refusal
    unmeasured = fw.optimize(source, precision="int8", samples=[*ROWS[:3], loud], verify=False)
    assert output_error(run(unmeasured.to_onnx(), loud), run(source, loud)) < 0.03


def test_a_quantized_layer_is_not_cast():
    quantized = fw.optimize(dense(), precision="int8", samples=ROWS, narrow=["a"])
    model = fw.optimize(quantized, precision="f16", samples=ROWS)
    assert choices(model) == {"a": "it is quantized already", "y": "f16"}


def test_a_layer_behind_moved_integers_is_not_cast():
    body = """q = QuantizeLinear(x, step) d = DequantizeLinear(q, step) t = Transpose<perm=[1,0,2]>(d)
        y = MatMul(t, w)"""
    model = fw.optimize(dense(body, "float[N, 3, 16] x", step=0.1), precision="f16", verify=False)
    assert choices(model) == {"y": "it is quantized already"}


def test_samples_may_come_from_a_generator():
    model = fw.optimize(dense(), precision="int8", samples=(row for row in ROWS))
    assert (choices(model), model.report.verdict.notes) == ({"a": "int8", "y": "int8"}, [])


def test_a_bias_may_be_a_row():
    source = dense("y = Gemm(x, w, b)", b=noise(1, 16))
    model = fw.optimize(source, precision="int8", samples=ROWS)
    assert choices(model) == {"y": "int8"}
    assert output_error(fw.compile(model).run(ROWS[0]), run(source, ROWS[0])) < 0.03


def test_no_pair_lies_before_a_nested_graph(tmp_path, monkeypatch):
    """With one there, the runtime's optimizer ends the process."""
    body = """a = Conv(x, k) t = Transpose<perm=[3,0,1,2]>(a) y2 = Conv(x, k2)
        y = If(flag) <then_branch = p () => (r) { r = Neg(t) }, else_branch = q () => (s) { s = Tanh(t) }>"""
    source = model_in(17, "float[N, 3, 8, 8] x, bool flag", body, k=noise(4, 3, 1, 1), k2=noise(5, 3, 1, 1))
    options = {"precision": "int8", "samples": IMAGES, "verify": False, "output": tmp_path / "out.onnx"}
    assert choices(fw.optimize(source, **options)) == {"a": "a nested graph reads its result", "y2": "int8"}
    monkeypatch.setattr(quantizing, "_is_captured", lambda result: False)
    with pytest.raises(fw.Error, match="--keep-f32"):
        fw.optimize(source, **options)


def test_a_model_that_the_runtime_lacks_is_converted_only_on_request():
    source = dense("y = MatMul(x, w) y2 = vendor.Op(x)")
    source.opset_import.add(domain="vendor", version=1)
    with pytest.raises(fw.Error, match=r"cannot be measured.*--no-verify"):
        fw.optimize(source, precision="f16")
    written = fw.optimize(source, precision="f16", verify=False).to_onnx()
    assert [list(node.input) for node in all_nodes(written.graph.node) if node.domain] == [["x"]]
    assert stored_types(written) == {"FLOAT16": 1}


def test_a_narrow_file_that_does_not_load_is_not_delivered(monkeypatch):
    monkeypatch.setattr(file_meter, "with_explicit_rounding", lambda graph, dtype: graph)
    report = fw.optimize(residual_network(), precision="bf16", samples=IMAGES, narrow=["a"]).report
    assert report.precision.refusal
    assert "ONNX Runtime cannot load" in report.verdict.notes[0]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"precision": "fp16"}, "one of f32, f16, bf16, int8"),
        ({"tolerance": 1e-3}, "go with a precision below f32"),
        ({"keep_f32": ["a"]}, "go with a precision below f32"),
        ({"precision": "f16", "tolerance": -1}, "not negative"),
        ({"precision": "f16", "tolerance": 1e-3, "verify": False}, "verification off"),
        ({"precision": "int8"}, "--samples"),
        ({"precision": "int8", "samples": ROWS, "opset": 12}, "needs opset 13"),
        ({"precision": "int8", "samples": ROWS[0], "verify": False}, "a list of inputs"),
        ({"precision": "int8", "samples": [{"z": 1}], "verify": False}, "no input 'z'"),
        ({"precision": "f16", "keep_f32": ["Matmul"], "verify": False}, "MatMul, Tanh"),
        ({"precision": "f16", "narrow": ["Tanh"], "verify": False}, "no layer.*MatMul"),
        ({"precision": "f16", "allow": ["MatMul", "Tanh"]}, "needs Cast, which --allow"),
        ({"precision": "int8", "samples": ROWS, "decompose": ["QuantizeLinear"]}, "needs QuantizeLinear"),
        ({"precision": "f16", "keep_f32": "MatMul"}, "lists of names"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(tmp_path, options, complaint):
    with pytest.raises(fw.Error, match=complaint):
        fw.optimize(dense(), output=tmp_path / "out.onnx", **options)
    assert not [path for path in tmp_path.iterdir() if "onnx" in path.name or "fusewright-" in path.name]
