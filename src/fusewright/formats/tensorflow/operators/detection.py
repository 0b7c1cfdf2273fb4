"""Non-maximum suppression."""

import numpy as np

from fusewright.errors import UnsupportedError
from fusewright.formats.tensorflow.operators.call import Call, means
from fusewright.ir import Dim, Value, dims
from fusewright.ir.types import F32, I32, I64
from fusewright.ops.activations import clip
from fusewright.ops.arrays import flat, full, pad_axis, pick, take, total
from fusewright.ops.elementwise import cast, where
from fusewright.ops.indexing import GatherElements
from fusewright.ops.movement import expand, move_axis, reshape, unsqueeze
from fusewright.ops.selection import ravel
from fusewright.ops.sequential import Scatter
from fusewright.ops.sizes import sizes


def _kept(
    call: Call, boxes: Value, scores: Value, limit: Value, overlap: Value, least: Value | None
) -> Value:
    """The image, class and position of each box that ONNX's operator keeps."""
    parameters = (cast(limit, I64), cast(overlap, F32), least and cast(least, F32))
    vectors = (parameter and reshape(parameter, (1,)) for parameter in parameters)
    return call.step.onnx("NonMaxSuppression", cast(boxes, F32), cast(scores, F32), *vectors)


@means("NonMaxSuppressionV2", "NonMaxSuppressionV3", "NonMaxSuppressionV4", "NonMaxSuppressionV5")
def suppress(call: Call) -> list[Value]:
    boxes, scores, limit, overlap = call.operands[:4]
    if call.optional(5) and any(call.step.known(call[5], "sigma").ravel()):
        raise UnsupportedError("with soft suppression")
    kept = pick(
        _kept(call, unsqueeze(boxes, 0), unsqueeze(scores, 0, 1), limit, overlap, call.optional(4)), 1, 2
    )
    results, count = [cast(kept, I32), *[take(scores, kept)] * call.kind.endswith("5")], kept.shape[0]
    if call.get("pad_to_max_output_size"):
        (wanted,) = call.sizes(2)
        results = [reshape(pad_axis(result, 0, 0, wanted - count), (wanted,)) for result in results]
    return [*results, *[sizes(count, I32)] * call.kind.endswith(("4", "5"))]


def best_of_all_classes(
    call: Call, boxes: Value, scores: Value, count: Dim, *parameters: Value
) -> tuple[Value, Value, Value, Value]:
    """Suppresses within each class, and takes the `count` best of each image, followed by zeros.

    `boxes` are `[images, positions, 1 or classes, 4]` and `scores` `[images, positions, classes]`. The
    `parameters` are the limit for a class, the largest overlap and the score to exceed. The results are the
    boxes, their scores, their places among `classes · positions` and how many were found.
    """
    images, positions, classes = scores.shape
    scores, every = move_axis(scores, 2, 1), move_axis(expand(boxes, (*scores.shape, 4)), 2, 1)
    if boxes.shape[2] == 1:
        kept = _kept(call, pick(boxes, 2, 0), scores, *parameters)
    else:
        rows = images * classes
        kept = _kept(
            call, reshape(every, (rows, positions, 4)), reshape(scores, (rows, 1, positions)), *parameters
        )
    groups = (images, classes, positions) if boxes.shape[2] == 1 else (images * classes, 1, positions)
    places = ravel([pick(kept, 1, column) for column in range(3)], groups)
    merit = Scatter(0)(full((scores.type.size,), -np.inf, scores.dtype), places, take(flat(scores), places))
    shortfall = dims.maximum(count - classes * positions, 0)
    merit = pad_axis(reshape(merit, (images, classes * positions)), 1, 0, shortfall, -np.inf)
    best, order = call.step.onnx_many(2, "TopK", merit, K=[count])
    is_found = best > -np.inf
    order = where(is_found, order, 0)
    chosen = GatherElements(1)(
        reshape(every, (images, classes * positions, 4)), expand(unsqueeze(order, 2), (images, count, 4))
    )
    return (
        where(unsqueeze(is_found, 2), chosen, 0),
        where(is_found, best, 0),
        order,
        total(cast(is_found, I64), 1),
    )


@means("CombinedNonMaxSuppression")
def suppress_combined(call: Call) -> list[Value]:
    boxes, scores, limit, _, overlap, least = call.operands
    (count,) = call.sizes(3)
    if call.get("pad_per_class"):
        count = dims.minimum(count, call.sizes(2)[0] * scores.shape[2])
    boxes, best, places, found = best_of_all_classes(call, boxes, scores, count, limit, overlap, least)
    boxes = clip(boxes, 0, 1) if call.get("clip_boxes", True) else boxes
    return [boxes, best, cast(places / scores.shape[1], F32), cast(found, I32)]
