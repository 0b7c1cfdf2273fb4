"""A graph, with all that its file said besides."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from fusewright.errors import InputError, ModelError
from fusewright.formats.naming import Original
from fusewright.formats.onnx.dialect import Dialect
from fusewright.formats.onnx.files import dtype_of
from fusewright.formats.onnx.versions import NEWEST_OPSET, opsets_of
from fusewright.ir import Array, DType, Expr, Graph, Symbol, TensorType, Value
from fusewright.ir.dims import Substitution
from fusewright.ir.types import UNKNOWN
from fusewright.runtime.interface import TensorSpec

if TYPE_CHECKING:
    import onnx


@dataclass(frozen=True)
class Network:
    graph: Graph
    #: The model without nodes and weights: versions, metadata and the declared interface.
    header: onnx.ModelProto
    #: Stored values of inputs that the caller may leave out.
    defaults: Mapping[str, Array]
    #: Reads the file again, with the types of some inputs given and the values of others.
    #: Present only where that would tell more.
    reread: Callable[[Mapping[str, TensorType], Mapping[str, Array]], Network] | None = None
    #: The operators that it may be written with.
    dialect: Dialect = field(default_factory=Dialect)
    #: What it was read from, if that is not ONNX.
    original: Original | None = None

    @property
    def opset(self) -> int:
        return opsets_of(self.header.opset_import).get("", NEWEST_OPSET)

    @property
    def inputs(self) -> tuple[TensorSpec, ...]:
        """The inputs that a caller must supply."""
        return tuple(
            spec(value.name, value) for value in self.graph.inputs if value.name not in self.defaults
        )

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        return tuple(map(spec, self.graph.output_names, self.graph.outputs))

    @property
    def element_types(self) -> Mapping[str, DType]:
        """That of each input which is a tensor, even if its rank is unknown."""
        declared = {info.name: info.type.tensor_type.elem_type for info in self.header.graph.input}
        return {name: dtype_of(element_type) for name, element_type in declared.items() if element_type}

    def pinned(self, shapes: Mapping[str, Sequence[int]]) -> Network:
        """An independent copy in which the named inputs have these shapes."""
        sizes = bound_sizes(self.graph, shapes)
        try:
            return replace(self, graph=self.graph.copy(Substitution(sizes)))
        except ModelError as error:
            raise InputError(f"the model cannot take the shapes {dict(shapes)}: {error}") from None


def bound_sizes(graph: Graph, shapes: Mapping[str, Sequence[int]]) -> dict[Symbol, int]:
    """What the symbols stand for if the named inputs have these shapes."""
    inputs = {value.name: value for value in graph.inputs}
    sizes: dict[Symbol, int] = {}
    for name, shape in shapes.items():
        if name not in inputs:
            raise InputError(
                f"cannot pin the shape of {name!r}: the inputs are {', '.join(map(repr, inputs))}"
            )
        if inputs[name].type != UNKNOWN and not _binds(inputs[name], shape, sizes):
            raise InputError(
                f"cannot pin input {name!r} to {list(shape)}: it is {inputs[name].type}. "
                + _remedy(inputs[name], shape)
            )
    return sizes


def _remedy(value: Value, shape: Sequence[int]) -> str:
    if len(shape) != value.rank or min(shape) < 0:
        return "Give a size of 0 or more for each of its axes"
    if any(isinstance(dim, int) and dim != size for dim, size in zip(value.shape, shape)):
        return "A fixed size cannot be changed; export the model again with that size, or with a dynamic one"
    return "Give equal sizes to dimensions that share a label, in all inputs"


def _binds(value: Value, shape: Sequence[int], sizes: dict[Symbol, int]) -> bool:
    for dim, size in zip(value.shape, shape):
        if isinstance(dim, Expr) and isinstance(dim.atom, Symbol):
            sizes.setdefault(dim.atom, int(size))
    return min(shape, default=0) >= 0 and tuple(shape) == tuple(map(Substitution(sizes), value.shape))


def spec(name: str, value: Value) -> TensorSpec:
    return TensorSpec(
        name, value.dtype, tuple(dim if isinstance(dim, int) else str(dim) for dim in value.shape)
    )
