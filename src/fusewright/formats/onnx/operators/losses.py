"""Classification losses, which exported evaluation graphs contain."""

from fusewright.formats.onnx.call import Call, Results, reads
from fusewright.ir import Value, constant
from fusewright.ir.types import I64
from fusewright.ops.arrays import flat, take, total
from fusewright.ops.elementwise import cast, equal, where
from fusewright.ops.indexing import GatherElements
from fusewright.ops.movement import expand, replace_at, squeeze, unsqueeze
from fusewright.ops.normalization import widened
from fusewright.ops.reduction import Softmax


@reads("NegativeLogLikelihoodLoss")
def read_likelihood_loss(call: Call) -> Value:
    return _loss(call, widened(call[0]))


@reads("SoftmaxCrossEntropyLoss")
def read_cross_entropy_loss(call: Call) -> Results:
    logarithms = Softmax((1,), logarithm=True)(widened(call[0]))
    return _loss(call, logarithms), cast(logarithms, call[0].dtype)


def _loss(call: Call, logarithms: Value) -> Value:
    labels = cast(call.shaped(call[1], replace_at(logarithms.shape, 1)), I64)
    ignored = call.param("ignore_index")
    is_ignored = constant(False) if ignored is None else equal(labels, ignored)
    labels = where(is_ignored, 0, labels)
    weights = take(widened(call[2]), labels) if call.optional(2) else constant(1, logarithms.dtype)
    losses = where(is_ignored, 0, -squeeze(GatherElements(1)(logarithms, unsqueeze(labels, 1)), 1) * weights)
    reduction = call.param("reduction")
    call.require.that(reduction in ("none", "sum", "mean"), f"a known reduction, not {reduction!r}")
    if reduction != "none":
        losses = total(flat(losses), 0)
    if reduction == "mean":
        losses /= total(flat(expand(where(is_ignored, 0, weights), labels.shape)), 0)
    return cast(losses, call[0].dtype)
