"""Verification catches what is wrong, and says what it could not check."""

import numpy as np
import onnx
import pytest
from ops.reference import TOLERANCE, noise
from optimize.support import assert_agree, op_types, run
from passes.cases import model_of

import fusewright as fw
from fusewright.ops.activations import relu
from fusewright.ops.elementwise import absolute, tanh
from fusewright.rewrite import op, rule, var
from fusewright.verify.compare import output_error
from fusewright.verify.oracle import OracleError
from fusewright.verify.sandbox import Sandbox
from fusewright.verify.verdict import Status, Verdict

ROWS, X = "float[N,4] x", var("x")
CHAIN = model_of(
    ROWS,
    "a = Mul(x, one) b = Relu(a) c = Abs(b) d = MatMul(c, w) e = Mul(d, half) y = Tanh(e)",
    w=noise(4, 4) / 9,
)


@rule(op(absolute, op(relu, X)))
def abs_of_relu(x):
    return relu(x)


@rule(op(tanh, X))
def nearly_tanh(x):
    return tanh(x * 1.01)


@rule(op(tanh, X))
def to_another_type(x):
    return x < 0


def with_private_operator(declared):
    model = model_of(ROWS, "a = Mul(x, one) b = Relu(a) t = vendor.Magic(b) c = Mul(t, one) y = Tanh(c)")
    model.opset_import.add(domain="vendor", version=1)
    model.graph.value_info.extend([onnx.helper.make_tensor_value_info("t", 1, ["N", 4])] * declared)
    return model


def test_wrong_rules_are_named_and_left_out_while_right_ones_stay():
    model = fw.optimize(CHAIN, rules=[abs_of_relu, to_another_type, nearly_tanh])
    assert [each.rule for each in model.report.left_out] == ["to_another_type", "nearly_tanh"]
    assert "at node 'y'" in model.report.left_out[1].reason
    assert (model.report.verdict.status, op_types(model.to_onnx())) == ("verified", "MatMul Relu Tanh")
    assert_agree(CHAIN, model.to_onnx())


def test_compile_checks_rules_too():
    with pytest.warns(UserWarning, match="Left out the rule nearly_tanh"):
        engine = fw.compile(CHAIN, rules=[abs_of_relu, nearly_tanh])
    assert not any("Abs" in step.operators for step in engine.steps)
    assert output_error(engine.run({"x": noise(3, 4)}), run(CHAIN, {"x": noise(3, 4)})) <= TOLERANCE


# fmt: off
DIFFERENCES = {
    "behind a saturated output": (ROWS, "a = Abs(x) t = Sub(a, far) y = Sigmoid(t)", "Abs", "Neg"),
    "behind a reshaped one": (ROWS, "a = Abs(x) t = Sub(a, far) s = Sigmoid(t) y = Flatten<axis=0>(s)",
        "Abs", "Neg"),
    "for negative values only": (ROWS, "y = Identity(x)", "Identity", "Abs"),
    "for a batch only": (ROWS, "y = Softmax<axis=0>(x)", "Softmax<axis=0>(x)", "Div(x, x)"),
    "in a branch": (f"{ROWS}, int64 k",
        "c = Equal(k, rate) y = If(c) <then_branch = a () => (p) { p = Abs(x) },"
                    "else_branch = b () => (q) { q = Neg(x) }>", "Abs", "Relu"),
    "for late rows of a table": ("int64[N] x", "y = Gather(table, x)", "Gather(table", "Gather(other"),
    "behind random numbers": (ROWS, "r = RandomNormalLike(x) y = Add(x, r)", "Add", "Sub"),
    "in shape": ("float[1,4] x", "y = Identity(x)", "Identity(x)", "Squeeze(x)"),
    "in one integer": ("int64[N] x", "y = Add(x, huge)", "huge", "huger"),
    "at sizes that must divide": ("float[N] x", "t = Reshape(x, sevens) y = Abs(t)", "Abs", "Neg"),
    "where only positive values are legal": ("float[N,4] x", "l = Log(x) y = ReduceSum(l)", "Log", "Sqrt"),
}
# fmt: on
TABLE = noise(50, 2)
CONSTANTS = {
    "far": 200.0,
    "rate": 16000,
    "huge": 10**9,
    "huger": 10**9 + 1,
    "sevens": [-1, 7],
    "table": TABLE,
    "other": np.concatenate([TABLE[:2], -TABLE[2:]]),
}


@pytest.mark.parametrize("name", DIFFERENCES)
def test_a_difference_is_seen(name):
    inputs, body, old, new = DIFFERENCES[name]
    source, changed = (model_of(inputs, text, **CONSTANTS) for text in (body, body.replace(old, new)))
    assert fw.compare(source, changed).status == "different"
    assert fw.compare(source, source).status == "verified"


def test_the_report_gives_sizes_and_branches_and_the_file_stays_random():
    inputs, body, *_ = DIFFERENCES["in a branch"]
    model = fw.optimize(model_of(inputs, f"{body} y2 = RandomUniformLike(x)", **CONSTANTS))
    assert model.report.verdict.branches == {"y": ["then", "else"]}
    assert [trial.shapes["x"] for trial in model.report.verdict.trials] == [(2, 4), (3, 4), (1, 4)]
    assert "RandomUniformLike" in op_types(model.to_onnx())


def test_what_rounding_does_to_the_source_itself_is_allowed():
    body = "t = Mul(x, far) y = Sin(t)"
    source, rounded = (
        model_of("float[N,64] x", body, far=f) for f in (np.float32(1e4), np.nextafter(np.float32(1e4), 0))
    )
    verdict = fw.compare(source, rounded)
    assert (verdict.status, verdict.error > 1e-4) == ("verified", True)


@pytest.mark.parametrize(("far", "is_said"), [(1e2, False), (1e5, True)])
def test_an_agreement_that_shows_little_says_so(far, is_said):
    source, rounded = (
        model_of("float[N,64] x", "t = Mul(x, far) y = Sin(t)", far=f)
        for f in (np.float32(far), np.nextafter(np.float32(far), 0))
    )
    verdict = fw.compare(source, rounded)
    assert (verdict.status, "would not show" in " ".join(verdict.notes)) == ("verified", is_said)


def test_outputs_that_do_not_repeat_are_not_verified():
    source = model_of("float[N,64] x", "s = Sigmoid(x) b = Bernoulli(s) y = Sub(b, half)")
    assert fw.optimize(source).report.verdict.status == "not verified"


@pytest.mark.parametrize("declared", [True, False])
def test_a_private_operator_is_optimized_around_and_reported(declared):
    model = fw.optimize(with_private_operator(declared), rules=[nearly_tanh])
    assert op_types(model.to_onnx()) == ("Magic Relu Tanh" if declared else "Magic Mul Relu Tanh")
    assert [each.rule for each in model.report.left_out] == ["nearly_tanh"] * declared
    assert model.report.verdict.status == "partly verified"
    assert "'t' (vendor.Magic) was not run" in model.report.verdict.notes[0]


def test_nothing_is_written_unless_the_required_check_is_made(tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(before := with_private_operator(True).SerializeToString())
    with pytest.raises(fw.Error, match="partly verified"):
        fw.optimize(path, output=path, require_verified=True)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [before]


def test_a_file_that_does_not_load_is_not_written_even_unverified(tmp_path):
    with pytest.raises(fw.Error, match="cannot load"):
        fw.optimize(CHAIN, output=tmp_path / "out.onnx", verify=False, opset=29)
    assert not list(tmp_path.iterdir())


def test_an_input_that_cannot_be_made_up_is_asked_for():
    source = model_of(ROWS, "y = Relu(x)")
    source.graph.input[0].type.tensor_type.ClearField("shape")
    verdict = fw.optimize(source).report.verdict
    assert verdict.status == "not verified"
    assert "'x'" in verdict.notes[0] and "--input" in verdict.notes[1]
    assert fw.optimize(source, samples=[{"x": noise(5)}]).report.verdict.trials[0].shapes == {"x": (5,)}


def test_a_sample_that_the_source_refuses_is_an_error():
    with pytest.raises(fw.InputError, match="sample 1"):
        fw.optimize(CHAIN, samples=[{"x": np.zeros((2, 4), np.int8)}])


def test_the_sandbox_outlives_its_process():
    with Sandbox() as sandbox:
        sandbox.load(CHAIN.SerializeToString())
        sandbox._child.process.kill()
        with pytest.raises(OracleError, match="process ended"):
            sandbox.run({"x": noise(1, 4)})
        assert sandbox.run({"x": noise(1, 4)})["y"].shape == (1, 4)


def test_a_random_operator_that_the_check_replaces_must_load_too():
    with pytest.raises(fw.Error, match="RandomNormalLike"):
        fw.optimize(model_of(ROWS, "y = RandomNormalLike(x)"), opset=22)


def test_only_a_verified_verdict_is_true():
    assert fw.compare(CHAIN, CHAIN)
    assert not fw.compare(model_of(ROWS, "y = Relu(x)"), model_of(ROWS, "y = Abs(x)"))
    assert [status for status in Status if Verdict(status)] == ["verified"]
