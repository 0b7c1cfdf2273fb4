"""Spells nodes as ONNX nodes of one opset. An operator without a spelling there is decomposed."""

from __future__ import annotations

import copy
from collections import ChainMap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
import onnx
from onnx import helper, numpy_helper

from fusewright.errors import UnsupportedError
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


Written: TypeAlias = Tensor | Value | Sequence[Tensor | Value]
Writer: TypeAlias = Callable[..., Written]
AnyWriter = TypeVar("AnyWriter", bound=Writer)

WRITERS: dict[Op | type[Op], Writer] = {}


def writes(*kinds: Op | type[Op]) -> Callable[[AnyWriter], AnyWriter]:
    """Registers `function(emitter, op, *operands)`. It may answer with values, to be spelled in turn."""

    def register(writer: AnyWriter) -> AnyWriter:
        WRITERS.update(dict.fromkeys(kinds, writer))
        return writer

    return register


class Emitter:
    def __init__(self, opset: int) -> None:
        self.opset = opset
        self.emitted: list[Emitted] = []
        #: Where each dimension can be read: a tensor, its rank, and the axis.
        self.dim_sources: ChainMap[Dim, tuple[Tensor, int, int]] = ChainMap()
        #: The same for dimensions that are elements of a vector: the vector, its length, and the position.
        self.dim_vectors: ChainMap[Dim, tuple[Tensor, int, int]] = ChainMap()
        self._requirements: ChainMap[Requirement, str] = ChainMap()
        self._tensors: dict[Value, Tensor] = {}
        self._constants: dict[object, Tensor] = {}
        self._shared: ChainMap[object, Tensor] = ChainMap()
        self._node_name = ""

    def graph(self, graph: Graph, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Emits the nodes of `graph`, and returns its outputs."""
        self._requirements = self._requirements.new_child(graph.requirements)
        for value, tensor in zip(graph.inputs, inputs, strict=True):
            self.declare(value, tensor)
        for node in graph.nodes():
            if not isinstance(
                node.op, Sizes
            ):  # Spelled when first read, from the tensors that exist by then.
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
        self._node_name = node.name or self._node_name
        writer = WRITERS.get(node.op) or next(filter(None, map(WRITERS.get, type(node.op).__mro__)), None)
        try:
            if writer is None:
                raise NoSpelling
            results: Written = writer(self, node.op, *node.inputs)
        except NoSpelling:
            if not isinstance(node.op, Composite):
                raise UnsupportedError(f"{node.label} cannot be written in opset {self.opset}") from None
            results = node.op.decompose(*node.inputs)
        for value, result in zip(node.outputs, results if isinstance(results, Sequence) else [results]):
            self.declare(value, self.tensor(result))

    def tensor(self, item: Tensor | Value) -> Tensor:
        if isinstance(item, Tensor):
            return item
        if item not in self._tensors:
            if item.array is not None:
                self.declare(item, self.constant(item.array))
            for node in upstream(producers([item]), skip=lambda node: node.outputs[0] in self._tensors):
                self.write(node)
        return self._tensors[item]

    def constant(self, data: Any, dtype: DType | None = None) -> Tensor:
        array = np.asarray(data, dtype)
        # A large constant is shared where it is the same memory, as when both branches of an If read it.
        is_large = array.size > SMALL or array.dtype.hasobject
        content = (array.ctypes.data, array.strides) if is_large else array.tobytes()
        return self._constants.setdefault((array.dtype, array.shape, content), Tensor(array=array))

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
        spelling = signature(op_type, self.opset)
        typed = ((position, item) for position, item in enumerate(inputs) if isinstance(item, Value))
        if spelling is None or not all(spelling.accepts(position, item.dtype) for position, item in typed):
            raise NoSpelling
        slots, attributes = dict(enumerate(inputs)), {}
        for name, given in parameters.items():
            if given is None:
                continue
            if name in spelling.inputs:
                slots[spelling.inputs[name]] = (
                    given if isinstance(given, Tensor | Value) else _as_input(given)
                )
            elif name in spelling.attributes:
                attributes[spelling.attributes[name][0]] = _as_attribute(given)
            else:
                raise NoSpelling
        proto = onnx.NodeProto(op_type=op_type)
        for name, value in sorted(attributes.items()):
            kind = cast(onnx.AttributeProto.AttributeType, spelling.attribute_types[name])
            proto.attribute.append(helper.make_attribute(name, value, attr_type=kind))
        used = [position for position, item in slots.items() if item is not None]
        outputs = [Tensor() for _ in range(count)]
        self.add(proto, (slots.get(position) for position in range(max(used, default=-1) + 1)), outputs)
        return outputs

    def add(
        self, proto: onnx.NodeProto, inputs: Iterable[Tensor | Value | None], outputs: Iterable[Tensor | None]
    ) -> Emitted:
        proto.name = self._node_name
        emitted = Emitted(proto, [self.tensor(item) if item else None for item in inputs], list(outputs))
        self.emitted.append(emitted)
        return emitted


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
