"""Reading an image between its pixels, at coordinates that are data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import product

from fusewright.errors import UnsupportedError
from fusewright.ir import Dim, Value, dims
from fusewright.ir.types import I64
from fusewright.ops.activations import clip
from fusewright.ops.arrays import take
from fusewright.ops.elementwise import absolute, bit_and, cast, floor, minimum, mul, rem, round_even, where
from fusewright.ops.movement import move_axis, reshape, unsqueeze
from fusewright.ops.resize import far_cubic, near_cubic
from fusewright.ops.selection import ravel

_CUBIC_SHARPNESS = -0.75
#: Farther from any image than this, a coordinate is cut, so that arithmetic on it cannot wrap around.
_FAR = float(1 << 40)


@dataclass(frozen=True)
class Tap:
    """One of the pixels along an axis that a sample mixes."""

    position: Value
    weight: Value | None = None
    #: Where this is false, the pixel is zero.
    is_inside: Value | None = None


def taps(coordinate: Value, size: Dim, mode: str, padding: str, *, align_corners: bool = False) -> list[Tap]:
    """`mode` and `padding` are those of ONNX's GridSample."""
    base = round_even(coordinate) if mode == "nearest" else floor(coordinate)
    origin = cast(clip(base, -_FAR, _FAR), I64)
    found = []
    for offset, weight in _weights(coordinate - base, mode).items():
        position = origin + offset if offset else origin
        if padding == "reflection":
            position = _reflected(position, size, align_corners)
        elif padding not in ("zeros", "border"):
            raise UnsupportedError(f"with the padding mode {padding!r}")
        is_inside = (position >= 0) & (position < size) if padding == "zeros" else None
        found.append(Tap(clip(position, 0, size - 1), weight, is_inside))
    return found


def weighted_pixels(x: Value, image: Value, axes: Sequence[Sequence[Tap]]) -> Iterator[Value]:
    """The terms whose sum is the sample, with the channels last. `image` picks from the batch of `x`."""
    batch, channels, *space = x.shape
    pixels = reshape(move_axis(x, 1, -1), (batch * dims.product(space), channels))
    for corner in product(*axes):
        term = take(pixels, ravel([image, *(tap.position for tap in corner)], (batch, *space)))
        if weights := [tap.weight for tap in corner if tap.weight]:
            term = cast(term, weights[0].dtype) * unsqueeze(reduce(mul, weights), -1)
        if tests := [tap.is_inside for tap in corner if tap.is_inside]:
            term = where(unsqueeze(reduce(bit_and, tests), -1), term, 0)
        yield term


def _weights(fraction: Value, mode: str) -> dict[int, Value | None]:
    """By offset from the base pixel."""
    match mode:
        case "nearest":
            return {0: None}
        case "linear":
            return {0: 1 - fraction, 1: fraction}
        case "cubic":
            near, far = (partial(weight, a=_CUBIC_SHARPNESS) for weight in (near_cubic, far_cubic))
            return {-1: far(fraction + 1), 0: near(fraction), 1: near(1 - fraction), 2: far(2 - fraction)}
    raise UnsupportedError(f"with the mode {mode!r}")


def _reflected(position: Value, size: Dim, about_centres: bool) -> Value:
    """Mirrors about the centres of the outermost pixels, or else about their outer edges."""
    if about_centres:
        period = dims.maximum(2 * size - 2, 1)
        phase = rem(absolute(position), period)
        return minimum(phase, period - phase)
    phase = rem(where(position < 0, -1 - position, position), 2 * size)
    return minimum(phase, (2 * size - 1) - phase)
