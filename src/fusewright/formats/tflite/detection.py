"""The operator that ends an SSD detector: it decodes boxes against their anchors, and suppresses them."""

import numpy as np
from flatbuffers import flexbuffers

from fusewright.errors import UnsupportedError
from fusewright.formats.tensorflow.operators.call import Call
from fusewright.formats.tensorflow.operators.detection import best_of_all_classes
from fusewright.formats.tflite.operators import means
from fusewright.ir import Value, constant
from fusewright.ir.types import F32
from fusewright.ops.arrays import chunks, positions
from fusewright.ops.elementwise import cast, exp, maximum, where
from fusewright.ops.indexing import GatherElements
from fusewright.ops.movement import concat, narrow, unsqueeze
from fusewright.ops.reduction import ArgExtreme, Reduce


@means("TFLite_Detection_PostProcess")
def detections(call: Call) -> list[Value]:
    """The boxes, their classes, their scores and their number."""
    (encoded, scores, anchors), options = call.operands, flexbuffers.Loads(call.attributes["custom_options"])
    if options["max_classes_per_detection"] != 1:
        raise UnsupportedError("with several classes for each detection")
    scaled = narrow(encoded, 2, 0, 4) / constant([options[f"{name}_scale"] for name in "yxhw"], F32)
    (shifts, growths), (middles, sides) = chunks(scaled, 2, 2), chunks(anchors, 1, 2)
    centres, halves = shifts * sides + middles, exp(growths) * sides * 0.5
    boxes = unsqueeze(concat([centres - halves, centres + halves], 2), 2)
    # A first column for the background is left out.
    scores = narrow(scores, 2, scores.shape[2] - options["num_classes"], options["num_classes"])
    count, is_by_class = options["max_detections"], options.get("use_regular_nms")
    # A score that equals the threshold passes here, so the one to exceed is the next below.
    least = np.nextafter(np.float32(options["nms_score_threshold"]), -np.inf)
    limit = options.get("detections_per_class", 100) if is_by_class else count
    parameters = constant(limit), constant(options["nms_iou_threshold"], F32), constant(least, F32)
    merits = scores if is_by_class else Reduce((2,), "Max")(scores)
    boxes, best, places, found = best_of_all_classes(call, boxes, merits, count, *parameters)
    if is_by_class:
        classes = places / scores.shape[1]
    else:
        classes = GatherElements(1)(ArgExtreme(maximum, 2, keepdims=False, last=False)(scores), places)
    classes = where(positions(classes, 1) < unsqueeze(found, 1), classes, 0)
    return [boxes, cast(classes, F32), best, cast(found, F32)]
