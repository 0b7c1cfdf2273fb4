"""Seeded damage to ONNX's operator cases and to random graphs."""

import random
from functools import cache

import numpy as np
import onnx
from formats.onnx_cases import cases
from onnx import helper, numpy_helper
from optimize.random_graphs import RandomModel

from fusewright.formats.onnx.scopes import all_nodes

INTEGERS = (0, 0, 1, 1, -1, -1, 2, 3, -2, 5, -7, 100, 2**31 - 1, -(2**31), 2**40, 2**63 - 1, -(2**63))
FLOATS = (0.0, -1.0, 0.5, 1e-30, 1e30, np.inf, -np.inf, np.nan)
#: An input of more elements is not made up.
MAX_INPUT_SIZE = 1 << 16


@cache
def originals():
    """For each operator, its small cases. The choice is then fair to operators that have few."""
    groups = {}
    for case in cases():
        if len(case.model.graph.node) < 12 and case.model.ByteSize() < 20_000:
            groups.setdefault(case.model.graph.node[-1].op_type, []).append(case)
    return list(groups.values())


def mutant(seed):
    """The bytes of a damaged model, and the inputs that suited it before."""
    chance = random.Random(seed)
    if chance.random() < 0.1:
        model, inputs = RandomModel(seed).model(), {}
    else:
        case = chance.choice(chance.choice(originals()))
        model, inputs = onnx.ModelProto.FromString(case.model.SerializeToString()), case.inputs
        _store_some_inputs(model.graph, inputs, chance)
    for _ in range(chance.choice((1, 1, 2, 3))):
        chance.choice(DAMAGES)(model, chance)
    data = bytearray(model.SerializeToString())
    if chance.random() < 0.05:
        data[chance.randrange(len(data))] = chance.randrange(256)
    return bytes(data), inputs


def inputs_for(specs, earlier):
    """The `earlier` arrays, cut or repeated to fit. What would be too large is left out."""
    inputs = {}
    for spec in specs:
        array = earlier.get(spec.name, np.arange(3))
        sizes = zip(spec.shape, (*array.shape, *[2] * len(spec.shape)))
        shape = [wanted if isinstance(wanted, int) else size for wanted, size in sizes]
        if not spec.is_tensor or array.dtype.hasobject:
            inputs[spec.name] = array
        elif np.prod(np.maximum(shape, 1), dtype=float) <= MAX_INPUT_SIZE:
            inputs[spec.name] = np.resize(array.astype(float), shape).astype(spec.dtype)
    return inputs


def _store_some_inputs(graph, inputs, chance):
    """Constants reach folding and the rules, which inputs do not."""
    for position, info in reversed(list(enumerate(graph.input))):
        if info.name in inputs and chance.random() < (0.7 if position else 0.2):
            graph.initializer.append(numpy_helper.from_array(inputs[info.name], info.name))
            del graph.input[position]


def _node(model, chance):
    return chance.choice(list(all_nodes(model.graph.node)))


def _resized(items, chance):
    """One item changed, dropped or added, or all alike."""
    items, place, new = list(items), chance.randrange(len(items) + 1), chance.choice(INTEGERS)
    changed = [*items[:place], new, *items[place + 1 :]]
    return chance.choice([changed, changed, changed, items[:-1], [new] * len(items)])


def _damage_an_attribute(model, chance):
    node = _node(model, chance)
    if onnx.defs.has(node.op_type) and (defined := onnx.defs.get_schema(node.op_type).attributes):
        name = chance.choice(sorted(defined))
        if all(attribute.name != name for attribute in node.attribute):
            node.attribute.add(name=name, type=int(defined[name].type))
    if not node.attribute:
        return
    attribute = chance.choice(node.attribute)
    match attribute.type:
        case attribute.INT:
            attribute.i = chance.choice(INTEGERS)
        case attribute.INTS:
            attribute.ints[:] = _resized(attribute.ints or [1] * chance.choice((1, 2, 4)), chance)
        case attribute.FLOAT:
            attribute.f = chance.choice(FLOATS)
        case attribute.STRING:
            attribute.s = chance.choice([b"", b"\xff", b"SAME_LOWER", attribute.s[1:], attribute.s * 2])
        case _:
            attribute.type = chance.randrange(15)


def _damage_a_weight(model, chance):
    if not model.graph.initializer:
        return
    tensor = chance.choice(model.graph.initializer)
    array = numpy_helper.to_array(tensor).copy()
    if chance.random() < 0.4 or not array.size or array.dtype.hasobject:
        shape = [size if 0 <= size <= 100 else 1 for size in _resized(array.shape, chance)]
        array = np.resize(array, shape) if np.prod(shape) <= MAX_INPUT_SIZE and array.size else array
    else:
        new = np.array(chance.choice(INTEGERS if array.dtype.kind == "i" else FLOATS)).astype(array.dtype)
        array.flat[chance.choice([chance.randrange(array.size), slice(None)])] = new
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def _damage_a_shape(model, chance):
    info = chance.choice([*model.graph.input, model.graph.output[0]])
    tensor = info.type.tensor_type
    sizes = _resized([dim.dim_value for dim in tensor.shape.dim], chance)
    shape = [chance.choice([size] * 5 + ["n", None]) for size in sizes]
    info.type.CopyFrom(helper.make_tensor_type_proto(tensor.elem_type, shape))


def _damage_a_type(model, chance):
    code = chance.randrange(28)
    for info in model.graph.input:
        if chance.random() < 0.7:
            info.type.tensor_type.elem_type = code


def _damage_the_wiring(model, chance):
    node = _node(model, chance)
    names = ["", *(name for other in model.graph.node for name in (*other.input, *other.output))]
    side, place = chance.choice([node.input, node.input, node.output]), chance.randrange(4)
    side[:] = [*side[:place], *chance.sample(names, chance.randrange(2)), *side[place + 1 :]]


def _change_the_operator(model, chance):
    _node(model, chance).op_type = chance.choice(originals())[0].model.graph.node[-1].op_type


def _change_the_opset(model, chance):
    model.opset_import[0].version = chance.choice([*range(6, 26), -1, 2**40])


DAMAGES = (
    *(_damage_an_attribute, _damage_a_weight, _damage_a_shape) * 3,
    *(_damage_a_type, _damage_the_wiring, _change_the_operator, _change_the_opset),
)
