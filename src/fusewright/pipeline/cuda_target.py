"""The passes for a GPU. Precision is chosen between the two lists, while norms and attention are whole."""

from dataclasses import replace

from fusewright.ir import Value, constant, dims
from fusewright.ir.types import working_type
from fusewright.ops.convolution import Conv
from fusewright.ops.padding import Pad
from fusewright.ops.reduction import Fold
from fusewright.passes.activations import fuse_activations
from fusewright.passes.affine import fold_affine
from fusewright.passes.common import merge_common
from fusewright.passes.control import hoist_invariants, simplify_control
from fusewright.passes.decompose import expose_layout, inline_imported
from fusewright.passes.discarded import skip_discarded
from fusewright.passes.kernels import expose_epilogues, keep_attention
from fusewright.passes.layout import channels_last
from fusewright.passes.movement import fuse_repeats
from fusewright.passes.normalization import fuse_norms
from fusewright.passes.padding import fold_padding
from fusewright.passes.quantized import keep_quantized, unpack_in_kernel
from fusewright.passes.simplify import fold_views, simplify, widen_weights
from fusewright.passes.transformer import explain_attention, fuse_transformer, pack_projections, share_heads
from fusewright.pipeline.targets import Target
from fusewright.rewrite import Pass, Proposal, op, var

align_channels = Pass("align_channels", "Pads the few channels of an image to a whole vector.", listed=False)
spread_pools = Pass("spread_pools", "Reduces a large image row by row, and then its rows.", listed=False)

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


BEFORE_PRECISION = Target(
    "cuda",
    (
        *(inline_imported, simplify, simplify_control),
        *(keep_quantized, simplify, unpack_in_kernel, widen_weights),
        *(simplify, merge_common, fuse_activations, fuse_norms, fold_affine, fold_padding, fuse_repeats),
        *(expose_layout, simplify, channels_last),
        *(fuse_transformer, explain_attention, simplify, skip_discarded, merge_common),
        *(share_heads, pack_projections, align_channels, simplify),
    ),
)
AFTER_PRECISION = Target(
    "cuda",
    (
        *(keep_attention, simplify, simplify_control, hoist_invariants),
        *(expose_epilogues, spread_pools, fold_views, simplify, merge_common),
    ),
)
