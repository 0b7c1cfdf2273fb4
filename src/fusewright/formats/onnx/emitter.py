"""Spells nodes as ONNX nodes of one opset. An operator without a spelling there is decomposed."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import helper

from fusewright.errors import UnsupportedError
from fusewright.formats.onnx.versions import signature
from fusewright.ir import Array, Dim, DType, Node, Op, Value
from fusewright.ir.graph import producers, upstream
from fusewright.ir.node import as_sequence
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
    #: Outer tensors, by the names under which the node's nested graphs read them.
    captures: dict[str, Tensor] = field(default_factory=dict)


class NoSpelling(Exception):
    """The opset lacks the operator, or one of the parameters or types that it is used with."""


Written: TypeAlias = Tensor | Value | Sequence[Tensor | Value]
Writer: TypeAlias = Callable[..., Written]

WRITERS: dict[Op | type[Op], Writer] = {}


def writes(*kinds: Op | type[Op]) -> Callable[[Writer], Writer]:
    """Registers `function(emitter, op, *operands)`. It may answer with values, to be spelled in turn."""

    def register(writer: Writer) -> Writer:
        WRITERS.update(dict.fromkeys(kinds, writer))
        return writer

    return register


class Emitter:
    def __init__(self, opset: int, is_nonzero: Callable[[Dim], bool]) -> None:
        self.opset, self.is_nonzero = opset, is_nonzero
        self.emitted: list[Emitted] = []
        #: Where each dimension can be read: a tensor, its rank, and the axis.
        self.dim_sources: dict[Dim, tuple[Tensor, int, int]] = {}
        #: The same for dimensions that are elements of a vector: the vector, its length, and the position.
        self.dim_vectors: dict[Dim, tuple[Tensor, int, int]] = {}
        self._tensors: dict[Value, Tensor] = {}
        self._shared: dict[object, Tensor] = {}
        self._node_name = ""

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
            results = writer(self, node.op, *node.inputs)
        except NoSpelling:
            if not isinstance(node.op, Composite):
                raise UnsupportedError(f"{node.label} cannot be written in opset {self.opset}") from None
            results = node.op.decompose(*node.inputs)
        for value, result in zip(node.outputs, as_sequence(results)):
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
        if array.size > SMALL or array.dtype.hasobject:
            return Tensor(array=array)
        return self._shared.setdefault((array.dtype, array.shape, array.tobytes()), Tensor(array=array))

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
        if spelling is None or (inputs and not _accepts(spelling.first_types, inputs[0])):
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
            proto.attribute.append(
                helper.make_attribute(name, value, attr_type=spelling.attribute_types[name])
            )  # type: ignore[arg-type]
        used = [position for position, item in slots.items() if item is not None]
        outputs = [Tensor() for _ in range(count)]
        self.add(proto, (slots.get(position) for position in range(max(used, default=-1) + 1)), outputs)
        return outputs

    def add(
        self, proto: onnx.NodeProto, inputs: Iterable[Tensor | Value | None], outputs: Iterable[Tensor | None]
    ) -> Emitted:
        proto.name = self._node_name
        emitted = Emitted(proto, [item and self.tensor(item) for item in inputs], list(outputs))
        self.emitted.append(emitted)
        return emitted


def _accepts(types: frozenset[str], item: Tensor | Value | None) -> bool:
    if not isinstance(item, Value):
        return True
    name = onnx.TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(item.dtype))
    return f"tensor({name.lower()})" in types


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
