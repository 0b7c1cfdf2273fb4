"""Builds small ONNX models, and runs models as the engine does, but in NumPy."""

from dataclasses import dataclass, field, fields, replace

import numpy as np
import onnx
from onnx import helper, numpy_helper, parser

from fusewright.formats.onnx.host import host_function
from fusewright.formats.onnx.reader import read_onnx
from fusewright.formats.onnx.scopes import all_nodes
from fusewright.formats.onnx.writer import to_onnx
from fusewright.ir import constant
from fusewright.ir.evaluate import evaluate
from fusewright.ir.graph import producers, upstream
from fusewright.ops.foreign import Opaque
from fusewright.passes.decompose import Decomposition
from fusewright.rewrite import Rewriter
from fusewright.verify.compare import output_error
from fusewright.verify.oracle import Oracle

#: Single precision, with room for a different order of summation.
TOLERANCE = 1e-5


def parse(text, opset=18, ir_version=10):
    """A model in ONNX's text form. It may use the domains "local", "vendor" and "com.microsoft"."""
    imports = f'"": {opset}, "local": 1, "vendor": 1, "com.microsoft": 1'
    return parser.parse_model(f"<ir_version: {ir_version}, opset_import: [{imports}]> {text}")


def single_node(op_type, operands, outputs=1, *, opset=18, domain="", fixed=(), dynamic=False, **attributes):
    """A model of one node, and its inputs. An operand may be None. Those at `fixed` positions are weights."""
    names = [f"in{position}" if operand is not None else "" for position, operand in enumerate(operands)]
    arrays = {name: np.asarray(operand) for name, operand in zip(names, operands) if name}
    weights = [numpy_helper.from_array(arrays.pop(names[position]), names[position]) for position in fixed]
    results = [f"out{number}" for number in range(outputs)] if isinstance(outputs, int) else outputs
    declared = [
        helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(array.dtype),
            [None] * array.ndim if dynamic else array.shape,
        )
        for name, array in arrays.items()
    ]
    node = helper.make_node(op_type, names, results, domain=domain, **attributes)
    graph = helper.make_graph(
        [node], op_type, declared, [onnx.ValueInfoProto(name=n) for n in results if n], weights
    )
    imports = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=imports, ir_version=10), arrays


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def operators(graph):
    """The operator's name of each node, at any depth."""
    return [
        name
        for node in graph.nodes()
        for name in (node.op.name, *(n for g in node.op.nested for n in operators(g)))
    ]


def node_count(model):
    return sum(node.op_type != "Constant" for node in all_nodes(model.graph.node))


def opaque_nodes(network):
    return [node for node in network.graph.nodes() if isinstance(node.op, Opaque)]


def specialised(model, inputs):
    """The model, read again with as much of `inputs` as its opaque nodes ask for."""
    network, values = read_onnx(model), {}
    if network.reread:
        network = network.reread({}, {})
    types = {name: constant(array).type for name, array in inputs.items()}
    if network.reread:
        network = network.reread(types, {})
    while deciding := _deciding_inputs(network):
        values |= {name: inputs[name] for name in deciding}
        network = network.reread(types, values)
    return network


def _deciding_inputs(network):
    causes = [node.inputs[position] for node in opaque_nodes(network) for position in node.op.undecided]
    reached = {*causes, *(value for node in upstream(producers(causes)) for value in node.inputs)}
    return [value.name for value in network.graph.inputs if value in reached]


@dataclass(frozen=True)
class HostStep(Opaque):
    function: object = field(default=None, compare=False)

    def evaluate(self, *operands):
        # An object array of one element carries a sequence through the evaluator.
        unwrapped = [
            x.item()[0] if x.dtype == object and x.ndim == 0 and isinstance(x.item(), tuple) else x
            for x in operands
        ]
        return [
            result if isinstance(result, np.ndarray) else _boxed(result)
            for result in self.function(unwrapped)
        ]


def _boxed(item):
    box = np.empty((), object)
    box[()] = (item,)
    return box


def run(network, inputs):
    """The outputs of a copy of the network that is lowered to primitives and host steps."""
    graph = network.graph.copy()
    Decomposition(strict=not opaque_nodes(network)).run(Rewriter(graph))
    for node in graph.nodes():
        if isinstance(node.op, Opaque):
            attributes = {field.name: getattr(node.op, field.name) for field in fields(node.op)}
            node.op = HostStep(**attributes, function=host_function(node.op))
    return evaluate(graph, {**network.defaults, **inputs})


def oracle(model, inputs):
    return Oracle(model.SerializeToString(), threads=1).run(inputs)


def assert_agrees(model, *input_sets, tolerance=TOLERANCE):
    """The model needs no host step, and both it and what is written from it agree with ONNX Runtime."""
    written = to_onnx(read_onnx(model))
    for inputs in input_sets:
        network, want = specialised(model, inputs), oracle(model, inputs)
        assert [node.op.reason for node in opaque_nodes(network)] == []
        assert output_error(run(network, inputs), want) <= tolerance
        assert output_error(oracle(written, inputs), want) <= tolerance


def rewritten(model, inputs, *passes, fixed=()):
    """The graph after `passes`, which keep its meaning. The `fixed` inputs become known after reading."""
    network = read_onnx(model)
    graph = network.graph.copy(
        fixed={v: constant(inputs[v.name]) for v in network.graph.inputs if v.name in fixed}
    )
    network = replace(network, graph=graph)
    for each in passes:
        each.run(Rewriter(graph))
    want, left = oracle(model, inputs), {name: inputs[name] for name in inputs if name not in fixed}
    assert output_error(run(network, left), want) <= TOLERANCE
    assert output_error(oracle(to_onnx(network), left), want) <= TOLERANCE
    return network
