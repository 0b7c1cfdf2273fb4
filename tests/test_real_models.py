"""Published models that need no export. The first run downloads them."""

import onnx
import pytest

import fusewright as fw
from benchmarks import catalog, sizes
from fusewright.verify.compare import output_error
from fusewright.verify.oracle import Oracle

MODELS = ["ocr_det", "ocr_rec", "ocr_cls", "silero"]


@pytest.mark.parametrize("name", MODELS)
def test_compiled_model_is_right_without_a_host_step(name):
    path, inputs = catalog.fetch(name), catalog.inputs(name)
    engine, oracle = fw.compile(path), Oracle(path)
    assert output_error(engine.run(inputs), oracle.run(inputs)) <= 1e-4
    assert "host" not in {step.kind for step in engine.steps}
    for size in sizes.SIZES.get(name, [])[6:]:
        agrees, how = sizes.compare(engine, oracle, catalog.inputs(f"{name}:{'x'.join(map(str, size))}"))
        assert agrees, (size, how)


@pytest.mark.parametrize("name", MODELS)
def test_reading_and_writing_keeps_the_outputs_and_adds_no_node(name):
    path, inputs = catalog.fetch(name), catalog.inputs(name)
    written = fw.load(path).to_onnx()
    assert output_error(Oracle(written.SerializeToString()).run(inputs), Oracle(path).run(inputs)) <= 1e-6
    assert operator_count(written.graph) <= operator_count(onnx.load(path).graph)


def operator_count(graph):
    nested = (attribute.g for node in graph.node for attribute in node.attribute if attribute.HasField("g"))
    return sum(node.op_type != "Constant" for node in graph.node) + sum(map(operator_count, nested))
