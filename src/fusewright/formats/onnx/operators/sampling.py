"""Operators on images whose coordinates or boxes are data."""

from dataclasses import replace
from functools import reduce

import numpy as np

from fusewright.formats.onnx.call import Call, reads
from fusewright.formats.onnx.operators.window import kernel_of, read_slides, window_positions
from fusewright.ir import Dim, Value, constant, dims
from fusewright.ir.types import I64
from fusewright.ops.activations import clip
from fusewright.ops.arrays import added, chunks, pick, total
from fusewright.ops.elementwise import bit_and, cast, ceil, maximum, minimum, where
from fusewright.ops.functions import is_nan
from fusewright.ops.matmul import matmul
from fusewright.ops.movement import along, expand, move_axis, reshape, squeeze, unsqueeze
from fusewright.ops.normalization import widened
from fusewright.ops.reduction import Fold, Reduce
from fusewright.ops.sampling import Tap, taps, weighted_pixels
from fusewright.ops.selection import in_range
from fusewright.ops.sizes import Iota
from fusewright.ops.suppression import suppress


@reads("GridSample")
def read_grid_sample(call: Call) -> Value:
    x, aligned = call[0], bool(call.param("align_corners"))
    batch, _, *space = x.shape
    grid = widened(call.shaped(call[1], (batch, *call[1].shape[1:-1], len(space))))
    mode, padding = call.param("mode").removeprefix("bi"), call.param("padding_mode")
    axes = []
    for number, size in enumerate(space):
        unit = pick(grid, -1, len(space) - 1 - number) + 1  # The grid lists x first.
        coordinate = unit / 2 * (size - 1) if aligned else (unit * size - 1) / 2
        axes.append(taps(coordinate, size, mode, padding, align_corners=aligned))
    y = added(*weighted_pixels(x, Iota(batch, 0, grid.rank - 1)(), axes))
    return cast(move_axis(y, -1, 1), x.dtype)


@reads("AffineGrid")
def read_affine_grid(call: Call) -> Value:
    batch, _, *space = call.sizes("size")
    theta = widened(call.shaped(call[0], (batch, len(space), len(space) + 1)))
    columns = [
        unsqueeze(pick(theta, 2, number), *range(1, len(space) + 1)) for number in range(len(space) + 1)
    ]
    grid = columns.pop()
    for axis, (size, column) in enumerate(zip(space, reversed(columns)), start=1):
        position = cast(Iota(size, axis, grid.rank)(), theta.dtype)
        unit = (
            2 * position / dims.maximum(size - 1, 1)
            if call.param("align_corners")
            else (2 * position + 1) / size
        )
        grid += column * (unit - 1)
    return cast(grid, call[0].dtype)


@reads("RoiAlign")
def read_roi_align(call: Call) -> Value:
    """Works on `[box, row, column, sample's row, sample's column, channel]`."""
    x, images = call[0], call[2]
    batch, _, height, width = x.shape
    is_half_pixel = call.param("coordinate_transformation_mode") == "half_pixel"
    boxes = widened(call.shaped(call[1], (images.type.size, 4))) * call.param("spatial_scale")
    left, top, right, bottom = (along(edge, 0, 5) for edge in chunks(boxes - 0.5 * is_half_pixel, 1, 4))
    axes, counts, is_used = [], [], []
    for axis, size, start, end, name in (
        (1, height, top, bottom, "height"),
        (2, width, left, right, "width"),
    ):
        bins = call.param(f"output_{name}")
        step = (end - start if is_half_pixel else maximum(end - start, 1)) / bins
        count, most = _sample_count(call, step)
        bin_number, sample = (
            cast(Iota(n, at, 5)(), boxes.dtype) for n, at in ((bins, axis), (most, axis + 2))
        )
        axes.append(
            _clamped_taps(start + bin_number * step + (sample + 0.5) * step / maximum(count, 1), size)
        )
        counts.append(count)
        is_used.append(sample < count)
    terms = list(weighted_pixels(x, along(in_range(images, batch), 0, 5), axes))
    is_sample, count = unsqueeze(reduce(bit_and, is_used), -1), unsqueeze(counts[0] * counts[1], -1)
    if call.param("mode") == "max":  # Of the weighted pixels, not of the samples: so ONNX defines it.
        y = where(count > 0, Reduce((3, 4), "Max")(where(is_sample, reduce(maximum, terms), -np.inf)), 0)
    else:
        y = total(where(is_sample, added(*terms), 0), 3, 4, keepdims=True) / maximum(count, 1)
    return cast(move_axis(squeeze(y, 3, 4), -1, 1), x.dtype)


def _sample_count(call: Call, step: Value) -> tuple[Value, Dim]:
    """How many samples each box takes along one side of a bin, and the most that any does."""
    if (ratio := call.param("sampling_ratio")) > 0:
        return constant(ratio, step.dtype), ratio
    count = maximum(ceil(step), 0)
    return count, call.count(maximum(Fold((0,), maximum)(cast(count, I64)), 0))


def _clamped_taps(coordinate: Value, size: Dim) -> list[Tap]:
    """Up to one pixel outside, the border continues; beyond that the image is zero."""
    is_near = (coordinate >= -1) & (coordinate <= size)
    return [
        replace(tap, is_inside=is_near)
        for tap in taps(clip(coordinate, 0, size - 1), size, "linear", "border")
    ]


@reads("DeformConv")
def read_deform_conv(call: Call) -> Value:
    """Samples `[image and offset group, tap, position, channel]`, which leaves a matrix product."""
    x, weights, groups, offset_groups = (
        widened(call[0]),
        widened(call[1]),
        call.param("group"),
        call.param("offset_group"),
    )
    batch, channels, *space = x.shape
    slides, counts = read_slides(call, kernel_of(weights)), call[2].shape[2:]
    area, places, images = (
        dims.product(slide.size for slide in slides),
        dims.product(counts),
        batch * offset_groups,
    )
    offsets = reshape(widened(call[2]), (images, area, len(space), places))
    axes = []
    for number, (regular, size) in enumerate(zip(window_positions(slides, space, counts), space)):
        regular = expand(regular, (*(slide.size for slide in slides), *counts))
        coordinate = cast(reshape(regular, (area, places)), x.dtype) + pick(offsets, 2, number)
        axes.append(taps(coordinate, size, "linear", "zeros"))
    samples = added(
        *weighted_pixels(reshape(x, (images, channels // offset_groups, *space)), Iota(images, 0, 3)(), axes)
    )
    if mask := call.optional(4):
        samples *= reshape(widened(mask), (images, area, places, 1))
    filters, depth = weights.shape[0], channels // groups * area
    columns = reshape(move_axis(samples, -1, 1), (batch, groups, depth, places))
    y = reshape(
        matmul(reshape(weights, (groups, filters // groups, depth)), columns), (batch, filters, *counts)
    )
    return cast(y + along(widened(call[3]), 1, y.rank) if call.optional(3) else y, call[0].dtype)


@reads("NonMaxSuppression")
def read_non_max_suppression(call: Call) -> Value:
    scores = call[1]
    images, _, count = scores.shape
    a, b = chunks(call.shaped(call[0], (images, count, 4)), 2, 2)
    corners = (a - b / 2, a + b / 2) if call.param("center_point_box") else (minimum(a, b), maximum(a, b))
    limit = reshape(call.tensor("max_output_boxes_per_class", I64, 0), ())
    max_overlap = reshape(call.tensor("iou_threshold", scores.dtype, 0), ())
    is_candidate = scores > reshape(call[4], ()) if call.optional(4) else ~is_nan(scores)
    return suppress(corners, scores, is_candidate, limit, max_overlap, call.count, call.source.name)
