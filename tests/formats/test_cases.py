"""Every operator case of the onnx package, read and run, and read and written."""

import onnx
from formats.onnx_cases import cases
from formats.onnx_support import TOLERANCE, node_count, opaque_nodes, oracle, run, specialised

from fusewright.formats.onnx.reader import read_onnx
from fusewright.formats.onnx.writer import to_onnx
from fusewright.verify.compare import output_error


def failures(check, chosen):
    """What went wrong, by case: one test reports them all."""
    found = {}
    for case in chosen:
        try:
            check(case)
        except Exception as error:
            found[case.name] = repr(error)[:300]
    return found


def test_none_is_wrong_and_few_need_a_host_step():
    hosted = []

    def check(case):
        network = specialised(case.model, case.inputs)
        if opaque_nodes(network):
            hosted.append(case.name)
        # Decoding images takes Pillow, which is optional.
        if not case.is_disputed and not case.name.startswith("test_image_decoder"):
            case.check(run(network, case.inputs))

    assert failures(check, cases()) == {}
    assert len(hosted) <= 0.12 * len(cases())


def test_disputed_cases_agree_with_onnx_runtime():
    disputed = [case for case in cases() if case.is_disputed]

    def check(case):
        got = run(specialised(case.model, case.inputs), case.inputs)
        is_half = any(array.dtype == "float16" for array in got.values())
        assert output_error(got, oracle(case.model, case.inputs)) <= (2**-10 if is_half else TOLERANCE)

    assert disputed
    assert failures(check, disputed) == {}


def test_writing_adds_no_node_and_keeps_the_meaning():
    def check(case):
        written = to_onnx(read_onnx(case.model))
        onnx.checker.check_model(written)
        assert node_count(written) <= node_count(case.model)
        network = specialised(written, case.inputs)
        if not case.is_disputed and not opaque_nodes(network):
            case.check(run(network, case.inputs))

    assert failures(check, cases()) == {}


def test_sizes_may_be_unknown_until_the_run():
    def check(case):
        model = onnx.ModelProto.FromString(case.model.SerializeToString())
        for declared in model.graph.input:
            for dim in declared.type.tensor_type.shape.dim:
                dim.Clear()
        network = read_onnx(model)
        if not opaque_nodes(network):
            case.check(run(network, case.inputs))

    assert failures(check, (case for case in cases() if not case.is_disputed)) == {}
