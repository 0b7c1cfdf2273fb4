"""Resizing and cropping images."""

from dataclasses import replace

from fusewright.errors import UnsupportedError
from fusewright.formats.tensorflow.operators.call import Call, means
from fusewright.formats.tensorflow.operators.layers import slides_of
from fusewright.ir import Dim, Value, dims
from fusewright.ir.types import F32, I64
from fusewright.ops.arrays import added, pad_axis, pick, take
from fusewright.ops.elementwise import cast, floor, minimum, scalar, where
from fusewright.ops.movement import along, move_axis, reshape, transpose, unsqueeze
from fusewright.ops.resize import Resize, Stretch
from fusewright.ops.sampling import taps, weighted_pixels
from fusewright.ops.sizes import Iota

#: For these factors, every source coordinate is exact in single precision.
_EXACT_FACTORS = tuple(1 << power for power in range(10))


def _mapping(call: Call) -> str:
    if call.get("half_pixel_centers"):
        return "half_pixel"
    return "align_corners" if call.get("align_corners") else "asymmetric"


def _stretches(call: Call) -> tuple[Stretch | None, ...]:
    def stretch(old: Dim, new: Dim) -> Stretch | None:
        factor = dims.exact_quotient(new, old)
        return None if new == old else Stretch(new, float(factor) if isinstance(factor, int) else None)

    height, width = map(stretch, call[0].shape[1:3], call.sizes(1))
    return None, height, width, None


def _is_exact(call: Call, stretches: tuple[Stretch | None, ...]) -> bool:
    return _mapping(call) != "align_corners" and all(s.scale in _EXACT_FACTORS for s in stretches if s)


@means("ResizeBilinear")
def resize_bilinear(call: Call) -> Value:
    return Resize(_stretches(call), "linear", _mapping(call))(cast(call[0], F32))


@means("ResizeBicubic")
def resize_bicubic(call: Call) -> Value:
    """TensorFlow looks its weights up in a table, which only for some factors has the exact ones."""
    if not _is_exact(call, stretches := _stretches(call)):
        raise UnsupportedError("with aligned corners, or by a factor that is no power of two")
    is_keys = _mapping(call) == "half_pixel"
    resize = Resize(
        stretches, "cubic", _mapping(call), cubic_coeff_a=-0.5 if is_keys else -0.75, exclude_outside=is_keys
    )
    return resize(cast(call[0], F32))


@means("ResizeNearestNeighbor")
def resize_nearest(call: Call) -> Value:
    x, stretches = call[0], _stretches(call)
    if _is_exact(call, stretches):
        return Resize(stretches, "nearest", "asymmetric", "floor")(x)
    # Rounding decides which pixel is taken, so the coordinates must be computed just as TensorFlow does.
    for axis, stretch in enumerate(stretches):
        if stretch:
            x = take(x, _nearest(call, x.shape[axis], stretch.size), axis)
    return x


def _nearest(call: Call, old: Dim, new: Dim) -> Value:
    corners, position = int(call.get("align_corners", False)), cast(Iota(new)(), F32)
    scale = scalar(old - corners, F32) / scalar(dims.maximum(new - corners, 1), F32)
    source = (position + 0.5 if call.get("half_pixel_centers") else position) * scale
    return minimum(cast(floor(source + 0.5 if corners else source), I64), old - 1)


@means("CropAndResize")
def crop_and_resize(call: Call) -> Value:
    """Each box is `[top, left, bottom, right]`, where 0 and 1 are the centres of the outermost pixels."""
    x, boxes, is_linear = cast(call[0], F32), call[1], call.get("method", "bilinear") == "bilinear"
    axes, inside = [], []
    for axis, (old, new) in enumerate(zip(x.shape[1:3], call.sizes(3), strict=True)):
        start, end = (along(pick(boxes, 1, column), 0, 3) for column in (axis, axis + 2))
        spacing = (end - start) * (old - 1) / dims.maximum(new - 1, 1)
        spread = start * (old - 1) + cast(Iota(new, axis + 1, 3)(), F32) * spacing
        source = where(scalar(new, F32) > 1, spread, 0.5 * (start + end) * (old - 1))
        inside.append((source >= 0) & (source <= old - 1))
        axes.append(
            taps(
                source if is_linear else floor(source + 0.5),
                old,
                "linear" if is_linear else "nearest",
                "border",
            )
        )
    crops = added(*weighted_pixels(move_axis(x, -1, 1), along(cast(call[2], I64), 0, 3), axes))
    return where(unsqueeze(inside[0] & inside[1], -1), crops, call.get("extrapolation_value", 0.0))


@means("ExtractImagePatches")
def extract_patches(call: Call) -> Value:
    x = call[0]
    window = replace(call, attributes={**call.attributes, "dilations": call.attributes["rates"]})
    for axis, slide in reversed(
        list(enumerate(slides_of(window, x, call.attributes["ksizes"][1:3]), start=1))
    ):
        count = dims.floordiv(slide.slack(x.shape[axis]), slide.stride) + 1
        covered = Iota(count, 0, 2)() * slide.stride + Iota(slide.size, 1, 2)() * slide.dilation
        x = take(pad_axis(x, axis, *slide.padding(x.shape[axis])), covered, axis)
    x = transpose(x, (0, 1, 3, 2, 4, 5))
    return reshape(x, (*x.shape[:3], dims.product(x.shape[3:])))
