"""Changes that are made to both models alike, so that they can be run and their results say something."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from fusewright.formats.onnx.declared import declaration
from fusewright.formats.onnx.scopes import all_nodes, nested_graphs
from fusewright.formats.onnx.surgery import OnnxFile, name_of, retain_named
from fusewright.formats.onnx.versions import attribute_value, opsets_of
from fusewright.ir import Node, TensorType
from fusewright.ir.types import UNKNOWN

#: The names of the outputs that are added end in these.
BEFORE_SQUASHING, CONDITION = " before its last activation", " takes its first branch"

_SQUASHING = ("Sigmoid", "Softmax")
_KEEPING_ORDER = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze")
_RANDOM = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
_OTHER_RANDOM = ("Bernoulli", "Multinomial", "Dropout")
#: A prime, so that the noise does not repeat along any usual axis.
_NOISE_LENGTH = 4099
_OPSET_WITH_RANGE = 11


@dataclass(frozen=True)
class Hole:
    """A node that cannot be run. What it reads is compared, and what it gives is made up."""

    operands: tuple[TensorType, ...]
    results: tuple[TensorType, ...]

    @classmethod
    def of(cls, node: Node) -> "Hole":
        return cls(*(tuple(value.type for value in values) for values in (node.inputs, node.outputs)))


@dataclass(frozen=True)
class Harness:
    #: By the node's name.
    holes: Mapping[str, Hole] = field(default_factory=dict)

    def fitted(self, file: OnnxFile, *, with_conditions: bool = False) -> OnnxFile:
        """`file` itself if it needs no change."""
        graph = file.model.graph
        observed = dict(_squashed(graph)) | (dict(_conditions(graph)) if with_conditions else {})
        has_range = opsets_of(file.model.opset_import).get("", 0) >= _OPSET_WITH_RANGE
        is_random = has_range and any(map(_is_random, all_nodes(graph.node)))
        if not (observed or is_random or self.holes):
            return file
        file = file.draft()
        self._open_holes(file.model.graph, observed)
        if is_random:
            _fix_randomness(file.model.graph)
        return file

    def _open_holes(self, graph: onnx.GraphProto, observed: dict[str, str]) -> None:
        lost = set()
        for position, node in reversed(list(enumerate(graph.node))):
            if not (hole := self.holes.get(label := name_of(node))):
                continue
            for number, (name, type) in enumerate(zip(filter(None, node.input), hole.operands)):
                if type != UNKNOWN:
                    observed[f"input {number} of {label}"] = name
            for number, (name, type) in enumerate(zip(node.output, hole.results)):
                if name and type != UNKNOWN:
                    graph.input.add(name=f"output {number} of {label}", type=declaration(type))
                    graph.node.append(helper.make_node("Identity", [graph.input[-1].name], [name]))
                else:
                    lost.add(name)
            del graph.node[position]
        retain_named(graph.output, {output.name for output in graph.output} - lost)
        for label, name in observed.items():
            if name not in lost:
                graph.node.append(helper.make_node("Identity", [name], [label]))
                graph.output.add(name=label)


def may_draw(model: onnx.ModelProto) -> bool:
    """Whether it has operators that can be random. Most are gone once a harness is fitted."""
    return any(node.op_type in (*_RANDOM, *_OTHER_RANDOM) for node in all_nodes(model.graph.node))


def _squashed(graph: onnx.GraphProto) -> Iterator[tuple[str, str]]:
    """A saturated output hides a difference that the input of its activation shows."""
    producers = {name: node for node in graph.node for name in node.output}
    for output in graph.output:
        node = producers.get(output.name)
        while node and node.op_type in _KEEPING_ORDER:
            node = producers.get(node.input[0])
        if node and node.op_type in _SQUASHING and not node.domain:
            yield output.name + BEFORE_SQUASHING, node.input[0]


def _conditions(graph: onnx.GraphProto) -> Iterator[tuple[str, str]]:
    return ((name_of(node) + CONDITION, node.input[0]) for node in graph.node if node.op_type == "If")


def _is_random(node: onnx.NodeProto) -> bool:
    return node.op_type in _RANDOM and not node.domain


def _fix_randomness(graph: onnx.GraphProto) -> None:
    for position, node in reversed(list(enumerate(graph.node))):
        for inner in nested_graphs(node):
            _fix_randomness(inner)
        if _is_random(node):
            graph.node.extend(_stored_noise(node))
            del graph.node[position]


def _stored_noise(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    """Nodes that repeat fixed draws to the shape of `node`, which may be known only at run time."""
    nodes: list[onnx.NodeProto] = []
    given = {attribute.name: attribute_value(attribute) for attribute in node.attribute}

    def add(op_type: str, *inputs: str, **attributes: object) -> str:
        result = f"{node.output[0]} (noise {len(nodes)})"
        nodes.append(helper.make_node(op_type, inputs, [result], **attributes))  # type: ignore[arg-type]
        return result

    def stored(data: object) -> str:
        return add("Constant", value=numpy_helper.from_array(np.asarray(data)))

    random = np.random.default_rng(0)
    if "Normal" in node.op_type:
        draws = random.normal(given.get("mean", 0), given.get("scale", 1), _NOISE_LENGTH)
    else:
        draws = random.uniform(given.get("low", 0), given.get("high", 1), _NOISE_LENGTH)
    shape = add("Shape", node.input[0]) if node.input else stored(np.array(given["shape"], np.int64))
    positions = add("Range", stored(0), add("ReduceProd", shape, keepdims=0), stored(1))
    noise = add("Gather", stored(draws), add("Mod", positions, stored(_NOISE_LENGTH)))
    noise = add("Reshape", add("Cast", noise, to=given.get("dtype", TensorProto.FLOAT)), shape)
    return [*nodes, helper.make_node("Identity", [noise], node.output)]
