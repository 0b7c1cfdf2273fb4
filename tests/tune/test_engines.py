"""`fw.compile` with a precision below f32."""

import json
import warnings

import numpy as np
import onnx
import pytest
from engines import normal
from passes.cases import model_of

import fusewright as fw
from fusewright.cli import main
from fusewright.tune import cpu, cpu_trials
from fusewright.verify.compare import output_error

WIDTH = 256
WEIGHTS = {name: normal(WIDTH, WIDTH, seed=seed) / 16 for seed, name in enumerate(("v", "w"))}
ROWS = f"float[N,{WIDTH}] x"
TWO_LAYERS = "[first] a = MatMul(x, v) b = Relu(a) [second] y = MatMul(b, w)"
MODEL = model_of(ROWS, TWO_LAYERS, **WEIGHTS)
SAMPLES = [{"x": normal(64, WIDTH, seed=seed)} for seed in range(4)]
UNSEEN = {"x": normal(37, WIDTH, seed=9)}


@pytest.fixture(autouse=True)
def _narrower_is_faster(monkeypatch):
    """What is chosen here must not depend on the machine, or on what else it is doing."""
    seconds, measure = (
        {"f32": 4, "i16": 2, "i16 winograd": 3, "bf16": 1.5, "int8": 1},
        cpu_trials.Trials.seconds,
    )
    monkeypatch.setattr(cpu_trials, "MAX_ROUNDS", 1)
    monkeypatch.setattr(
        cpu_trials.Trials,
        "seconds",
        lambda self: {key: seconds[key[1]] for key, time in measure(self).items() if time},
    )
    for limit in ("PROMISING", "FASTER", "WORTH_ITS_ERROR"):
        monkeypatch.setattr(cpu, limit, np.inf)
    warnings.simplefilter("error")


def auto(model=MODEL, tolerance=2e-3, samples=SAMPLES):
    return fw.compile(model, precision="auto", tolerance=tolerance, samples=samples)


def choices(engine):
    return {layer.name: layer.precision for layer in engine.precision.layers}


def error(engine, model=MODEL, inputs=UNSEEN):
    return output_error(engine.run(inputs), fw.compile(model).run(inputs))


@pytest.mark.parametrize(("precision", "most"), [("i16", 4e-4), ("bf16", 5e-3), ("int8", 3e-2)])
def test_one_precision_for_all_layers(precision, most):
    engine = fw.compile(MODEL, precision=precision, samples=SAMPLES if precision == "int8" else None)
    assert choices(engine) == {"first": precision, "second": precision}
    assert [step.precision for step in engine.steps] == [precision] * 2
    assert most / 10 < error(engine) < most
    assert (engine.precision.error is not None) == (precision == "int8")


@pytest.mark.parametrize(("tolerance", "chosen"), [(2e-3, "i16"), (1e-2, "bf16"), (0.1, "int8")])
def test_auto_takes_the_fastest_plan_within_the_tolerance(tolerance, chosen):
    engine = auto(tolerance=tolerance)
    assert choices(engine) == {"first": chosen, "second": chosen}
    assert error(engine) < tolerance
    assert engine.precision.error == pytest.approx(max(error(engine, inputs=sample) for sample in SAMPLES))


def test_a_sensitive_layer_stays_in_f32():
    """The first layer's large offset cancels, but the rounding of it does not."""
    v = WEIGHTS["v"] - WEIGHTS["v"].mean(0)
    model = model_of(
        ROWS, "t = Add(x, c) u = Abs(t) " + TWO_LAYERS.replace("(x,", "(u,"), c=300.0, v=v, w=WEIGHTS["w"]
    )
    engine = auto(model)
    assert choices(engine) == {"first": "f32", "second": "i16"}
    assert "tolerance" in engine.precision.layers[0].reason
    assert error(engine, model) < 2e-3


def test_a_tolerance_that_cannot_be_met_gives_f32_and_says_so():
    with pytest.warns(
        UserWarning, match="runs in f32, .*: no narrower plan stays within the tolerance 1e-07"
    ):
        engine = auto(tolerance=1e-7)
    assert set(choices(engine).values()) == {"f32"}
    assert error(engine) == 0


def test_saturated_samples_prove_nothing():
    model = model_of(ROWS, "a = MatMul(x, v) b = Sub(a, c) y = Sigmoid(b)", c=40.0, **WEIGHTS)
    with pytest.warns(UserWarning, match="all but zero"):
        assert set(choices(auto(model)).values()) == {"f32"}


def test_outputs_that_are_all_integers_prove_nothing():
    with pytest.warns(UserWarning, match="no output is a float"):
        auto(model_of(ROWS, "a = MatMul(x, v) y = ArgMax<axis=1>(a)", **WEIGHTS))


@pytest.mark.parametrize(
    "options", [{"precision": "bf16"}, {"precision": "auto", "tolerance": 1, "samples": SAMPLES}]
)
def test_what_decides_a_size_stays_in_f32(options):
    model = model_of(ROWS, TWO_LAYERS + " y2 = NonZero(b)", **WEIGHTS)
    engine = fw.compile(model, **options)
    assert [(layer.precision == "f32", layer.reason) for layer in engine.precision.layers] == [
        (True, "it decides a size"),
        (False, ""),
    ]


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("precision", ["bf16", "i16", "int8"])
def test_nan_and_infinity_reach_the_output_as_in_f32(value, precision):
    model = model_of(ROWS, "y = MatMul(x, v)", **WEIGHTS)
    x = UNSEEN["x"].copy()
    x[5, 7] = value
    engine = fw.compile(model, precision=precision, samples=SAMPLES if precision == "int8" else None)
    assert error(engine, model, {"x": x}) < 3e-3


def test_data_far_beyond_the_calibrated_range_is_not_clipped():
    assert error(fw.compile(MODEL, precision="int8", samples=SAMPLES), inputs={"x": UNSEEN["x"] * 10}) == 0


def test_data_on_the_other_side_of_a_one_sided_range_is_not_clipped():
    engine = fw.compile(MODEL, precision="int8", samples=[{"x": np.abs(SAMPLES[0]["x"])}])
    assert error(engine, inputs={"x": -np.abs(SAMPLES[0]["x"])}) == 0


def test_data_that_never_varies_gives_no_range():
    with pytest.warns(UserWarning, match="for 2, the samples gave no range"):
        fw.compile(MODEL, precision="int8", samples=[{"x": np.zeros((4, WIDTH), np.float32)}])


def test_a_sum_too_long_for_32_bits_is_not_in_int8():
    model = model_of("float[3,70000] x", "y = MatMul(x, w)", w=np.ones((70000, 8), np.float32))
    with pytest.warns(UserWarning, match="no layer is narrowed"):
        fw.compile(model, precision="int8", samples=[{"x": normal(3, 70000)}])


def test_the_report_is_for_inputs_like_the_samples():
    model = model_of(f"{ROWS}, float one", "t = Mul(x, one) y = MatMul(t, v)", **WEIGHTS)
    engine = auto(model, samples=[sample | {"one": np.float32(2)} for sample in SAMPLES])
    assert set(choices(engine).values()) == {"i16"}


def test_random_numbers_are_the_same_in_every_trial():
    model = model_of(ROWS, "r = RandomNormalLike(x) t = Add(x, r) y = MatMul(t, v)", **WEIGHTS)
    assert set(choices(auto(model)).values()) == {"i16"}


def test_a_branch_that_no_sample_takes_stays_in_f32():
    body = """y = If(c) <then_branch = t () => (a) { [taken] a = MatMul(x, v) },
                         else_branch = e () => (b) { [other] b = MatMul(x, w) }>"""
    samples = [sample | {"c": np.array(True)} for sample in SAMPLES]
    engine = auto(model_of(f"{ROWS}, bool c", body, **WEIGHTS), samples=samples)
    assert choices(engine) == {"taken": "i16", "other": "f32"}


def test_the_plan_is_cached_for_its_samples_and_tolerance():
    data = MODEL.SerializeToString()
    first, again = auto(data), auto(data)
    assert (first.cache.is_hit, again.cache.is_hit, again.precision) == (False, True, first.precision)
    assert not auto(data, tolerance=3e-3).cache.is_hit
    assert not auto(data, samples=[*SAMPLES[:3], {"x": SAMPLES[3]["x"] + 1}]).cache.is_hit


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "int4"}, "must be one of f32, bf16, i16, int8, auto"),
        ({"precision": "auto", "tolerance": 1e-3}, "needs samples"),
        ({"precision": "int8"}, "needs samples"),
        ({"precision": "auto", "samples": SAMPLES}, "a tolerance"),
        ({"tolerance": 1e-3}, "a tolerance"),
        ({"precision": "auto", "tolerance": float("nan"), "samples": SAMPLES}, "must be a number"),
        ({"precision": "int8", "samples": SAMPLES[0]}, "a list of inputs"),
        ({"precision": "int8", "samples": [{"image": 1}]}, "image"),
        ({"precision": "auto", "tolerance": 1, "samples": [{"x": normal(2, 3)}]}, "256"),
        (
            {
                "precision": "auto",
                "tolerance": 1,
                "samples": [{"x": normal(2, WIDTH) * np.float32([[1], [np.inf]])}],
            },
            "NaN or infinity",
        ),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(fw.InputError, match=message):
        fw.compile(MODEL, **options)


@pytest.mark.parametrize("command", ["run", "compile"])
def test_the_command_line_takes_a_folder_of_samples(command, tmp_path, capsys):
    onnx.save(MODEL, tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", UNSEEN["x"])
    for number, sample in enumerate(SAMPLES):
        np.savez(tmp_path / f"{number}.npz", **sample)
    options = [
        "--precision",
        "auto",
        "--tolerance",
        "2e-3",
        "--samples",
        str(tmp_path),
        "-i",
        f"x={tmp_path}/x.npy",
    ]
    assert main([command, str(tmp_path / "model.onnx"), *options]) == 0
    assert "within the tolerance of 2.0e-03" in capsys.readouterr().out
    assert main([command, str(tmp_path / "model.onnx"), *options, "--json"]) == 0
    assert '"precision": "i16"' in json.dumps(json.loads(capsys.readouterr().out))
