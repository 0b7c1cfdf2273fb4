"""Operators, the nodes that apply them, and the values that flow between nodes.

Calling an operator on values makes a node and infers its types, but changes nothing: a node joins a
graph only when one of the graph's values comes to depend on it.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

import numpy as np
import numpy.typing as npt

from fusewright.ir.dims import Dim, Expr, Shape, Symbol, symbols_of
from fusewright.ir.limits import check_shape
from fusewright.ir.requirements import Require, Requirement
from fusewright.ir.types import Array, DType, TensorType

if TYPE_CHECKING:
    from fusewright.ir.graph import Graph

type Permutation = tuple[int, ...]
type Operand = Value | float | Dim


@dataclass(frozen=True)
class Op:
    """An operator with its attributes: an immutable description of what a node computes.

    A *primitive* defines `infer` and `evaluate`; a *composite* defines `decompose` instead.
    """

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def pure(self) -> bool:
        """Whether equal operands give equal results that `evaluate` can compute."""
        return True

    @property
    def nested(self) -> tuple[Graph, ...]:
        return ()

    @property
    def defines(self) -> tuple[Symbol, ...]:
        """The sizes that are known only once this operator has run."""
        return ()

    def defined_sizes(self, types: Sequence[TensorType], results: Sequence[Array]) -> dict[Symbol, int]:
        """What the symbols in `defines` turned out to be."""
        return sizes_in(zip(types, results))

    @cached_property
    def mentions(self) -> list[Symbol]:
        """The symbols among the attributes."""
        found: set[Symbol] = set()

        def collect(dim: Dim) -> Dim:
            found.update(symbols_of(dim))
            return dim

        self.map_dims(collect)
        return sorted(found, key=hash)

    def infer(self, require: Require, /, *inputs: Any, **_: Any) -> TensorType | Sequence[TensorType]:
        """The type rule."""
        raise NotImplementedError

    def evaluate(self, /, *inputs: Any, **_: Any) -> Array | Sequence[Array]:
        """The meaning in NumPy. Every dimension among the attributes is a number by now."""
        raise NotImplementedError

    def permuted(self, order: Permutation) -> Op | None:
        """The operator that maps operands transposed by `order` to results transposed by `order`."""
        return None

    def map_dims(self, change: Callable[[Dim], Dim]) -> Self:
        """This operator with every symbolic dimension among its attributes changed."""
        return map_dims(self, change)

    def __call__(self, *inputs: Value) -> Value:
        (result,) = Node(self, inputs).outputs
        return result

    def outputs(self, *inputs: Value) -> tuple[Value, ...]:
        """Like a call, for an operator with any number of results."""
        return Node(self, inputs).outputs


class Node:
    """One application of an operator. Only its graph may change `inputs`."""

    __slots__ = ("attached", "inputs", "name", "op", "origins", "outputs", "requirements")

    def __init__(self, op: Op, inputs: Sequence[Value], name: str = "") -> None:
        require = Require()
        types = op.infer(require, *(value.type for value in inputs))
        self.op, self.name = op, name
        self.inputs: list[Value] = list(inputs)
        self.outputs = tuple(Value(t, producer=self) for t in as_sequence(types))
        for value in self.outputs:
            check_shape(value.shape)
        self.requirements = tuple(require.unproved)
        #: For those of its requirements that it only carries for other nodes, the labels of these.
        self.origins: Mapping[Requirement, str] = {}
        self.attached = False

    @property
    def output(self) -> Value:
        (only,) = self.outputs
        return only

    @property
    def label(self) -> str:
        """How messages refer to this node."""
        return f"node {self.name!r} ({self.op.name})" if self.name else f"a {self.op.name} node"

    def __repr__(self) -> str:
        return f"<{self.label}>"


def _infix(sign: str, *, reflected: bool = False) -> Callable[[Value, Operand], Value]:
    def apply(value: Value, other: Operand) -> Value:
        return Value.INFIX[sign](*((other, value) if reflected else (value, other)))

    return apply


class Value:
    """A tensor that is defined once: an input, a constant, or the result of a node."""

    __slots__ = ("array", "name", "producer", "type", "uses")

    #: The operators behind Python's arithmetic signs, filled in where they are defined.
    INFIX: ClassVar[dict[str, Callable[..., Value]]] = {}

    def __init__(
        self, type: TensorType, name: str = "", *, producer: Node | None = None, array: Array | None = None
    ) -> None:
        self.type, self.name, self.producer, self.array = type, name, producer, array
        #: `(node, input position)` of every reader in the graph; a dict keeps them in order.
        self.uses: dict[tuple[Node, int], None] = {}

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return self.type.rank

    @property
    def op(self) -> Op | None:
        return self.producer.op if self.producer else None

    @property
    def operands(self) -> Sequence[Value]:
        return self.producer.inputs if self.producer else ()

    @property
    def readers(self) -> list[Node]:
        return list(dict.fromkeys(node for node, _ in self.uses))

    @property
    def data(self) -> Array:
        """The array of a value that is known to be a constant."""
        assert self.array is not None
        return self.array

    @property
    def scalar(self) -> Any:
        """The number in a constant of one element, else None."""
        return self.array.item() if self.array is not None and self.array.size == 1 else None

    __add__, __radd__ = _infix("+"), _infix("+", reflected=True)
    __sub__, __rsub__ = _infix("-"), _infix("-", reflected=True)
    __mul__, __rmul__ = _infix("*"), _infix("*", reflected=True)
    __truediv__, __rtruediv__ = _infix("/"), _infix("/", reflected=True)
    __lt__, __gt__ = _infix("<"), _infix("<", reflected=True)
    __le__, __ge__ = _infix("<="), _infix("<=", reflected=True)
    __and__, __or__, __xor__ = _infix("&"), _infix("|"), _infix("^")

    def __neg__(self) -> Value:
        return self.INFIX["neg"](self)

    def __invert__(self) -> Value:
        return self.INFIX["~"](self)

    def __repr__(self) -> str:
        return f"<{self.name or 'value'}: {self.type}>"


def constant(data: npt.ArrayLike, dtype: npt.DTypeLike | None = None, name: str = "") -> Value:
    """A constant that shares the memory of `data`, through a view that cannot write to it."""
    array = np.asarray(data, dtype).view()
    array.flags.writeable = False
    return Value(TensorType(array.dtype, array.shape), name, array=array)


def sizes_in(tensors: Iterable[tuple[TensorType, Array]]) -> dict[Symbol, int]:
    """What each dimension that is a plain symbol stands for."""
    return {
        dim.atom: size
        for type, array in tensors
        for dim, size in zip(type.shape, np.shape(array))
        if isinstance(dim, Expr) and isinstance(dim.atom, Symbol)
    }


def as_sequence[T](results: T | Sequence[T]) -> Sequence[T]:
    return results if isinstance(results, tuple | list) else (results,)


def map_dims[T](data: T, change: Callable[[Dim], Dim]) -> T:
    """Applies `change` to every symbolic dimension within nested tuples and dataclasses."""
    changed: Any = data
    if isinstance(data, Expr):
        changed = change(data)
    elif isinstance(data, tuple):
        items = tuple(map_dims(item, change) for item in data)
        changed = data if all(new is old for new, old in zip(items, data)) else items
    elif dataclasses.is_dataclass(data) and not isinstance(data, type):
        old = {field.name: getattr(data, field.name) for field in dataclasses.fields(data)}
        new = {name: map_dims(value, change) for name, value in old.items()}
        changed = data if all(new[name] is old[name] for name in old) else dataclasses.replace(data, **new)
    return cast(T, changed)
