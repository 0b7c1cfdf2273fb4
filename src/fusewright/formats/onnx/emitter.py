"""Spells nodes as ONNX nodes of one opset. An operator without a spelling there is decomposed."""

from __future__ import annotations

import copy
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
import onnx
from onnx import helper, numpy_helper

from fusewright.errors import UnsupportedError
from fusewright.formats.onnx.dialect import MICROSOFT, Dialect
from fusewright.formats.onnx.versions import signature
from fusewright.ir import Array, Dim, DType, Graph, Node, Op, Relation, Requirement, TensorType, Value, dims
from fusewright.ir.graph import producers, upstream
from fusewright.ir.types import I64
from fusewright.ops.composite import Composite
from fusewright.ops.folding import SMALL
from fusewright.ops.sizes import Sizes


@dataclass(eq=False)
class Tensor:
    """A name in the ONNX graph. The final names are chosen once all nodes exist."""

    hint: str = ""
    array: Array | None = None


@dataclass
class Emitted:
    proto: onnx.NodeProto
    inputs: list[Tensor | None]
    outputs: list[Tensor | None]
    #: Outer tensors, by the names under which the nested graphs in `proto` read them.
    captures: dict[str, Tensor] = field(default_factory=dict)
    #: The nested graphs that `proto` still lacks, by attribute.
    graphs: dict[str, Nested] = field(default_factory=dict)


@dataclass
class Nested:
    inputs: list[tuple[Tensor, TensorType]]
    nodes: list[Emitted]
    outputs: list[tuple[Tensor, TensorType]]


class NoSpelling(Exception):
    """The opset lacks the operator, or one of the parameters or types that it is used with."""


type Written = Tensor | Value | Sequence[Tensor | Value]
type Writer = Callable[..., Written]

WRITERS: dict[Op | type[Op], Writer] = {}


def writes[AnyWriter: Writer](*kinds: Op | type[Op]) -> Callable[[AnyWriter], AnyWriter]:
    """Registers `function(emitter, op, *operands)`. It may answer with values, to be spelled in turn."""

    def register(writer: AnyWriter) -> AnyWriter:
        WRITERS.update(dict.fromkeys(kinds, writer))
        return writer

    return register


class Emitter:
    def __init__(self, opset: int, dialect: Dialect) -> None:
        self.opset, self.dialect = opset, dialect
        self.emitted: list[Emitted] = []
        #: Where each dimension can be read: a tensor, its rank, and the axis.
        self.dim_sources: ChainMap[Dim, tuple[Tensor, int, int]] = ChainMap()
        #: The same for dimensions that are elements of a vector: the vector, its length, and the position.
        self.dim_vectors: ChainMap[Dim, tuple[Tensor, int, int]] = ChainMap()
        self._requirements: ChainMap[Requirement, str] = ChainMap()
        self._tensors: dict[Value, Tensor] = {}
        self._constants: dict[object, list[Tensor]] = {}
        self._shared: ChainMap[object, Tensor] = ChainMap()
        self._node_name = ""

    def graph(self, graph: Graph, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Emits the nodes of `graph`, and returns its outputs."""
        self._requirements = self._requirements.new_child(graph.requirements)
        for value, tensor in zip(graph.inputs, inputs, strict=True):
            self.declare(value, tensor)
        for node in graph.nodes():
            # Sizes are spelled when first read, from the tensors that exist by then.
            if not isinstance(node.op, Sizes):
                self.write(node)
        return [self.tensor(value) for value in graph.outputs]

    def nested(self, graph: Graph, own: Sequence[Tensor], captured: Sequence[Value]) -> Nested:
        """`graph` in a scope of its own. Its inputs are the `own` ones, then outer values."""
        inputs = [*own, *map(self.tensor, captured)]
        inner = copy.copy(self)
        inner.emitted, inner._tensors, inner._shared = [], {}, self._shared.new_child()
        inner.dim_sources, inner.dim_vectors = self.dim_sources.new_child(), self.dim_vectors.new_child()
        outputs = inner._made_here(inner.graph(graph, inputs))
        types = ([value.type for value in values] for values in (graph.inputs, graph.outputs))
        return Nested(list(zip(own, next(types))), inner.emitted, list(zip(outputs, next(types))))

    def _made_here(self, outputs: Iterable[Tensor]) -> list[Tensor]:
        """Each output of a nested graph must be a result of its own, of a node in that graph."""
        unused = {tensor for emitted in self.emitted for tensor in emitted.outputs}
        results = []
        for tensor in outputs:
            if tensor in unused:
                results.append(tensor)
            elif tensor.array is not None and tensor.array.size <= SMALL:
                results.append(self("Constant", value=numpy_helper.from_array(tensor.array)))
            else:
                results.append(self("Identity", tensor))
            unused.discard(tensor)
        return results

    def has(self, op_type: str) -> bool:
        return self.dialect.permits(op_type) and signature(op_type, self.opset) is not None

    def is_nonzero(self, dim: Dim) -> bool:
        return dims.provably_le(1, dim) or Requirement(Relation.AT_LEAST, dim, 1) in self._requirements

    def declare(self, value: Value, tensor: Tensor) -> Tensor:
        self._tensors[value] = tensor
        tensor.hint = tensor.hint or value.name
        for axis, dim in enumerate(value.shape):
            if not isinstance(dim, int):
                self.dim_sources.setdefault(dim, (tensor, value.rank, axis))
        return tensor

    def write(self, node: Node) -> None:
        outer_name, self._node_name = self._node_name, node.name or self._node_name
        try:
            results = self.spell(node)
        except NoSpelling:
            results = self.spell_in_parts(node)
        for value, result in zip(node.outputs, results if isinstance(results, Sequence) else [results]):
            self.declare(value, self.tensor(result))
        self._node_name = outer_name

    def spell(self, node: Node) -> Written:
        writer = WRITERS.get(node.op) or next(filter(None, map(WRITERS.get, type(node.op).__mro__)), None)
        if writer is None:
            raise NoSpelling
        return writer(self, node.op, *node.inputs)

    def spell_in_parts(self, node: Node) -> Written:
        if isinstance(node.op, Composite):
            return node.op.decompose(*node.inputs)
        raise UnsupportedError(
            f"node {self._node_name!r} ({node.op.name}) cannot be written in opset {self.opset}"
        )

    def tensor(self, item: Tensor | Value) -> Tensor:
        if isinstance(item, Tensor):
            return item
        if item not in self._tensors:
            if item.array is not None:
                self.declare(item, self.constant(item.array))
            for node in upstream(producers([item]), skip=self.is_written):
                self.write(node)
        return self._tensors[item]

    def is_written(self, node: Node) -> bool:
        return node.outputs[0] in self._tensors

    def constant(self, data: Any, dtype: DType | None = None) -> Tensor:
        array = np.asarray(data, dtype)
        # A few elements tell most weights apart, and only those that agree there are compared in full.
        sample = array.flat[:: max(array.size // SMALL, 1)]
        candidates = self._constants.setdefault((array.dtype, array.shape, sample.tobytes()), [])
        if not (twin := next((t for t in candidates if _same_bits(t.array, array)), None)):
            candidates.append(twin := Tensor(array=array))
        return twin

    def once(self, op_type: str, *inputs: Tensor, **parameters: Any) -> Tensor:
        """Like a call, but an equal node is emitted only once."""
        key = (op_type, inputs, repr(parameters))
        if key not in self._shared:
            self._shared[key] = self(op_type, *inputs, **parameters)
        return self._shared[key]

    def __call__(self, op_type: str, *inputs: Tensor | Value | None, **parameters: Any) -> Tensor:
        return self.many(1, op_type, *inputs, **parameters)[0]

    def many(
        self, count: int, op_type: str, *inputs: Tensor | Value | None, **parameters: Any
    ) -> list[Tensor]:
        """Emits a node with `count` results. A parameter that is None is left out."""
        proto, slots = spelled(op_type, self.opset, inputs, parameters)
        outputs = [Tensor() for _ in range(count)]
        self.add(proto, slots, outputs)
        return outputs

    def microsoft(
        self, count: int, op_type: str, *inputs: Tensor | Value | None, **attributes: Any
    ) -> list[Tensor]:
        """Emits one of ONNX Runtime's own operators."""
        if not self.dialect.microsoft:
            raise NoSpelling
        outputs = [Tensor() for _ in range(count)]
        self.add(helper.make_node(op_type, (), (), domain=MICROSOFT, **attributes), inputs, outputs)
        return outputs

    def add(
        self, proto: onnx.NodeProto, inputs: Iterable[Tensor | Value | None], outputs: Iterable[Tensor | None]
    ) -> Emitted:
        if not self.dialect.permits(proto.op_type):
            raise NoSpelling
        proto.name = self._node_name
        emitted = Emitted(proto, [self.tensor(item) if item else None for item in inputs], list(outputs))
        self.emitted.append(emitted)
        return emitted


def spelled(
    op_type: str, opset: int, inputs: Sequence[Tensor | Value | None], parameters: Mapping[str, Any]
) -> tuple[onnx.NodeProto, list[Any]]:
    """A node with its attributes, and its inputs by position. The opset tells which a parameter is."""
    spelling = signature(op_type, opset)
    typed = ((position, item) for position, item in enumerate(inputs) if isinstance(item, Value))
    if spelling is None or not all(spelling.accepts(position, item.dtype) for position, item in typed):
        raise NoSpelling
    slots, attributes = dict(enumerate(inputs)), {}
    for name, given in parameters.items():
        if given is None:
            continue
        if name in spelling.inputs:
            slots[spelling.inputs[name]] = given if isinstance(given, Tensor | Value) else _as_input(given)
        elif name in spelling.attributes:
            attributes[spelling.attributes[name][0]] = _as_attribute(given)
        else:
            raise NoSpelling
    proto = onnx.NodeProto(op_type=op_type)
    for name, value in sorted(attributes.items()):
        kind = cast(onnx.AttributeProto.AttributeType, spelling.attribute_types[name])
        proto.attribute.append(helper.make_attribute(name, value, attr_type=kind))
    used = [position for position, item in slots.items() if item is not None]
    return proto, [slots.get(position) for position in range(max(used, default=-1) + 1)]


def _same_bits(a: Array | None, b: Array) -> bool:
    """Equal numbers would not do: 0.0 and -0.0 differ, and NaN is NaN."""
    if a is None or b.dtype.hasobject or b.itemsize > I64.itemsize:
        return a is b
    return np.array_equal(a.view(f"u{b.itemsize}"), b.view(f"u{b.itemsize}"))


def _as_input(given: Any) -> Value:
    elements = np.array(given, object)
    return Sizes(tuple(elements.flat), elements.shape, I64)()


def _as_attribute(given: Any) -> Any:
    if isinstance(given, Value):
        if given.scalar is None:
            raise NoSpelling
        return given.scalar
    if isinstance(given, tuple | list) and not all(isinstance(item, int | float | str) for item in given):
        raise NoSpelling
    return int(given) if isinstance(given, bool) else given
