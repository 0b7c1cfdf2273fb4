import dataclasses

import pytest

import fusewright.onnxruntime as ours

CPU = "CPUExecutionProvider"


@pytest.mark.parametrize("name", ["GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder"])
def test_enums_have_onnxruntimes_members(real, name):
    got, want = ({k: int(v) for k, v in getattr(each, name).__members__.items()} for each in (ours, real))
    assert got == want


@pytest.mark.parametrize("name", ["SessionOptions", "RunOptions"])
def test_options_have_onnxruntimes_defaults(real, name):
    got, want = getattr(ours, name)(), getattr(real, name)()
    for field in (field.name for field in dataclasses.fields(got) if field.init):
        default = getattr(want, field)
        assert getattr(got, field) == getattr(default, "value", default), field


def test_tuning_is_accepted(ort, model, feed):
    ort.set_default_logger_severity(2)
    ort.set_default_logger_verbosity(0)
    ort.disable_telemetry_events()
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.execution_mode = ort.ExecutionMode.ORT_PARALLEL
    options.enable_cpu_mem_arena = False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_free_dimension_override_by_name("batch", 1)
    session = ort.InferenceSession(model, options, disabled_optimizers=["ConstantFolding"])
    session.disable_fallback()
    assert session.run(["y"], feed)[0].tolist() == [[11, 22]]
    assert session.get_session_options().get_session_config_entry("session.intra_op.allow_spinning") == "0"
    assert session.end_profiling() == ""


def test_a_misspelt_option_is_an_error(ort):
    with pytest.raises(AttributeError):
        ort.SessionOptions().intra_op_threads = 1
    with pytest.raises(RuntimeError, match="absent"):
        ort.RunOptions().get_run_config_entry("absent")


@pytest.mark.parametrize(("compile_options", "threads"), [(None, 3), ({"threads": 5}, 5)])
def test_threads_follow_the_session_options_unless_compile_options_say_otherwise(
    ort, model, compile_options, threads
):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 3
    assert ours.InferenceSession(model, options, compile_options=compile_options).engine.threads == threads


def test_asking_for_a_file_that_is_not_written_warns(model):
    with pytest.warns(UserWarning, match="no optimized model"):
        ours.InferenceSession(model, ours.SessionOptions(optimized_model_filepath="optimized.onnx"))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "arguments",
    [
        {"providers": [CPU]},
        {"providers": [(CPU, {"arena_extend_strategy": "kSameAsRequested"})]},
        {"providers": (CPU,), "provider_options": [{}]},
    ],
)
def test_providers_are_names_or_pairs(ort, model, arguments):
    session = ort.InferenceSession(model, **arguments)
    assert (session.get_providers(), session.get_provider_options()) == ([CPU], {CPU: {}})
    assert CPU in ort.get_available_providers() and ort.get_device() == "CPU"


def test_an_unavailable_provider_warns_and_falls_back(session):
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        session.set_providers(["CUDAExecutionProvider", CPU])
    assert session.get_providers() == [CPU]


@pytest.mark.parametrize(("providers", "options"), [([3], None), ([CPU], [{}, {}])])
def test_malformed_providers_are_a_value_error(ort, model, providers, options):
    with pytest.raises(ValueError, match="provider"):
        ort.InferenceSession(model, None, providers, options, enable_fallback=0)
