"""One ONNX node, as the function that reads its operator sees it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import onnx

from fusewright.errors import UnsupportedError
from fusewright.formats.onnx.files import TensorReader, dtype_of
from fusewright.formats.onnx.functions import Functions
from fusewright.formats.onnx.surgery import name_of
from fusewright.formats.onnx.versions import attribute_value, signature, standard_domain
from fusewright.formats.reading import Reading, standing_for
from fusewright.ir import DType, Value, constant
from fusewright.ir.requirements import Unmet
from fusewright.ir.types import UNKNOWN
from fusewright.ops.nesting import Fragment


class File(Protocol):
    """What all the nodes of a model share."""

    tensors: TensorReader
    functions: Functions

    def read_nested(
        self, graph: onnx.GraphProto, opsets: Mapping[str, int], arguments: Mapping[str, Value]
    ) -> Fragment:
        """The graph's outputs, given its inputs and captures. Raises where a node would be opaque."""


@dataclass(frozen=True, eq=False)
class Source:
    """A node of a file, without its operands."""

    node: onnx.NodeProto
    opsets: Mapping[str, int]
    file: File
    #: The names in outer graphs that the node's nested graphs read. They follow its other operands.
    captures: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return name_of(self.node)

    @property
    def label(self) -> str:
        return f"node {self.name!r} ({self.node.op_type})"

    @property
    def operand_names(self) -> list[str]:
        return [*filter(None, self.node.input), *self.captures]

    @property
    def domain(self) -> str:
        return standard_domain(self.node.domain)

    @property
    def opset(self) -> int:
        return self.opsets.get(self.domain, 1)

    def slots(self, operands: Sequence[Any]) -> list[Any]:
        """The operands by position, with None for an input that is left out."""
        present = iter(operands)
        return [next(present) if name else None for name in self.node.input]


class Call(Reading):
    """Parameters are asked for by name, whether this opset makes them attributes or inputs."""

    def __init__(self, source: Source, operands: Sequence[Value]) -> None:
        super().__init__(source.name)
        self.source, self.opset, self.op_type = source, source.opset, source.node.op_type
        self.inputs: list[Any] = source.slots(operands)
        self.captures = list(operands[len(operands) - len(source.captures) :])
        self.output_count = len(source.node.output)
        self._attributes = {attribute.name: attribute for attribute in source.node.attribute}
        self._signature = signature(self.op_type, self.opset, source.domain)
        self._check_signature()

    def __getitem__(self, position: int) -> Value:
        value: Value | None = self.optional(position)
        if value is None:
            raise Unmet(f"needs input {position}")
        return value

    def optional(self, position: int) -> Value | None:
        return self.inputs[position] if position < len(self.inputs) else None

    @property
    def operands(self) -> list[Value]:
        return [value for value in self.inputs if value is not None]

    def wants(self, position: int) -> bool:
        """Whether the node has this optional output."""
        return position < self.output_count and bool(self.source.node.output[position])

    def param(self, name: str, default: Any = None) -> Any:
        """A parameter that must be known now, as a Python number, string or list, or an array attribute."""
        if (value := self._input(name)) is None:
            return self._attribute(name, default)
        return self.known(value, name).tolist()

    def tensor(self, name: str, dtype: DType, default: float) -> Value:
        """A parameter that is data."""
        return self._input(name) or constant(self._attribute(name, default), dtype)

    def sizes(self, name: str, default: Any = None) -> Any:
        """An integer parameter as a list of dimensions, which may be known only at run time."""
        if (value := self._input(name)) is None:
            given = self._attribute(name, default)
            return [given] if isinstance(given, int) else given
        return self.as_sizes(value, name)

    def dtype(self, name: str, default: DType) -> DType:
        """An attribute that names an element type."""
        return dtype_of(code) if (code := self.param(name)) else default

    def nested(self, name: str, inputs: Sequence[Value], captures: Sequence[Value]) -> Fragment:
        """A graph attribute, applied to `inputs`. `captures` stand for the node's own."""
        graph = self.param(name)
        self.require.that(len(graph.input) == len(inputs), f"a {name} with {len(inputs)} inputs")
        names = (*self.source.captures, *(declared.name for declared in graph.input))
        with standing_for(captures, self.captures):
            return self.source.file.read_nested(
                graph, self.source.opsets, dict(zip(names, (*captures, *inputs)))
            )

    def refuse_others(self, inputs: int, *attributes: str, **neutral: object) -> None:
        """For an operator that keeps gaining options. Some attributes are understood only if `neutral`."""
        for name in sorted(self._attributes.keys() - attributes):
            if self.param(name) != neutral.get(name):
                raise UnsupportedError(f"with the attribute {name!r}")
        if extra := [position for position in range(inputs, len(self.inputs)) if self.inputs[position]]:
            raise UnsupportedError(f"with input {extra[0]}")

    def axis(self, rank: int, name: str = "axis", default: int | None = None) -> int:
        axis = self.param(name, default)
        return self.normalized(axis[0] if isinstance(axis, list) else axis, rank)

    def axes(self, rank: int, name: str = "axes") -> tuple[int, ...] | None:
        """In the order given, or None if left out."""
        if (value := self._input(name)) is not None and value.type.size == 0:
            return ()
        if (given := self.param(name)) is None:
            return None
        return tuple(self.normalized(axis, rank) for axis in (given if isinstance(given, list) else [given]))

    def _input(self, name: str) -> Value | None:
        if self._signature and name in self._signature.inputs:
            return self.optional(self._signature.inputs[name])
        return None

    def _attribute(self, name: str, default: Any) -> Any:
        spelling, standard = (
            self._signature.attributes.get(name, (name, None)) if self._signature else (name, None)
        )
        if spelling not in self._attributes:
            return default if standard is None else standard
        value = attribute_value(self._attributes[spelling])
        if isinstance(value, onnx.SparseTensorProto):
            return self.source.file.tensors.sparse(value)
        return self.source.file.tensors(value) if isinstance(value, onnx.TensorProto) else value

    def _check_signature(self) -> None:
        if not (expected := self._signature):
            return
        require = self.require.that
        require(len(self.inputs) <= expected.max_inputs, f"at most {expected.max_inputs} inputs")
        for position in expected.required_inputs:
            require(self.optional(position), f"input {position}")
        require(0 < self.output_count <= expected.max_outputs, f"1 to {expected.max_outputs} outputs")
        for name in expected.required_attributes:
            require(name in self._attributes, f"the attribute {name!r}")
        for name, attribute in self._attributes.items():
            require(not attribute.ref_attr_name, f"a value for {name!r}")
            require(
                attribute.type == expected.attribute_types.get(name, attribute.type),
                f"another type of {name!r}",
            )
        for position, value in enumerate(self.inputs):
            if value and value.type != UNKNOWN and not expected.accepts(position, value.dtype):
                raise UnsupportedError(f"opset {self.opset} does not define it for {value.dtype}")


type Results = Value | Sequence[Value]
type Reader = Callable[[Call], Results]

READERS: dict[tuple[str, str], Reader] = {}


def reads[AnyReader: Reader](*op_types: str, domain: str = "") -> Callable[[AnyReader], AnyReader]:
    def register(reader: AnyReader) -> AnyReader:
        READERS.update({(domain, op_type): reader for op_type in op_types})
        return reader

    return register
