"""The form that both generations of files are parsed into.

Variables go by name and may be assigned again, even from within a nested block.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fusewright.errors import UnsupportedError
from fusewright.ir import DType
from fusewright.ir.types import BF16

#: A position in 3.x, and a name in 2.x.
type Slot = int | str

_NAMES = {0: "bool", 1: "int16", 2: "int32", 3: "int64", 4: "float16", 5: "float32", 6: "float64"}
_NAMES |= {20: "uint8", 21: "int8", 22: BF16.name}


@dataclass(frozen=True)
class Variable:
    name: str
    dtype: DType
    #: A negative size is dynamic.
    shape: tuple[int, ...]
    #: How many levels of sequences its rows are declared to form.
    levels: int = 0


@dataclass(frozen=True)
class Operation:
    kind: str
    inputs: Mapping[Slot, Sequence[str]]
    outputs: Mapping[Slot, Sequence[str]]
    attributes: Mapping[str, Any]
    blocks: Sequence[Block] = ()
    # The rest is filled in by `flow.pruned`.
    #: The results that nothing reads.
    unread: Collection[str] = ()
    #: The variables around it that its blocks assign to some effect.
    assigns: Sequence[str] = ()
    #: The variables around it whose earlier values its blocks may read, or leave in place.
    captures: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class Block:
    operations: Sequence[Operation]
    arguments: Sequence[str] = ()
    results: Sequence[str] = ()

    def all_operations(self) -> Iterator[Operation]:
        for operation in self.operations:
            yield operation
            for block in operation.blocks:
                yield from block.all_operations()


@dataclass(frozen=True)
class Program:
    #: 2 or 3. A few operators changed their meaning in between.
    generation: int
    inputs: Sequence[Variable]
    weights: Sequence[Variable]
    #: Its results are the model's outputs.
    body: Block
    output_names: Sequence[str]
    #: The variables that are declared as vectors of one element. Before 2.5, operators gave no scalars.
    former_scalars: Collection[str] = ()


def element_type(spelling: int | str) -> DType:
    """From the number that 2.x and weights files use, or the name that 3.x does."""
    name = _NAMES.get(spelling) if isinstance(spelling, int) else spelling
    if name not in _NAMES.values():
        raise UnsupportedError(f"it has a tensor of the element type {spelling!r}")
    return np.dtype(name)
