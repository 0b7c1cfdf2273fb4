"""The one error figure that Fusewright states anywhere."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fusewright.errors import Error


class MismatchError(Error):
    """Two results differ in a way that no error figure describes."""


def output_error(got: Mapping[str, np.ndarray], want: Mapping[str, np.ndarray]) -> float:
    """The largest ‖got − want‖₂ / ‖want‖₂ over the outputs.

    Raises `MismatchError` unless names, shapes, types and the places of NaN and infinity agree exactly.
    """
    if got.keys() != want.keys():
        raise MismatchError(f"The outputs are {list(got)}, but should be {list(want)}.")
    return max((_relative_error(name, got[name], want[name]) for name in want), default=0.0)


@dataclass(frozen=True)
class Distance:
    #: The error figure.
    error: float
    #: The largest difference of one element, over the largest element. A norm would hide one among many.
    peak: float

    def is_within(self, limit: "Distance") -> bool:
        return self.error <= limit.error and self.peak <= limit.peak

    def widened(self, other: "Distance", factor: float) -> "Distance":
        return Distance(max(self.error, other.error * factor), max(self.peak, other.peak * factor))

    def __str__(self) -> str:
        return f"{self.error:.1e} ({self.peak:.1e} at one element)"


def distance(got: Mapping[str, np.ndarray], want: Mapping[str, np.ndarray]) -> Distance:
    """Like `output_error`, but integers and booleans must be equal too."""
    error, peak = output_error(got, want), 0.0
    for name, wanted in want.items() if error else ():
        if wanted.dtype.kind == "f":
            finite = np.isfinite(wanted)
            difference = np.abs(got[name][finite] - wanted[finite].astype(np.float64)).max(initial=0)
            peak = max(peak, float(difference and difference / np.abs(wanted[finite]).max()))
        elif not np.array_equal(got[name], wanted):
            raise MismatchError(f"Output {name!r} holds different integers.")
    return Distance(error, peak)


def _relative_error(name: str, got: np.ndarray, want: np.ndarray) -> float:
    if not isinstance(got, np.ndarray) or not isinstance(want, np.ndarray):
        raise MismatchError(f"Output {name!r} is not a tensor, so it cannot be compared.")
    if got.shape != want.shape:
        raise MismatchError(f"Output {name!r} has shape {got.shape}, but should have {want.shape}.")
    if got.dtype != want.dtype:
        raise MismatchError(f"Output {name!r} has type {got.dtype}, but should have {want.dtype}.")
    if np.array_equal(got, want):
        return 0.0
    if want.dtype.kind in "OSU":
        raise MismatchError(f"Output {name!r} holds different text.")

    if want.dtype.kind in "iu":  # A float cannot tell large integers apart.
        difference = np.maximum(got, want).astype(np.uint64).ravel()
        difference -= np.minimum(got, want).astype(np.uint64).ravel()
        distance, size = _norm(difference.astype(np.float64)), _norm(want.astype(np.float64))
    else:
        distance, size = _float_norms(name, got.astype(np.float64), want.astype(np.float64))
    if distance and not size:
        raise MismatchError(f"Output {name!r} should be zero, but is not.")
    return float(distance / size) if distance else 0.0


def _float_norms(name: str, got: np.ndarray, want: np.ndarray) -> tuple[np.floating, np.floating]:
    """Of the difference and of `want`, in a unit in which no square of `want` overflows."""
    finite = np.isfinite(got) & np.isfinite(want)
    if not np.array_equal(got[~finite], want[~finite], equal_nan=True):
        raise MismatchError(f"Output {name!r} differs in where it is NaN or infinite.")
    got, want = got[finite], want[finite]
    _, exponent = np.frexp(np.abs(want).max(initial=0) or np.abs(got).max(initial=0))
    with np.errstate(over="ignore"):
        got, want = np.ldexp(got, -exponent), np.ldexp(want, -exponent)
        return _norm(got - want), _norm(want)


def _norm(vector: np.ndarray) -> np.floating:
    # np.linalg.norm would wake BLAS threads, which then spin beside whatever is being timed.
    total: np.floating = np.sqrt(np.square(vector).sum())
    return total
