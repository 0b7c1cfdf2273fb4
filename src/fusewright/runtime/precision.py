"""The precision that a user asks an engine for, and what came of it."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from fusewright.errors import InputError

type Sample = Mapping[str, np.ndarray]

CPU_PRECISIONS = "f32", "bf16", "i16", "int8", "auto"
CUDA_PRECISIONS = ("f32", "f16", "bf16", "auto")
#: These cannot be had without example inputs.
_MEASURED = ("int8", "auto")


@dataclass(frozen=True)
class PrecisionRequest:
    name: str = "f32"
    #: The error that "auto" must stay within.
    tolerance: float | None = None
    samples: Sequence[Sample] = ()

    @property
    def options(self) -> dict[str, Any]:
        """As `compile` takes them."""
        return {"precision": self.name, "tolerance": self.tolerance, "samples": self.samples}

    @classmethod
    def checked(cls, name: str, tolerance: Any, samples: Any, offered: Collection[str]) -> "PrecisionRequest":
        """`offered` are the precisions of the device."""
        if name not in offered:
            raise InputError(f"precision must be one of {', '.join(offered)}, not {name!r}")
        if (name == "auto") != (tolerance is not None):
            raise InputError('a tolerance, such as 2e-3, goes with precision "auto", and only with it')
        given = checked_samples(samples)
        if name in _MEASURED and not given:
            raise InputError(f"precision {name!r} needs samples: a few real inputs, as for `run`")
        if given and name not in _MEASURED:
            raise InputError(f"precision {name!r} has no use for samples; leave them out")
        return cls(name, None if tolerance is None else checked_tolerance(tolerance), given)


def checked_tolerance(tolerance: Any) -> float:
    if not isinstance(tolerance, Real) or not 0 <= float(tolerance) < math.inf:
        raise InputError(f"tolerance must be a number that is not negative, such as 2e-3, not {tolerance!r}")
    return float(tolerance)


def checked_samples(samples: Any) -> list[Sample]:
    """Copies: a variant may be compiled long after the caller has reused the arrays."""
    try:
        return [{name: np.array(value) for name, value in sample.items()} for sample in samples or ()]
    except (AttributeError, TypeError, ValueError):
        raise InputError("samples must be a list of inputs, each a dict from names to arrays") from None


@dataclass(frozen=True)
class LayerChoice:
    name: str
    precision: str
    #: Why it is no narrower, if it was left in f32.
    reason: str = ""
    #: The error that the layer alone causes in this precision, where that was measured.
    error: float | None = None


@dataclass(frozen=True)
class PrecisionReport:
    """The precision of each convolution and matrix product, and what was measured."""

    requested: str = "f32"
    tolerance: float | None = None
    #: The largest error against f32 on the samples. None without samples.
    error: float | None = None
    layers: Sequence[LayerChoice] = ()
    #: Why the whole model is in f32 although less was asked for. Empty if it is not.
    refusal: str = ""
