"""What a side-by-side timing found, as plain data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Ratio:
    """The median and the quartiles of paired ratios."""

    median: float
    low: float
    high: float

    @classmethod
    def of_pairs(cls, numerators: Sequence[float], denominators: Sequence[float]) -> Self:
        """Dividing pair by pair cancels any change in the machine's speed that outlasts a pair."""
        return cls(*np.quantile(np.divide(numerators, denominators), [0.5, 0.25, 0.75]).tolist())

    def __str__(self) -> str:
        return f"{self.median:.2f}× ({self.low:.2f}–{self.high:.2f})"


@dataclass(frozen=True)
class Measurement:
    """One engine on one model."""

    seconds: float  # median latency
    relative_time: Ratio  # this engine's latency over the first engine's
    error: float | None  # None if there is a note to say why
    cold_seconds: float  # from starting the process to its first result, with an empty cache
    warm_seconds: float  # the same for the next process
    peak_bytes: int  # of that second process


@dataclass(frozen=True)
class Comparison:
    """Every engine on one model."""

    threads: int | None
    input_shapes: dict[str, tuple[int, ...]]
    engines: dict[str, Measurement]
    notes: dict[str, str]  # by engine: why it has no measurement, no error figure or no warm start
    oracle: str | None  # what the errors are measured against
