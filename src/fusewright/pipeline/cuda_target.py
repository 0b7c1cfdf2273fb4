"""The passes for a GPU. Precision is chosen between the two lists, while norms and attention are whole."""

from dataclasses import replace

from fusewright.ir import Value, constant, dims
from fusewright.ir.types import working_type
from fusewright.ops.convolution import Conv
from fusewright.ops.padding import Pad
from fusewright.ops.reduction import Fold
from fusewright.passes.simplify import simplify
from fusewright.pipeline.targets import ATTENTION, CLOSING, EXPOSURE, FUSION, LAYOUT, OPENING, Target
from fusewright.rewrite import Pass, Proposal, op, var

align_channels = Pass("align_channels", "Pads the few channels of an image to a whole vector.")
spread_pools = Pass("spread_pools", "Reduces a large image row by row, and then its rows.")

#: Four channels in half precision are the eight bytes that a GPU can copy without a register.
VECTOR = 4
FEW_CHANNELS = range(3, 16)
#: The pixels that one program reduces in less time than a second kernel takes to start.
SMALL_IMAGE = 2048


@align_channels.rule(op(Conv, name="conv"))
def pad_channels(root: Value, conv: Conv) -> Proposal:
    """Both the data and the weights get zeros, so no infinity meets a zero that was not there."""
    x, weights, *bias = root.operands
    channels = weights.shape[1]
    if not conv.channels_last or conv.groups > 1 or channels not in FEW_CHANNELS or channels % VECTOR == 0:
        return None

    def padded(value: Value, axis: int) -> Value:
        after = tuple(-channels % VECTOR if each == axis else 0 for each in range(value.rank))
        return Pad((0,) * value.rank, after)(value, constant(0, value.dtype))

    return conv(padded(x, x.rank - 1), padded(weights, 1), *bias)


@spread_pools.rule(op(Fold, var("x"), name="fold"))
def pool_rows_side_by_side(x: Value, fold: Fold) -> Proposal:
    """One program would read a whole image by itself."""
    if x.rank != 4 or fold.axes != (1, 2) or 1 in x.shape[1:3] or working_type(x.dtype) != x.dtype:
        return None
    is_small = dims.provably_le(x.shape[1] * x.shape[2], SMALL_IMAGE)
    return None if is_small else replace(fold, axes=(1,))(replace(fold, axes=(2,))(x))


BEFORE_PRECISION = Target("cuda", (*OPENING, *FUSION, *LAYOUT, *ATTENTION, align_channels, simplify))
AFTER_PRECISION = Target("cuda", (*EXPOSURE, spread_pools, *CLOSING))
