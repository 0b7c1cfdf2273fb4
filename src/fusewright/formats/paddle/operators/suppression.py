"""Non-maximum suppression, and the proposals of two-stage detectors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from fusewright.errors import UnsupportedError
from fusewright.formats.paddle.call import Call, Results, reads
from fusewright.formats.paddle.operators.boxes import centred, decoded
from fusewright.formats.paddle.operators.reduction import ranked
from fusewright.formats.paddle.operators.sampling import image_of_each
from fusewright.ir import Dim, Value, constant, dims
from fusewright.ir.types import I32, I64
from fusewright.ops.activations import clip
from fusewright.ops.arrays import chunks, flat, flip, full, pick, positions, take, total
from fusewright.ops.elementwise import cast, equal, exp, floor, log, maximum, minimum, sqrt, where
from fusewright.ops.indexing import GatherElements
from fusewright.ops.movement import concat, expand, move_axis, narrow, reshape, transpose, unsqueeze
from fusewright.ops.reduction import Fold, Reduce
from fusewright.ops.sequential import Scatter
from fusewright.ops.sizes import Iota, sizes
from fusewright.ops.suppression import suppress

#: The score of a box that is out of the running.
_OUT = -math.inf
#: The most by which a proposal's side may exceed its anchor's, as a logarithm.
_MAX_GROWTH = math.log(1000 / 16)


@dataclass(frozen=True)
class _Candidates:
    """The best boxes of each group, best first: `[images, classes, rank]`, and 4 more for `boxes`."""

    scores: Value
    #: Where each stood among the operator's boxes.
    places: Value
    boxes: Value

    @classmethod
    def of(cls, call: Call, boxes: Value, scores: Value, limit: int) -> "_Candidates":
        """`boxes` broadcast to `[images, classes, boxes, 4]`. A `limit` below 0 is none."""
        most = Fold((0,), maximum)(flat(total(cast(scores > _OUT, I64), 2)))
        count = _capped(dims.minimum(call.step.count(maximum(most, 1)), scores.shape[2]), limit)
        best, places = ranked(call, scores, count)
        corners = expand(unsqueeze(places, -1), (*places.shape, 4))
        return cls(best, places, GatherElements(2)(expand(boxes, (*scores.shape, 4)), corners))


def _capped(count: Dim, limit: int) -> Dim:
    return count if limit < 0 else dims.minimum(count, limit)


def _overlap(margin: int, low: Value, high: Value, other_low: Value, other_high: Value) -> Value:
    """Intersection over union. With a `margin` of 1, the far corner is a pixel of the box."""

    def area(sides: Value) -> Value:
        width, height = pick(sides, -1, 0), pick(sides, -1, 1)
        return where((width < 0) | (height < 0), 0, (width + margin) * (height + margin))

    # Paddle multiplies even the negative sides that it gets from a box whose corners are swapped.
    is_apart = (other_low > high) | (other_high < low)
    sides = minimum(high, other_high) - maximum(low, other_low) + margin
    common = pick(sides, -1, 0) * pick(sides, -1, 1)
    share = common / (area(high - low) + area(other_high - other_low) - common)
    return where(pick(is_apart, -1, 0) | pick(is_apart, -1, 1), 0, share)


def _upright(boxes: Value) -> Value:
    """A box whose corners are swapped is empty to Paddle, where ONNX would swap them back."""
    low, high = chunks(boxes, -1, 2)
    return concat([low, maximum(low, high)], -1)


def _survivors(call: Call, candidates: _Candidates, threshold: float, margin: int, limit: int) -> Value:
    """The scores, of only the first `limit` boxes in each group that overlap no better survivor."""
    if call.param("nms_eta|eta", 1) < 1 and threshold > 0.5:
        raise UnsupportedError("with an adaptive threshold")
    images, classes, count = candidates.scores.shape
    scores = reshape(candidates.scores, (images * classes, 1, count))
    boxes = reshape(candidates.boxes, (images * classes, count, 4))
    most, overlap = sizes(_capped(count, limit)), constant(threshold, scores.dtype)
    if margin:
        low, high = chunks(boxes, 2, 2)
        measure = partial(_overlap, margin)
        kept = suppress(
            (low, high), scores, scores > _OUT, most, overlap, call.step.count, call.step.name, measure
        )
    else:
        least = constant(_OUT, scores.dtype)
        kept = call.step.onnx("NonMaxSuppression", _upright(boxes), scores, most, overlap, least)
    places = pick(kept, 1, 0) * count + pick(kept, 1, 2)
    marks = Scatter(0)(full((scores.type.size,), 0, I32), places, full(places.shape, 1, I32))
    return where(reshape(marks, candidates.scores.shape) > 0, candidates.scores, _OUT)


def _true_rows(call: Call, mask: Value) -> Value:
    return flat(call.step.onnx("NonZero", flat(mask)))


def _eligible(call: Call, scores: Value) -> Value:
    is_object = ~equal(positions(scores, 1), call.param("background_label", 0))
    return where(is_object & (scores > call.param("score_threshold")), scores, _OUT)


def _margin(call: Call) -> int:
    return 0 if call.param("normalized", True) else 1


@reads("multiclass_nms3", "BBoxes Scores RoisNum", "Out Index NmsRoisNum")
def read_multiclass_nms(call: Call) -> Results:
    """Boxes are those of each image, or a list of all images' with one for each class."""
    boxes, scores = call.x, call["Scores"]
    if is_listed := scores.rank == 2:
        image = image_of_each(call, scores.shape[0], call["RoisNum"])
        is_own = equal(image, Iota(call["RoisNum"].type.size, 0, 3)())
        boxes, scores = move_axis(boxes, 1, 0), where(is_own, transpose(scores, (1, 0)), _OUT)
    else:
        boxes = unsqueeze(boxes, 1)
    candidates = _Candidates.of(call, boxes, _eligible(call, scores), call.param("nms_top_k"))
    survivors = _survivors(
        call, candidates, call.param("nms_threshold"), _margin(call), call.param("keep_top_k")
    )
    best, chosen = _best_of_image(call, survivors)
    # Each image's detections are listed class by class, and within one by rank or by place.
    order = chosen
    if is_listed:
        order = chosen / survivors.shape[2] * scores.shape[2] + _at(candidates.places, chosen)
    _, by_class = ranked(call, order, order.shape[1], largest=False)
    table, image, place, counts = _detections(call, candidates, _at(best, by_class), _at(chosen, by_class))
    index = (
        place * scores.shape[1] + cast(pick(table, 1, 0), I64)
        if is_listed
        else image * scores.shape[2] + place
    )
    return [table, unsqueeze(cast(index, I32), 1), counts]


@reads("matrix_nms", "BBoxes Scores", "Out Index RoisNum")
def read_matrix_nms(call: Call) -> Results:
    """Each score decays by the overlap with better boxes, less so if those are overlapped themselves."""
    scores = call["Scores"]
    candidates = _Candidates.of(call, unsqueeze(call.x, 1), _eligible(call, scores), call.param("nms_top_k"))
    own, other = (chunks(unsqueeze(candidates.boxes, axis), -1, 2) for axis in (3, 2))
    overlap = _overlap(_margin(call), *own, *other)
    is_better = positions(overlap, 3) < positions(overlap, 2)
    suffered = unsqueeze(Reduce((3,), "Max", keepdims=False)(where(is_better & (overlap > 0), overlap, 0)), 2)
    if call.param("use_gaussian", False):
        decay = exp((suffered * suffered - overlap * overlap) * call.param("gaussian_sigma", 2.0))
    else:
        decay = (1 - overlap) / (1 - suffered)
    decayed = candidates.scores * Reduce((3,), "Min", keepdims=False)(
        where(is_better & (decay < 1), decay, 1)
    )
    best, chosen = _best_of_image(call, where(decayed > call.param("post_threshold"), decayed, _OUT))
    table, image, place, counts = _detections(call, candidates, best, chosen)
    return [table, unsqueeze(cast(image * scores.shape[2] + place, I32), 1), counts]


def _by_image(x: Value) -> Value:
    return reshape(x, (x.shape[0], dims.product(x.shape[1:])))


def _at(x: Value, chosen: Value) -> Value:
    return GatherElements(1)(_by_image(x), chosen)


def _best_of_image(call: Call, scores: Value) -> list[Value]:
    scores = _by_image(scores)
    return ranked(call, scores, _capped(scores.shape[1], call.param("keep_top_k")))


def _detections(
    call: Call, candidates: _Candidates, scores: Value, chosen: Value
) -> tuple[Value, Value, Value, Value]:
    """Rows of a class, a score and a box; the image of each and its place there; and each image's count."""
    images, classes, count = candidates.scores.shape
    rows = _true_rows(call, scores > _OUT)
    image, within = rows / dims.maximum(chosen.shape[1], 1), take(flat(chosen), rows)
    offsets = image * (classes * count) + within
    boxes = take(reshape(candidates.boxes, (images * classes * count, 4)), offsets)
    columns = cast(within / dims.maximum(count, 1), boxes.dtype), take(flat(scores), rows)
    table = concat([*(unsqueeze(column, 1) for column in columns), boxes], 1)
    return table, image, take(flat(candidates.places), offsets), total(cast(scores > _OUT, I32), 1)


@reads("nms", "Boxes", "KeepBoxesIdxs")
def read_nms(call: Call) -> Value:
    """The boxes are sorted already."""
    boxes, count = call.x, call.x.shape[0]
    scores, threshold = -cast(Iota(count, 2, 3)(), boxes.dtype), call.param("threshold|iou_threshold")
    operands = unsqueeze(_upright(boxes), 0), scores, sizes(count), constant(threshold, boxes.dtype)
    return pick(call.step.onnx("NonMaxSuppression", *operands), 1, 2)


@reads(
    "generate_proposals generate_proposals_v2",
    "Scores BboxDeltas ImShape Anchors Variances",
    "RpnRois RpnRoiProbs RpnRoisNum",
)
def read_proposals(call: Call) -> Results:
    scores, margin = _by_image(move_axis(call.x, 1, -1)), int(call.param("pixel_offset", True))
    images, count = scores.shape
    anchors, variances = (reshape(call[name], (count, 4)) for name in ("Anchors", "Variances"))
    offsets = reshape(move_axis(call["BboxDeltas"], 1, -1), (images, count, 4))
    boxes = unsqueeze(decoded(anchors, offsets * variances, margin, _MAX_GROWTH), 1)
    top = _Candidates.of(call, boxes, unsqueeze(scores, 1), call.param("pre_nms_top_n|pre_nms_topN") or -1)
    image = reshape(flip(call["ImShape"], 1), (images, 1, 1, 2))
    boxes = maximum(minimum(top.boxes, concat([image, image], -1) - margin), 0)
    centre, sides = centred(boxes, margin)
    fits = sides >= max(call.param("min_size"), 1)
    fits = fits & (centre <= image) if margin else fits
    scores = where(pick(fits, -1, 0) & pick(fits, -1, 1), top.scores, _OUT)
    if (threshold := call.param("nms_thresh")) > 0:
        limit = call.param("post_nms_top_n|post_nms_topN") or -1
        scores = _survivors(call, _Candidates(scores, top.places, boxes), threshold, margin, limit)
    # An image without proposals gets one of zeros.
    is_kept = scores > _OUT
    is_listed = is_kept | (
        equal(total(cast(is_kept, I64), 2, keepdims=True), 0) & equal(positions(scores, 2), 0)
    )
    table = where(unsqueeze(is_kept, -1), concat([boxes, unsqueeze(scores, -1)], -1), 0)
    table = take(reshape(table, (scores.type.size, 5)), _true_rows(call, is_listed))
    return [narrow(table, 1, 0, 4), narrow(table, 1, 4, 1), total(cast(is_listed, I32), 1, 2)]


@reads("distribute_fpn_proposals", "FpnRois RoisNum", "MultiFpnRois MultiLevelRoIsNum RestoreIndex")
def read_distribute(call: Call) -> Results:
    """Sorts boxes into the levels of a feature pyramid, by size."""
    boxes, levels = call.x, range(call.param("min_level"), call.param("max_level") + 1)
    call.require.that(len(levels) < len(call.result_names), "a result for each level")
    margin = int(call.param("pixel_offset", True))
    width, height = (pick(centred(boxes, margin)[1], 1, axis) for axis in (0, 1))
    side = sqrt(where((width < margin) | (height < margin), 0, width * height))
    level = floor(log(side / call.param("refer_scale") + 1e-6) / math.log(2) + call.param("refer_level"))
    members = [equal(clip(level, levels[0], levels[-1]), number) for number in levels]
    rows = [_true_rows(call, is_member) for is_member in members]
    order = reshape(concat(rows, 0), boxes.shape[:1])
    restore = unsqueeze(cast(Scatter(0)(order, order, positions(order, 0)), I32), 1)
    counts: Sequence[Value | None] = [None] * (len(call.result_names) - len(levels) - 1)
    if given := call.optional("RoisNum"):
        is_own = equal(image_of_each(call, boxes.shape[0], given), Iota(given.type.size, 0, 2)())
        counts = [total(cast(is_own & is_member, I32), 1) for is_member in members][: len(counts)]
    return [*(take(boxes, each) for each in rows), *counts, restore]
