import numpy as np
import pytest
from ops.reference import noise
from passes.cases import model_of

from fusewright.formats.onnx.reader import read_onnx
from fusewright.ir.evaluate import Evaluation
from fusewright.ir.printing import to_text
from fusewright.ops.convolution import Conv
from fusewright.pipeline.targets import CPU
from fusewright.tune.calibration import ranges


@pytest.mark.parametrize("rewritten", [False, True])
def test_ranges_cover_all_samples_by_channel_or_whole(rewritten):
    body = "a = Conv<pads=[1,1,1,1]>(x, w) r = Relu(a) b = Conv(r, v) y = Sigmoid(b)"
    graph = read_onnx(model_of("float[N, 3, H, 6] x", body, w=noise(16, 3, 3, 3), v=noise(5, 16, 1, 1))).graph
    if rewritten:
        CPU.rewrite(graph)
    first, second = (node for node in graph.nodes() if isinstance(node.op, Conv))
    channels = -1 if rewritten else 1
    values = {second.output: None, second.inputs[0]: channels, first.inputs[0]: channels}
    samples = [{"x": noise(batch, 3, height, 6, seed=batch)} for batch, height in ((1, 4), (2, 7), (0, 4))]
    before = to_text(graph)
    found = ranges(graph, values, iter(samples))
    assert to_text(graph) == before
    runs = [Evaluation({graph.inputs[0]: s["x"]}).run(graph.nodes(), list(values)) for s in samples[:2]]
    for (value, axis), arrays in zip(values.items(), zip(*runs)):
        rows = [
            x.ravel() if axis is None else np.moveaxis(x, axis, -1).reshape(-1, x.shape[axis]) for x in arrays
        ]
        whole = np.concatenate(rows)
        np.testing.assert_allclose(found[value], (whole.min(0), whole.max(0)), rtol=1e-5, atol=1e-5)


def test_nested_values_are_left_out_and_a_nan_shows():
    body = """a = Log(x) y = If(flag) <then_branch = t () => (r) { r = Relu(a) },
        else_branch = e () => (s) { s = Neg(a) }>"""
    graph = read_onnx(model_of("float[N] x, bool flag", body)).graph
    values = {node.outputs[0]: None for node in graph.all_nodes()}
    found = ranges(graph, values, [{"x": np.float32([1, -1, 2])}], {"flag": np.array(True)})
    assert {value.name for value in found} == {"a", "y"}
    assert np.isnan(list(found.values())).all()
