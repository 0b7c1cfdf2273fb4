"""What a model or an engine tells its user about itself."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class TensorSpec:
    """An input or output. A dynamic dimension is a string, and equal strings are equal sizes."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...]

    @property
    def is_tensor(self) -> bool:
        """False for a sequence, a map or an optional value, and for a tensor of unknown rank."""
        return self.dtype.itemsize > 0

    def __str__(self) -> str:
        described = f"{self.dtype}[{', '.join(map(str, self.shape))}]" if self.is_tensor else "any"
        return f"{self.name}: {described}"


@dataclass(frozen=True)
class Step:
    """One kernel launch of a compiled model. Steps with an equal `kernel` share machine code."""

    name: str
    kind: str
    operators: tuple[str, ...]
    detail: str
    kernel: str
    #: For a convolution or a matrix product: its name, and the type that it multiplies.
    layer: str = ""
    precision: str = ""
    #: How many times fewer multiplications the kernel does than a direct one.
    saving: float = 1.0
    #: On the CPU: the numbers of the earlier steps that it reads, and the model's inputs and outputs there.
    sources: tuple[int, ...] = ()
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    #: Why its result is stored, and not computed within the step that reads it.
    unfused: str = ""


@dataclass(frozen=True)
class StepProfile:
    """The median time of a step, with the arithmetic and the memory traffic that it stands for."""

    step: Step
    seconds: float
    flops: int
    bytes: int


@dataclass(frozen=True)
class CacheReport:
    """Whether a program was found in the cache on disk, and whether it is there now."""

    is_hit: bool = False
    is_stored: bool = False
    #: Why it had to be compiled.
    reason: str = ""
