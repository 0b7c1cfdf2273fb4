"""What reading one node takes in any format: requirements, and parameters that arrive as tensors."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from fusewright.errors import UnsupportedError
from fusewright.ir import Array, Dim, Node, Require, Shape, Symbol, Value, dims
from fusewright.ir.graph import producers, upstream
from fusewright.ir.requirements import Unmet
from fusewright.ir.types import is_integer
from fusewright.ops.folding import fold_expression
from fusewright.ops.movement import Concat, reshape
from fusewright.ops.nesting import Fragment
from fusewright.ops.sizes import ReadSizes, contents
from fusewright.ops.stored import precomputed

#: Each element of a parameter such as a shape becomes a Python object.
MAX_SIZES = 1 << 16


class Undecided(UnsupportedError):
    """A parameter that decides the structure of the graph is known only at run time."""

    def __init__(self, parameter: str, value: Value, *, shape_only: bool = False) -> None:
        super().__init__(f"its {parameter} must be known before the model runs")
        #: The values whose contents would decide it: none, if the shapes of the inputs would.
        self.causes = [] if shape_only else [value]

    def causes_among(self, values: Sequence[Value]) -> tuple[int, ...]:
        """The positions of those `values` that the causes are computed from."""
        between = upstream(producers(self.causes), skip=set(producers(values)).__contains__)
        reached = {*self.causes, *(value for node in between for value in node.inputs)}
        return tuple(position for position, value in enumerate(values) if value in reached)


@contextmanager
def standing_for(inner: Sequence[Value], outer: Sequence[Value]) -> Iterator[None]:
    """Traces what is undecided in a nested graph back to the outer values that it reads."""
    try:
        yield
    except Undecided as undecided:
        undecided.causes = [outer[position] for position in undecided.causes_among(inner)]
        raise


class Reading:
    """Collects what one node of a file relies on besides its operands."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.require = Require()
        #: The nodes that define sizes, such as those that turn run-time parameters into dimensions.
        self.definers: list[Node] = []

    def known(self, value: Value, name: str) -> Array:
        """The contents of the parameter `name`, which must not depend on the inputs."""
        _check_count(value, name)
        if (array := fold_expression(value).array) is None:
            raise Undecided(name, value)
        return array

    def as_sizes(self, value: Value, name: str = "size", *, signed: bool = True) -> list[Dim]:
        """The elements of a small integer tensor as dimensions. Those that only data can tell are new."""
        self.require.that(is_integer(value.dtype), f"integers as its {name}")
        known = known_elements(value, name)
        if None not in known:
            return [size for size in known if size is not None]
        label = f"{self.name}.{len(self.definers)}"
        symbols = tuple(Symbol(f"{label}.{number}", signed=signed) for number in range(len(known)))
        self.definers.append(Node(ReadSizes(symbols), [value]))
        return [dims.of_atom(symbol) if size is None else size for symbol, size in zip(symbols, known)]

    def count(self, value: Value) -> Dim:
        """The dimension that is the one element of `value`, which is never negative."""
        return self.as_sizes(value, signed=False)[0]

    def shaped(self, value: Value, shape: Shape) -> Value:
        """`value`, which must have this shape, with that spelling of it."""
        self.require.that(value.rank == len(shape), f"an operand of shape {list(shape)}, not {value.type}")
        for size, wanted in zip(value.shape, shape):
            self.require.equal(size, wanted)
        return reshape(value, shape)

    def normalized(self, axis: int, rank: int) -> int:
        self.require.that(-rank <= axis < rank, f"an axis within rank {rank}, not {axis}")
        return axis % rank

    def adopt(self, fragment: Fragment) -> Sequence[Value]:
        """Makes `fragment` a part of what this node means, and returns its outputs."""
        self.require.unproved += fragment.requirements
        self.definers += fragment.definers
        return fragment.outputs


def known_elements(value: Value, name: str) -> list[Dim | None]:
    """The elements of a small integer tensor, with None for those that only a run can tell."""
    _check_count(value, name)
    if (known := contents(fold_expression(value))) is not None:
        return list(known.ravel().tolist())
    if isinstance(value.op, Concat) and value.rank == 1:
        return [size for part in value.operands for size in known_elements(part, name)]
    if not isinstance(count := value.type.size, int):
        raise Undecided(f"{name}'s length", value, shape_only=True)
    return [None] * count


def _check_count(value: Value, name: str) -> None:
    if isinstance(value.type.size, int) and value.type.size > MAX_SIZES:
        raise Unmet(f"has {value.type.size:,} numbers as its {name}, and the limit is {MAX_SIZES:,}")


def ahead_of_time(value: Value, *sources: Value) -> Value:
    """`value` as a constant, however large, if the `sources` that it is computed from are stored."""
    return value if any(source.array is None for source in sources) else precomputed(value)
