"""Resizing, and sampling at coordinates that are data."""

import numpy as np

from fusewright.formats.paddle.call import Call, reads
from fusewright.formats.paddle.operators.layout import channels_first
from fusewright.ir import Dim, Value, dims
from fusewright.ir.types import F32, I64
from fusewright.ops.arrays import flat, take, total
from fusewright.ops.elementwise import cast, minimum, scalar, where
from fusewright.ops.movement import unsqueeze
from fusewright.ops.resize import Resize, Stretch, scaled_size
from fusewright.ops.sizes import Iota

_MODES = {
    "nearest": "nearest",
    "linear": "linear",
    "bilinear": "linear",
    "trilinear": "linear",
    "bicubic": "cubic",
}
#: Up to this factor, multiplying by its rounded reciprocal finds the same neighbour as dividing by it.
_MAX_EXACT_FACTOR = 32


@reads(" ".join(f"{mode}_interp {mode}_interp_v2" for mode in _MODES), "X OutSize SizeTensor Scale|scale")
@channels_first
def read_interpolate(call: Call, x: Value) -> Value:
    stretches, mode = _stretches(call, x.shape[2:]), _MODES[call.kind.partition("_")[0]]
    if call.param("align_corners", False):
        mapping, stretches = "align_corners", [Stretch(stretch.size) for stretch in stretches]
    elif mode == "nearest" or (mode == "linear" and call.param("align_mode", 1) == 1):
        mapping = "asymmetric"
    elif mode == "linear":
        mapping = "pytorch_half_pixel"
    else:
        mapping, stretches = "half_pixel", [_cubic(call, stretch) for stretch in stretches]
    if mode == "nearest" and not (mapping == "asymmetric" and all(map(_repeats, stretches, x.shape[2:]))):
        for axis, stretch in enumerate(stretches, start=2):
            x = take(x, _nearest(stretch, x.shape[axis], aligned=mapping == "align_corners"), axis)
        return x
    return Resize((None, None, *stretches), mode, mapping, "floor")(x)


def _stretches(call: Call, old: tuple[Dim, ...]) -> list[Stretch]:
    if new := call.sizes("SizeTensor", ()) or call.sizes("OutSize", ()):
        return [Stretch(size) for size in new]
    given = call.param("scale", ())
    scales = [float(np.float32(scale)) for scale in np.ravel(given) if scale > 0]
    if not scales:
        return [Stretch(call.param(name)) for name in ("out_d", "out_h", "out_w")[-len(old) :]]
    # The first version of these operators has one scale, which only decides the sizes.
    is_first_version = call.generation == 2 and not call.kind.endswith("_v2")
    return [
        Stretch(_scaled(call, size, scale), None if is_first_version else scale)
        for size, scale in zip(old, scales * (len(old) // len(scales)), strict=True)
    ]


def _scaled(call: Call, size: Dim, scale: float) -> Dim:
    known = scaled_size(size, scale)
    return call.step.count(cast(scalar(size, F32) * scale, I64)) if known is None else known


def _cubic(call: Call, stretch: Stretch) -> Stretch:
    """For a result of one pixel Paddle samples the image's edge, as a boundless scale would."""
    if stretch.size == 1:
        return Stretch(1, 2.0**64)
    call.require.at_least(stretch.size, 2)
    return stretch


def _repeats(stretch: Stretch, size: Dim) -> bool:
    factor = dims.exact_quotient(stretch.size, size)
    return isinstance(factor, int) and factor <= _MAX_EXACT_FACTOR and stretch.scale in (None, factor)


def _nearest(stretch: Stretch, size: Dim, *, aligned: bool) -> Value:
    """Paddle's own arithmetic, since a last bit decides between whole pixels."""
    old, new = scalar(size, F32), scalar(stretch.size, F32)
    position = cast(Iota(stretch.size)(), F32)
    if aligned:
        source = where(new > 1, (old - 1) / (new - 1) * position + 0.5, 0)
    else:
        source = position * (1 / stretch.scale if stretch.scale else old / new)
    return minimum(cast(source, I64), size - 1)


@reads("grid_sample grid_sampler", "X Grid", "Output")
def read_grid_sample(call: Call) -> Value:
    return call.step.onnx(
        "GridSample",
        *(call.x, call["Grid"]),
        mode=_MODES[call.param("mode", "bilinear")],
        padding_mode=call.param("padding_mode", "zeros"),
        align_corners=call.param("align_corners", True),
    )


@reads("affine_grid", "Theta OutputShape|output_shape", "Output")
def read_affine_grid(call: Call) -> Value:
    shape = [call.x.shape[0], *call.sizes("output_shape")[1:]]
    return call.step.onnx("AffineGrid", call.x, size=shape, align_corners=call.param("align_corners", True))


@reads("roi_align", "X ROIs RoisNum")
def read_roi_align(call: Call) -> Value:
    boxes = call["ROIs"]
    return call.step.onnx(
        "RoiAlign",
        *(call.x, boxes, image_of_each(call, boxes.shape[0], call["RoisNum"])),
        output_height=call.param("pooled_height"),
        output_width=call.param("pooled_width"),
        spatial_scale=call.param("spatial_scale"),
        sampling_ratio=max(call.param("sampling_ratio"), 0),
        coordinate_transformation_mode="half_pixel" if call.param("aligned", False) else "output_half_pixel",
    )


def image_of_each(call: Call, count: Dim, counts: Value) -> Value:
    """For `count` boxes, listed image by image with `counts` for each."""
    ends = call.step.onnx("CumSum", cast(flat(counts), I64), axis=0)
    return total(cast(unsqueeze(ends, 0) <= Iota(count, 0, 2)(), I64), 1)
