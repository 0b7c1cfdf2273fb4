"""Channels first or last, and operators that move data between channels and space."""

from collections.abc import Callable

from fusewright.formats.onnx.operators.movement import space_to_depth
from fusewright.formats.paddle.call import Call, Reader, reads
from fusewright.ir import Value
from fusewright.ops.movement import move_axis, replace_at, reshape
from fusewright.ops.reduction import Reduce

#: How `transfer_layout` numbers the layouts.
_NHWC, _NCHW = 1, 2


def channels_first(read: Callable[[Call, Value], Value]) -> Reader:
    """Gives a reader its first operand channels-first, and puts its result back in the operation's layout."""

    def in_either_layout(call: Call) -> Value:
        if not call.channels_last or call.x.rank <= 2:
            return read(call, call.x)
        return move_axis(read(call, move_axis(call.x, -1, 1)), 1, -1)

    return in_either_layout


@reads("transfer_layout")
def read_transfer_layout(call: Call) -> Value:
    source, target = call.param("src_layout", -1), call.param("dst_layout")
    if source == target or target not in (_NHWC, _NCHW):
        return call.x
    return move_axis(call.x, 1, -1) if target == _NHWC else move_axis(call.x, -1, 1)


@reads("pixel_shuffle")
@channels_first
def read_pixel_shuffle(call: Call, x: Value) -> Value:
    return call.step.onnx("DepthToSpace", x, blocksize=call.param("upscale_factor"), mode="CRD")


@reads("pixel_unshuffle")
@channels_first
def read_pixel_unshuffle(call: Call, x: Value) -> Value:
    return space_to_depth(call.require, x, call.param("downscale_factor"), "CRD")


@reads("channel_shuffle shuffle_channel")
@channels_first
def read_channel_shuffle(call: Call, x: Value) -> Value:
    groups = call.param("groups|group")
    grouped = reshape(x, replace_at(x.shape, 1, groups, call.require.divisible(x.shape[1], groups)))
    return reshape(move_axis(grouped, 1, 2), x.shape)


@reads("maxout")
def read_maxout(call: Call) -> Value:
    x, axis, group = call.x, call.axis(call.x.rank, default=1), call.param("groups")
    grouped = reshape(x, replace_at(x.shape, axis, call.require.divisible(x.shape[axis], group), group))
    return Reduce((axis + 1,), "Max", keepdims=False)(grouped)
