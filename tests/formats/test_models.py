"""Whole models: their interface, opsets, unknown operators, and what is wrong with them."""

import contextlib
import random

import numpy as np
import onnx
import pytest
from formats.onnx_cases import cases
from formats.onnx_support import assert_agrees, noise, opaque_nodes, operators, oracle, parse, run
from onnx import helper

from fusewright.errors import Error, InputError, ModelError, UnsupportedError
from fusewright.formats.onnx import files
from fusewright.formats.onnx.host import host_function
from fusewright.formats.onnx.reader import read_onnx
from fusewright.formats.onnx.versions import NEWEST_OPSET, OLDEST_OPSET
from fusewright.formats.onnx.writer import to_onnx
from fusewright.passes.decompose import decompose
from fusewright.passes.simplify import simplify
from fusewright.rewrite import Rewriter
from fusewright.verify.compare import output_error

NEWEST_IN_ONNX_RUNTIME = 28


def simplified(model):
    network = read_onnx(model)
    simplify.run(Rewriter(network.graph))
    return network


def test_the_interface_and_metadata_are_kept():
    model = parse("""m (float[N] x, float[2] unread) => (float[N] y2, float[N] y1, float[N] x, float[1] k)
        <float[1] k = {3}> { y1 = Relu(x)  y2 = Identity(y1) }""")
    helper.set_model_props(model, {"labels": "cat,dog"})
    written = to_onnx(simplified(model))
    assert (written.graph.input, written.graph.output) == (model.graph.input, model.graph.output)
    assert (written.metadata_props, written.ir_version) == (model.metadata_props, model.ir_version)
    assert_agrees(model, {"x": noise(3), "unread": noise(2)})


@pytest.mark.parametrize("ir_version", [3, 4])
def test_a_stored_input_is_a_default_from_ir_version_4(ir_version):
    text = "m (float[1] x, float[1] k) => (float[1] y) <float[1] k = {2}> { a = Add(k, k)  y = Mul(x, a) }"
    network = simplified(parse(text, opset=8, ir_version=ir_version))
    written, x = to_onnx(network), np.ones(1, np.float32)
    assert [spec.name for spec in network.inputs] == ["x"]
    assert oracle(written, {"x": x})["y"] == 4
    if ir_version < 4:
        assert operators(network.graph) == ["Mul"]
    else:
        assert oracle(written, {"x": x, "k": x * 5})["y"] == 10


def test_optional_inputs_and_outputs():
    model = parse("""m (float[3, 4] x, float top, int64[4] pads, int64[1] start)
        => (float[?, ?] y, bool[3, 4] mask) <int64[1] stop = {9}> {
        a, mask = Dropout(x)  b = Clip(a, "", top)  c = Pad(b, pads)  y = Slice(c, start, stop)
    }""")
    inputs = {
        "x": noise(3, 4),
        "top": np.array(0.1, np.float32),
        "pads": np.array([1, -1, 0, 2]),
        "start": np.array([-3]),
    }
    assert_agrees(model, inputs)


@pytest.mark.parametrize("name", ["vendor.Op", "vendor.Relu", "Unheard"])
def test_an_unknown_operator_is_carried_through_with_its_declared_type(name):
    model = parse(f"""m (float[N, 4] x) => (float[?, 2, 2] y) <float[M, 4] b, int64[3] shape = {{0, 2, 2}}> {{
        a = Identity(x)  b = {name}<gain = 2>(a)  y = Reshape(b, shape)
    }}""")
    network = simplified(model)
    assert operators(network.graph) == [name, "Reshape"]
    assert host_function(opaque_nodes(network)[0].op) is None
    kept, source = to_onnx(network).graph.node[0], model.graph.node[1]
    assert (kept.domain, kept.op_type, kept.attribute) == (source.domain, source.op_type, source.attribute)


@pytest.mark.parametrize("label", ["None", "?", "", "-1"])
def test_placeholder_labels_and_stale_shapes_are_not_believed(label):
    model = parse("""m (float[A, B] x) => (float[?, ?] y, float[?] d) <float[7] t, float[9, 9, 9] u> {
        t = Transpose(x)  y = MatMul(x, t)  axes = Constant<value = int64[2] {1, 2}>()
        s = ReduceSum<keepdims = 0>(x, one)  c = Unsqueeze(s, axes)  u = Det(c)  d = Neg(u)
        one = Constant<value = int64[1] {1}>()
    }""")
    for dim in model.graph.input[0].type.tensor_type.shape.dim:
        dim.dim_param = label
    network, x = read_onnx(model), noise(2, 5)
    rows, columns = network.graph.inputs[0].shape
    assert rows != columns
    assert [value.shape for value in network.graph.outputs] == [(rows, rows), (rows,)]
    assert output_error(run(network, {"x": x}), {"y": x @ x.T, "d": -x.sum(1)}) < 1e-6


def spelled_for(opset):
    """A model whose operators changed their spelling, their defaults or their meaning between opsets."""

    def call(op_type, operand, since, **parameters):
        if opset < since:
            attributes = ", ".join(f"{name} = {value}" for name, value in parameters.items())
            return f"{op_type}<{attributes}>({operand})"
        for name, value in parameters.items():
            kind = f"int64[{len(value)}]" if isinstance(value, list) else "float"
            constants.append(f"{kind} {op_type}_{name} = {{{str(value).strip('[]')}}}")
        return f"{op_type}({operand}, {', '.join(f'{op_type}_{name}' for name in parameters)})"

    constants = ["float[4] scales = {1, 1, 1.5, 2}", "float[0] roi = {}"]
    resize = (
        "Upsample<scales = [1.0, 1.0, 1.5, 2.0]>(f)"
        if opset < 9
        else f"{'Upsample' if opset == 9 else 'Resize'}(f, {'roi, ' * (opset > 10)}scales)"
    )
    nodes = f"""
        a = {call("Pad", "x", 11, pads=[0, 1, 0, 0, 0, 2])}
        b = {call("Clip", "a", 11, min=-0.5, max=1.5)}
        c = {call("Slice", "b", 10, starts=[1], ends=[-1], axes=[2])}
        d = Softmax(c)
        e = {call("Unsqueeze", "d", 13, axes=[1])}
        f = HardSigmoid(e)
        g = {resize}
        h = Hardmax<axis = 2>(g)
        i = Add(g, h)
        y = {call("ReduceSum", "i", 13, axes=[0])}
    """
    return parse(
        f"m (float[N, 3, W] x) => (float[?, ?, ?, ?] y) <{', '.join(constants)}> {{ {nodes} }}", opset
    )


@pytest.mark.parametrize("opset", range(OLDEST_OPSET, NEWEST_OPSET + 1))
def test_every_opset(opset):
    model, inputs = spelled_for(opset), {"x": noise(2, 3, 4)}
    want = oracle(spelled_for(min(opset, NEWEST_IN_ONNX_RUNTIME)), inputs)
    written = to_onnx(read_onnx(model))
    onnx.checker.check_model(written, full_check=True)
    assert written.opset_import == model.opset_import
    assert output_error(run(read_onnx(model), inputs), want) < 1e-6
    assert output_error(run(read_onnx(written), inputs), want) < 1e-6


@pytest.mark.parametrize("opset", [OLDEST_OPSET - 1, NEWEST_OPSET + 1])
def test_other_opsets_are_refused(opset):
    with pytest.raises(UnsupportedError, match=f"opset {opset}"):
        read_onnx(parse("m (float[1] x) => (float[1] y) { y = Add(x, x) }", opset))


def test_sequences_run_as_host_steps_and_keep_their_element_type():
    model = parse("""m (float[2, 3] x, int64 n) => (float[?, ?] y) <int64 last = {-1}> {
        first = SequenceConstruct(x)
        all, sums = Loop(n, "", first) <body = b (int64 i, bool go, seq(float[2, 3]) s)
            => (bool more, seq(float[2, 3]) t, float sum) {
            more = Identity(go)  a = SequenceAt(s, last)  d = Add(a, x)  t = SequenceInsert(s, d)
            sum = ReduceSum<keepdims = 0>(d)
        }>
        picked = SequenceAt(first, last)
        joined = ConcatFromSequence<axis = 0>(all)
        z = Mul(joined, sums)
        rectified = Relu(picked)
        y = Concat<axis = 0>(z, rectified)
    }""")
    network, inputs = read_onnx(model), {"x": noise(2, 3), "n": np.array(3)}
    assert "Relu" not in [node.op.name for node in opaque_nodes(network)]
    assert output_error(run(network, inputs), oracle(model, inputs)) < 1e-6


def test_a_host_step_that_fails_names_its_node():
    (node,) = opaque_nodes(read_onnx(parse("m (float[A, B] x) => (float y) { [volume] y = Det(x) }")))
    with pytest.raises(InputError, match="'volume'"):
        host_function(node.op)([noise(2, 3)])


@pytest.mark.parametrize(
    ("nodes", "complaint"),
    [
        ("y = Relu(missing)", "'missing', which nothing defines"),
        ("z = Relu(x)", "output 'y'"),
        ("y = Relu(x)  y = Neg(x)", "'y' twice"),
        ("a = Relu(y)  y = Relu(a)", "depends on itself"),
        ("y = Add(x)", "needs input 1"),
        ("y, z = Relu(x)", "outputs"),
        ("y = Concat(x, x)", "attribute 'axis'"),
        ("y = Softmax<axis = 2>(x)", "axis within rank 2"),
        ("y = Softmax<axis = 1.5>(x)", "type of 'axis'"),
        ("y = MatMul(x, x)", "sizes 3 and 2"),
        ("y = Cast<to = 99>(x)", "99"),
        ('y = Einsum<equation = "ijk->i">(x)', "label for each axis"),
        (
            "c = Less(x, x)  y = If<then_branch = t () => (x) {}, else_branch = e () => (x) {}>(c)",
            "sizes 6 and 1",
        ),
    ],
)
def test_a_malformed_model_is_explained(nodes, complaint):
    with pytest.raises(ModelError, match=complaint):
        read_onnx(parse(f"m (float[2, 3] x) => (float[2, 3] y) {{ {nodes} }}"))


def damage_a_byte(model, chance):
    data = bytearray(model.SerializeToString())
    data[chance.randrange(len(data))] = chance.randrange(256)
    return files.parse(bytes(data))


def damage_a_node(model, chance):
    model = files.parse(model.SerializeToString())
    node = chance.choice(model.graph.node)
    match chance.randrange(5):
        case 0 if node.input:
            node.input[chance.randrange(len(node.input))] = chance.choice(["", *node.input])
        case 1 if node.attribute:
            attribute = chance.choice(node.attribute)
            attribute.i, attribute.s = chance.choice([-7, -1, 0, 3, 100]), b"other"
            attribute.ints[:] = [chance.choice([-1, 0, 5]) for _ in attribute.ints[1:]]
        case 2 if model.graph.input:
            del chance.choice(model.graph.input).type.tensor_type.shape.dim[-1:]
        case 3 if model.graph.input:
            chance.choice(model.graph.input).type.tensor_type.elem_type = chance.randrange(1, 17)
        case _:
            del chance.choice([node.input, node.output, node.attribute])[-1:]
    return model


@pytest.mark.parametrize("damage", [damage_a_byte, damage_a_node])
def test_damage_never_raises_anything_but_an_error(damage):
    chance, understood = random.Random(0), 0
    models = [case.model for case in cases() if len(case.model.graph.node) < 20]
    for model in models:
        with contextlib.suppress(Error):
            network = read_onnx(damage(model, chance))
            to_onnx(network)
            decompose.run(Rewriter(network.graph))
            understood += 1
    assert 0 < understood < len(models)
