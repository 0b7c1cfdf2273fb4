"""Resize, and Upsample before it."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from fusewright.formats.onnx.call import Call, reads
from fusewright.formats.onnx.emitter import Emitter, NoSpelling, Tensor, writes
from fusewright.formats.reading import Undecided
from fusewright.ir import Dim, Value, constant
from fusewright.ir.types import F32, I64
from fusewright.ops.elementwise import cast, scalar
from fusewright.ops.resize import Resize, Stretch, scaled_size

#: The opset that gave Resize its coordinate modes, and sizes in place of scales.
MODERN = 11
DEFAULTS: dict[str, Any] = {field.name: field.default for field in dataclasses.fields(Resize)[1:]}


@reads("Resize", "Upsample")
def read_resize(call: Call) -> Value:
    x = call[0]
    attributes = {name: type(default)(call.param(name, default)) for name, default in DEFAULTS.items()}
    if call.opset < MODERN:
        attributes.update(coordinate_transformation_mode="asymmetric", nearest_mode="legacy")
        attributes["mode"] = attributes["mode"].replace("bilinear", "linear")
    axes = call.axes(x.rank) or range(x.rank)
    stretches = _stretches(call, [x.shape[axis] for axis in axes])
    if attributes["coordinate_transformation_mode"] == "tf_crop_and_resize" and (roi := call.param("roi")):
        regions = zip(roi[: len(axes)], roi[len(axes) :])
        stretches = [
            dataclasses.replace(s, region=region) for s, region in zip(stretches, regions, strict=True)
        ]
    by_axis = dict(zip(axes, stretches, strict=True))
    shifts = attributes["coordinate_transformation_mode"] == "tf_half_pixel_for_nn"
    unchanged = [() if shifts else (Stretch(size), Stretch(size, 1.0)) for size in x.shape]
    moved = (None if by_axis.get(axis) in unchanged[axis] else by_axis.get(axis) for axis in range(x.rank))
    return Resize(tuple(moved), **attributes)(x)


def _stretches(call: Call, old: Sequence[Dim]) -> list[Stretch]:
    if not (new := call.sizes("sizes")):
        return [
            Stretch(_scaled(call, size, scale), scale)
            for size, scale in zip(old, call.param("scales"), strict=True)
        ]
    policy = call.param("keep_aspect_ratio_policy", "stretch")
    if policy == "stretch" and not call.param("antialias"):
        return [Stretch(size) for size in new]
    wanted = call.param("sizes")
    known = [size for size in old if isinstance(size, int)]
    if len(known) < len(old):
        raise Undecided("input's shape", call[0], shape_only=True)
    if policy == "stretch":  # The width of the filter depends on the scale.
        return [Stretch(size) for size in wanted]
    scale = (min if policy == "not_larger" else max)(after / before for after, before in zip(wanted, known))
    return [Stretch(math.floor(size * scale + 0.5), scale) for size in known]


def _scaled(call: Call, size: Dim, scale: float) -> Dim:
    call.require.that(scale > 0, "positive scales")
    if (known := scaled_size(size, scale)) is not None:
        return known
    return call.as_sizes(cast(scalar(size, F32) * scale, I64))[0]


@writes(Resize)
def write_resize(emit: Emitter, op: Resize, x: Value) -> Tensor:
    stretches = [stretch or Stretch(size, 1.0) for stretch, size in zip(op.stretches, x.shape)]
    by_scale = all(
        stretch.scale and scaled_size(size, stretch.scale) == stretch.size
        for stretch, size in zip(stretches, x.shape)
    )
    scales = constant([stretch.scale or 1 for stretch in stretches] if by_scale else [], F32)
    if emit.opset < MODERN:
        if not by_scale or (op.coordinate_transformation_mode, op.nearest_mode) != ("asymmetric", "legacy"):
            raise NoSpelling
        given = scales if emit.opset >= 9 else scales.data.tolist()
        return emit("Resize" if emit.opset == 10 else "Upsample", x, scales=given, mode=op.mode)
    if op.nearest_mode == "legacy" and by_scale and scales.data.min() >= 1:
        op = dataclasses.replace(op, nearest_mode="floor")
    if op.nearest_mode == "legacy" or (not by_scale and any(s and s.scale for s in op.stretches)):
        raise NoSpelling
    crops = op.coordinate_transformation_mode == "tf_crop_and_resize"
    roi = constant([stretch.region[side] for side in (0, 1) for stretch in stretches if crops], F32)
    attributes = {
        name: getattr(op, name) for name, default in DEFAULTS.items() if getattr(op, name) != default
    }
    optional = emit.opset >= 13
    return emit(
        "Resize",
        x,
        roi=None if optional and not crops else roi,
        scales=None if optional and not by_scale else scales,
        sizes=None if by_scale else [stretch.size for stretch in stretches],
        **attributes,
    )
