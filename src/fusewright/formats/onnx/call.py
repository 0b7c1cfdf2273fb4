"""One ONNX node, as the function that reads its operator sees it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import onnx

from fusewright.errors import UnsupportedError
from fusewright.formats.onnx.files import TensorReader
from fusewright.formats.onnx.versions import attribute_value, signature, standard_domain
from fusewright.ir import Dim, DType, Require, Symbol, Value, constant, dims
from fusewright.ir.requirements import Unmet
from fusewright.ir.types import is_integer
from fusewright.ops.folding import fold_expression
from fusewright.ops.sizes import ReadSizes, contents


@dataclass(frozen=True, eq=False)
class Source:
    """A node of a file, without its operands."""

    node: onnx.NodeProto
    opsets: Mapping[str, int]
    tensors: TensorReader
    #: The names in outer graphs that the node's nested graphs read. They follow its other operands.
    captures: tuple[str, ...] = ()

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


class Undecided(UnsupportedError):
    """A parameter that decides the structure of the graph is known only at run time."""

    def __init__(self, parameter: str, value: Value, *, shape_only: bool = False) -> None:
        super().__init__(f"its {parameter} must be known before the model runs")
        #: The operand whose contents would decide it, or None if the shapes of the inputs would.
        self.value = None if shape_only else value


class Call:
    """Parameters are asked for by name, whether this opset makes them attributes or inputs."""

    def __init__(self, source: Source, operands: Sequence[Value]) -> None:
        self.source, self.opset, self.op_type = source, source.opset, source.node.op_type
        self.inputs: list[Any] = source.slots(operands)
        self.output_count = len(source.node.output)
        self.require = Require()
        #: The results of the nodes that turn run-time parameters into dimensions.
        self.sizes_read: list[Value] = []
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
        if (known := fold_expression(value).array) is None:
            raise Undecided(name, value)
        return known.tolist()

    def tensor(self, name: str, dtype: DType, default: float) -> Value:
        """A parameter that is data."""
        return self._input(name) or constant(self._attribute(name, default), dtype)

    def sizes(self, name: str, default: Any = None) -> Any:
        """An integer parameter as a list of dimensions, which may be known only at run time."""
        if (value := self._input(name)) is None:
            given = self._attribute(name, default)
            return [given] if isinstance(given, int) else given
        return self.as_sizes(value, name)

    def as_sizes(self, value: Value, name: str = "size") -> list[Dim]:
        self.require.that(is_integer(value.dtype), f"integers as its {name}")
        if (known := contents(fold_expression(value))) is not None:
            return known.ravel().tolist()  # type: ignore[no-any-return]
        if not isinstance(count := value.type.size, int):
            raise Undecided(name, value)
        label = self.source.node.output[0]
        symbols = tuple(Symbol(f"{label}.{len(self.sizes_read)}.{n}", signed=True) for n in range(count))
        self.sizes_read.append(ReadSizes(symbols)(value))
        return [dims.of_atom(symbol) for symbol in symbols]

    def axis(self, rank: int, name: str = "axis", default: int | None = None) -> int:
        axis = self.param(name, default)
        return self._normalized(axis[0] if isinstance(axis, list) else axis, rank)

    def axes(self, rank: int, name: str = "axes") -> tuple[int, ...] | None:
        """In the order given, or None if left out."""
        if (value := self._input(name)) is not None and value.type.size == 0:
            return ()
        if (given := self.param(name)) is None:
            return None
        return tuple(self._normalized(axis, rank) for axis in (given if isinstance(given, list) else [given]))

    def _normalized(self, axis: int, rank: int) -> int:
        self.require.that(-rank <= axis < rank, f"an axis within rank {rank}, not {axis}")
        return axis % rank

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
            return self.source.tensors.sparse(value)
        return self.source.tensors(value) if isinstance(value, onnx.TensorProto) else value

    def _check_signature(self) -> None:
        if not (expected := self._signature):
            return
        require = self.require.that
        require(len(self.inputs) <= expected.max_inputs, f"at most {expected.max_inputs} inputs")
        require(len(self.inputs) >= expected.required_inputs, f"at least {expected.required_inputs} inputs")
        for name in expected.required_attributes:
            require(name in self._attributes, f"the attribute {name!r}")
        for name, attribute in self._attributes.items():
            require(
                attribute.type == expected.attribute_types.get(name, attribute.type),
                f"another type of {name!r}",
            )


Results: TypeAlias = Value | Sequence[Value]
Reader: TypeAlias = Callable[[Call], Results]

READERS: dict[tuple[str, str], Reader] = {}


def reads(*op_types: str, domain: str = "") -> Callable[[Reader], Reader]:
    def register(reader: Reader) -> Reader:
        READERS.update({(domain, op_type): reader for op_type in op_types})
        return reader

    return register
