"""One operation, as the function that reads its operator sees it in either generation."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fusewright.errors import UnsupportedError
from fusewright.formats.building import Step
from fusewright.formats.paddle.lists import Item, TensorList
from fusewright.formats.paddle.program import Operation, Slot, element_type
from fusewright.formats.paddle.rows import Rows
from fusewright.ir import Dim, DType, Value, constant
from fusewright.ir.requirements import Unmet
from fusewright.ir.types import I64, is_float
from fusewright.ops.elementwise import cast
from fusewright.ops.movement import reshape

#: One for each variable of the operator's results. None leaves a variable without a value.
type Results = Item | Sequence[Item]
type Reader = Callable[[Call], Results]

_REQUIRED: Any = object()
#: By these attributes, Paddle's passes for oneDNN and GPUs add steps to an ordinary operator.
_FUSED_STEPS = re.compile(
    r"fuse_(activation|b?relu|relu_before_depthwise_conv|residual_connection|with_relu)"
    r"|fused_(reshape|transpose|squeeze2|unsqueeze2)_\w+|fused_output_scale"
)


@dataclass(frozen=True)
class Operator:
    """Its operands and results are in the order of 3.x, and each has the names that 2.x knows it by."""

    read: Reader
    operands: Sequence[str]
    results: Sequence[str]
    #: Whether it treats each row on its own, unless it is given the axis 0. Then it can take sequences.
    is_rowwise: bool
    #: The operand whose sequences it looks up, if any. It then declares those of its results itself.
    sequences: str

    def sequences_read_by(self, operation: Operation) -> Sequence[str]:
        return _first(operation.inputs, self.spellings(self.sequences))

    def written_by(self, operation: Operation) -> list[str]:
        """A result that is not listed, such as a statistic for training, is never computed."""
        slots = [_first(operation.outputs, (at, *word.split("|"))) for at, word in enumerate(self.results)]
        # A result that a file leaves out keeps its place.
        return [name for names in slots for name in names or [""]]

    def spellings(self, name: str) -> list[Slot]:
        for position, word in enumerate(self.operands):
            if name in word.split("|"):
                return [position, *word.split("|")]
        return [*name.split("|")]


OPERATORS: dict[str, Operator] = {}


def reads[AnyReader: Reader](
    kinds: str, operands: str = "X", results: str = "Out", *, rows: bool = False, sequences: str = ""
) -> Callable[[AnyReader], AnyReader]:
    """Registers the reader of some operators. Spaces separate the items of each list.

    An operand is spelled with all its names in 2.x, inputs and then attributes, by falling precedence:
    "ShapeTensor|Shape|shape". A call knows it by any of them.
    """

    def register(reader: AnyReader) -> AnyReader:
        operator = Operator(reader, operands.split(), results.split(), rows, sequences)
        OPERATORS.update(dict.fromkeys(kinds.split(), operator))
        return reader

    return register


class Call:
    """Parameters are asked for by name, whether they are operands or attributes here. "a|b" tries both."""

    def __init__(
        self,
        step: Step,
        operation: Operation,
        generation: int,
        variables: Mapping[str, Item],
        rows: dict[Value, Rows],
    ) -> None:
        self.step, self.require = step, step.require
        self.kind, self.generation = operation.kind, generation
        #: The sequences that the rows of some values form.
        self.rows = rows
        self._operation, self._operator, self._variables = operation, OPERATORS[operation.kind], variables

    @property
    def x(self) -> Value:
        """The first operand."""
        return self[self._operator.operands[0].split("|")[0]]

    @property
    def result_names(self) -> list[str]:
        return self._operator.written_by(self._operation)

    def __getitem__(self, name: str) -> Value:
        if (value := self.optional(name)) is None:
            raise Unmet(f"needs the input {name}")
        return value

    def optional(self, name: str) -> Value | None:
        return next(iter(self.several(name)), None)

    def several(self, name: str) -> list[Value]:
        return list(self._tensors(name))

    def items(self, name: str) -> list[Item]:
        """Like `several`, with lists, and with None for a variable that has no value."""
        return list(map(self._variables.get, _first(self._operation.inputs, self._operator.spellings(name))))

    def tensor_list(self, name: str) -> TensorList:
        """2.x makes a list by writing to a variable that has no value yet."""
        (item,) = self.items(name)
        return item if isinstance(item, TensorList) else TensorList()

    def param(self, name: str, default: Any = _REQUIRED) -> Any:
        """A parameter that must be known now, as a Python number, string or list."""
        if values := self.several(name):
            return [number for value in values for number in self.step.known(value, name).ravel().tolist()]
        for spelling in self._operator.spellings(name):
            if isinstance(spelling, str) and spelling in self._operation.attributes:
                return self._operation.attributes[spelling]
        if default is _REQUIRED:
            raise Unmet(f"needs the attribute {name!r}")
        return default

    def integers(self, name: str, default: Any = _REQUIRED) -> list[int]:
        return [int(number) for number in np.ravel(self.param(name, default))]

    def sizes(self, name: str, default: Any = _REQUIRED) -> list[Dim]:
        """Integers that may be known only at run time."""
        if not (values := self.several(name)):
            return [*self.integers(name, default)]
        whole = (cast(value, I64) if is_float(value.dtype) else value for value in values)
        return [size for value in whole for size in self.step.as_sizes(value, name)]

    def scalar(self, name: str, dtype: DType, default: Any = _REQUIRED) -> Value:
        """A number that may be data."""
        value = self.optional(name) or constant(self.param(name, default))
        if value.array is not None:
            return constant(cast_array(value.array, dtype).reshape(()))
        return cast(reshape(value, ()), dtype)

    def listed_numbers(self) -> Any:
        """The elements of a literal tensor. Older files have an attribute for each type."""
        types = ("", "fp32_", "fp64_", "int32_", "int64_", "bool_")
        return next(filter(None, (self.param(f"{prefix}values", None) for prefix in types)), [])

    def axis(self, rank: int, name: str = "axis", default: Any = _REQUIRED) -> int:
        return self.axes(rank, name, default)[0]

    def axes(self, rank: int, name: str = "axis", default: Any = _REQUIRED) -> list[int]:
        axes = [self.step.normalized(axis, max(rank, 1)) for axis in self.integers(name, default)]
        if 0 in axes and self._reads_rows:
            raise UnsupportedError("across the rows of sequences")
        return axes

    def dtype(self, default: DType | None = None, name: str = "dtype") -> DType:
        spelling = self.param(name, -1)
        is_unset = spelling == -1 or str(spelling).startswith("Undefined")
        return default if is_unset and default else element_type(spelling)

    @property
    def channels_last(self) -> bool:
        return str(self.param("data_format|data_layout", "NCHW")).endswith("C")

    @property
    def channel_axis(self) -> int:
        return self.x.rank - 1 if self.channels_last else min(1, self.x.rank - 1)

    @property
    def sequences(self) -> Rows:
        """Those of the operand that the operator is registered to take them from."""
        return self.sequences_of(self[self._operator.sequences])

    def sequences_of(self, x: Value) -> Rows:
        if x not in self.rows:
            raise UnsupportedError("on rows that do not come from a sequence input")
        return self.rows[x]

    def as_rows(self, padded: Value) -> Value:
        """A result of `[sequences, steps, …]`, as rows that form the same sequences."""
        packed = self.sequences.packed(padded)
        self.rows[packed] = self.sequences
        return packed

    def wants(self, position: int) -> bool:
        """Whether anything reads this result."""
        return self.result_names[position] not in self._operation.unread

    def refuse_training(self) -> None:
        if not self.param("is_test", True):
            raise UnsupportedError("in training mode; call eval() before exporting")

    def refuse_fused_steps(self) -> None:
        for name, value in self._operation.attributes.items():
            if _FUSED_STEPS.fullmatch(name) and (value != 1 if name.endswith("scale") else value):
                raise UnsupportedError(f"with {name}; use the model from before Paddle optimized it")

    @property
    def _reads_rows(self) -> bool:
        names = (name for names in self._operation.inputs.values() for name in names)
        return any(self._variables.get(name) in self.rows for name in names)

    def _tensors(self, name: str) -> Iterator[Value]:
        for item in self.items(name):
            if isinstance(item, TensorList):
                raise UnsupportedError("on a list of tensors")
            if item is None:
                raise Unmet(f"has an input {name} that nothing has computed")
            yield item


def cast_array(data: Any, dtype: DType) -> Any:
    """Files spell "no bound" with numbers that the type cannot hold."""
    array = np.asarray(data)
    if dtype.kind in "iu" and array.dtype.kind == "f":
        limits = np.iinfo(dtype)
        whole = [int(min(max(number, limits.min), limits.max)) for number in array.ravel().tolist()]
        return np.array(whole, dtype).reshape(array.shape)
    with np.errstate(over="ignore"):
        return array.astype(dtype)


def _first(slots: Mapping[Slot, Sequence[str]], spellings: Sequence[Slot]) -> Sequence[str]:
    return next(filter(None, map(slots.get, spellings)), ())
