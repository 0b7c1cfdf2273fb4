"""What an engine is made from."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fusewright.errors import InputError
from fusewright.runtime.declarations import Declarations
from fusewright.runtime.executable import Executable
from fusewright.runtime.interface import TensorSpec
from fusewright.runtime.program import Program
from fusewright.runtime.runnable import Runnable


class Variant(NamedTuple):
    """What a program is compiled for, besides the model."""

    #: The values of the decisive inputs, and of the optional ones that are given.
    given: Mapping[str, Any]
    #: The outputs that a stream carries, each with its input.
    carry: tuple[tuple[str, str], ...] = ()
    #: Whether to do without the kernels that are right only for finite numbers.
    exact_places: bool = False
    #: Equal for variants that share a program, in any process.
    key: Hashable = ()


@dataclass(frozen=True)
class Outline(ABC):
    """A model's interface, and how to get a program for it on some device.

    Most models have one program. One whose inputs decide its structure has a program for each
    structure, which is compiled on first use.
    """

    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    #: The inputs that have a stored value, and so may be left out.
    optional: frozenset[str]
    #: What about each input decides the structure: "ndim", "shape" or "value".
    decisive: Mapping[str, str]
    declarations: Declarations

    @abstractmethod
    def load(self, variant: Variant, threads: int, seeded: np.random.Generator | None) -> Runnable:
        """Compiles the variant, or finds it in a cache."""

    def variant(
        self, inputs: Mapping[str, Any], carry: tuple[tuple[str, str], ...] = (), exact_places: bool = False
    ) -> Variant:
        """The one that these inputs need."""
        given = {name: inputs[name] for name in sorted({*self.optional, *self.decisive} & inputs.keys())}
        traits = [(name, _trait(value, self.decisive.get(name))) for name, value in given.items()]
        return Variant(given, carry, exact_places, (carry, exact_places, *traits))


@dataclass(frozen=True)
class Blueprint(Outline):
    """For the CPU, whose programs are data that can be cached."""

    build: Callable[[Variant], Program]
    #: The bytes that one call may allocate.
    memory_limit: int | None = None

    def load(self, variant: Variant, threads: int, seeded: np.random.Generator | None) -> Executable:
        return Executable(self.build(variant), threads, seeded, self.memory_limit)


def _trait(value: Any, decisive: str | None) -> Hashable:
    if decisive is None:
        return None
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InputError(f"an input is not an array: {error}") from None
    return (
        array.dtype,
        array.ndim,
        decisive != "ndim" and array.shape,
        decisive == "value" and repr(array.tolist()),
    )
