"""Anchors, and the boxes that a detector predicts from them."""

import math
from collections.abc import Iterator

import numpy as np

from fusewright.formats.paddle.call import Call, Results, reads
from fusewright.ir import Value, constant, dims
from fusewright.ops.activations import clip, sigmoid
from fusewright.ops.arrays import chunks, flip, stack
from fusewright.ops.elementwise import absolute, cast, exp, log, maximum, minimum, power, scalar, where
from fusewright.ops.movement import concat, expand, move_axis, narrow, reshape, unsqueeze
from fusewright.ops.sizes import Iota


def _cells(x: Value, rank: int, first: int) -> Value:
    """The column and the row of each pixel of `x`, along the last of `rank` axes. Rows are at `first`."""
    height, width = x.shape[2:]
    row, column = Iota(height, first, rank - 1)(), Iota(width, first + 1, rank - 1)()
    shape = (row + column).shape
    return cast(stack([expand(column, shape), expand(row, shape)], -1), x.dtype)


def _pair(x: Value, first: dims.Dim, second: dims.Dim) -> Value:
    return stack([scalar(first, x.dtype), scalar(second, x.dtype)], 0)


@reads("yolo_box", "X ImgSize", "Boxes Scores")
def read_yolo_box(call: Call) -> Results:
    """Works on `[image, anchor, row, column, field]`."""
    x, anchors, classes = call.x, np.reshape(call.integers("anchors"), (-1, 1, 1, 2)), call.param("class_num")
    (batch, channels, height, width), count = x.shape, len(anchors)
    overlaps = count if call.param("iou_aware", False) else 0
    fields = reshape(narrow(x, 1, overlaps, channels - overlaps), (batch, count, 5 + classes, height, width))
    fields = move_axis(fields, 2, -1)
    confidence = sigmoid(narrow(fields, -1, 4, 1))
    if overlaps:
        share, overlap = call.param("iou_aware_factor"), sigmoid(unsqueeze(narrow(x, 1, 0, count), -1))
        confidence = power(confidence, 1 - share) * power(overlap, share)
    image = reshape(cast(flip(call["ImgSize"], 1), x.dtype), (batch, 1, 1, 1, 2))
    grid, stretch = _pair(x, width, height), call.param("scale_x_y", 1.0)
    centre = (
        (_cells(x, 5, 2) + sigmoid(narrow(fields, -1, 0, 2)) * stretch - (stretch - 1) / 2) * image / grid
    )
    sides = exp(narrow(fields, -1, 2, 2)) * constant(anchors, x.dtype) * image
    half = sides / (grid * call.param("downsample_ratio")) / 2
    low, high = centre - half, centre + half
    if call.param("clip_bbox", True):
        low, high = maximum(low, 0), minimum(high, image - 1)
    is_faint = confidence < call.param("conf_thresh")
    results = concat([low, high], -1), confidence * sigmoid(narrow(fields, -1, 5, classes))
    return [reshape(where(is_faint, 0, y), (batch, count * height * width, y.shape[-1])) for y in results]


@reads("prior_box", "Input Image", "Boxes Variances")
def read_prior_box(call: Call) -> Results:
    x, (height, width) = call.x, call["Image"].shape[2:]
    image, steps = _pair(x, width, height), [call.param("step_w"), call.param("step_h")]
    step = constant(steps, x.dtype) if all(steps) else image / _pair(x, x.shape[3], x.shape[2])
    centre, half = (
        (_cells(x, 4, 0) + call.param("offset")) * step,
        constant([*_prior_sides(call)], x.dtype) / 2,
    )
    boxes = concat([(centre - half) / image, (centre + half) / image], -1)
    variances = expand(constant(call.param("variances"), x.dtype), boxes.shape)
    return [clip(boxes, 0, 1) if call.param("clip") else boxes, variances]


def _prior_sides(call: Call) -> Iterator[tuple[float, float]]:
    ratios = [1.0]
    for ratio in call.param("aspect_ratios"):
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, 1 / ratio] if call.param("flip") else [ratio]
    for number, least in enumerate(call.param("min_sizes")):
        square, *oblong = ((least * math.sqrt(ratio), least / math.sqrt(ratio)) for ratio in ratios)
        larger = [(math.sqrt(least * most),) * 2 for most in call.param("max_sizes")[number : number + 1]]
        yield square
        yield from larger + oblong if call.param("min_max_aspect_ratios_order", False) else oblong + larger


@reads("box_coder", "PriorBox PriorBoxVar TargetBox", "OutputBox")
def read_box_coder(call: Call) -> Value:
    target, margin = call["TargetBox"], 0 if call.param("box_normalized", True) else 1
    variance = call.optional("PriorBoxVar") or constant(call.param("variance", ()) or [1] * 4, target.dtype)
    priors = call.x
    if call.param("code_type") == "encode_center_size":
        (centre, sides), (low, high) = centred(priors, margin), chunks(unsqueeze(target, 1), -1, 2)
        return (
            concat([((low + high) / 2 - centre) / sides, log(absolute((high - low + margin) / sides))], -1)
            / variance
        )
    if call.param("axis", 0):
        priors, variance = unsqueeze(priors, -2), unsqueeze(variance, -2)
    return decoded(priors, target * variance, margin)


def centred(boxes: Value, margin: int) -> tuple[Value, Value]:
    """The centres and the sides. With a `margin` of 1, the far corner is a pixel of the box."""
    low, high = chunks(boxes, -1, 2)
    sides = high - low + margin
    return low + sides / 2, sides


def decoded(priors: Value, offsets: Value, margin: int, max_growth: float = math.inf) -> Value:
    (centre, sides), (shift, growth) = centred(priors, margin), chunks(offsets, -1, 2)
    centre, half = shift * sides + centre, exp(minimum(growth, max_growth)) * sides / 2
    return concat([centre - half, centre + half - margin], -1)
