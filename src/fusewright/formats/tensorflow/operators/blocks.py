"""Moving blocks of space to the channels or the batch. The latter is how TensorFlow spells dilation."""

import math
from dataclasses import dataclass, replace

from fusewright.formats.tensorflow.operators.call import Call, means
from fusewright.formats.tensorflow.operators.layers import is_channels_last
from fusewright.ir import Dim, Value, constant, dims
from fusewright.ops.composite import Composite
from fusewright.ops.convolution import Conv
from fusewright.ops.movement import (
    Reshape,
    inverse,
    move_axis,
    narrow,
    reshape,
    squeeze,
    transpose,
    unsqueeze,
)
from fusewright.ops.padding import Pad
from fusewright.ops.window import Slide


@means("DepthToSpace", "SpaceToDepth")
def shuffle_pixels(call: Call) -> Value:
    axis = -1 if is_channels_last(call) else 1
    y = call.step.onnx(call.kind, move_axis(call[0], axis, 1), blocksize=call.attributes["block_size"])
    return move_axis(y, 1, axis)


@dataclass(frozen=True)
class SpaceToBatch(Composite):
    """Pads the axes that follow the batch, and makes an image of each phase of their blocks."""

    blocks: tuple[int, ...]
    before: tuple[Dim, ...]
    after: tuple[Dim, ...]

    def decompose(self, x: Value) -> Value:
        count = len(self.blocks)
        x = Pad(*((0, *side, *[0] * (x.rank - count - 1)) for side in (self.before, self.after)))(
            x, constant(0, x.dtype)
        )
        space = [dims.floordiv(size, block) for size, block in zip(x.shape[1:], self.blocks)]
        batch, rest = x.shape[0], x.shape[count + 1 :]
        x = reshape(x, (batch, *(size for pair in zip(space, self.blocks) for size in pair), *rest))
        x = transpose(x, _phases_first(count, x.rank))
        return reshape(x, (batch * math.prod(self.blocks), *space, *rest))


def _phases_first(count: int, rank: int) -> tuple[int, ...]:
    """From `[batch, position, phase, position, phase, …]` to `[*phases, batch, *positions, …]`."""
    end = 2 * count + 1
    return (*range(2, end, 2), 0, *range(1, end, 2), *range(end, rank))


@means("SpaceToBatchND")
def space_to_batch(call: Call) -> Value:
    return SpaceToBatch(tuple(call.integers(1, "blocks")), *call.pairs(2))(call[0])


@means("BatchToSpaceND")
def batch_to_space(call: Call) -> Value:
    x, blocks, crops = call[0], tuple(call.integers(1, "blocks")), call.pairs(2)
    if dilated := _dilated_conv(x, blocks, *crops):
        return dilated
    count = len(blocks)
    batch = call.step.require.divisible(x.shape[0], math.prod(blocks))
    space, rest = [size * block for size, block in zip(x.shape[1:], blocks)], x.shape[count + 1 :]
    x = reshape(x, (*blocks, batch, *x.shape[1:]))
    x = reshape(transpose(x, inverse(_phases_first(count, x.rank))), (batch, *space, *rest))
    for axis, (size, before, after) in enumerate(zip(space, *crops, strict=True), start=1):
        x = narrow(x, axis, before, size - before - after)
    return x


def _dilated_conv(
    y: Value, blocks: tuple[int, ...], head: tuple[Dim, ...], tail: tuple[Dim, ...]
) -> Value | None:
    """The convolution that `y` holds the phases of. One of sequences works on images of one row."""
    is_sequence = _has_one_row(y, y.operands[0]) if isinstance(y.op, Reshape) else False
    y = y.operands[0] if is_sequence else y
    if not isinstance(conv := y.op, Conv) or not conv.channels_last:
        return None
    phases, *parameters = y.operands
    if is_sequence and isinstance(phases.op, Reshape) and _has_one_row(phases.operands[0], phases):
        phases = phases.operands[0]
    if not isinstance(split := phases.op, SpaceToBatch) or split.blocks != blocks:
        return None
    if len(blocks) + is_sequence != len(conv.slides) or any(s != Slide(s.size) for s in conv.slides):
        return None
    slides = list(conv.slides[:is_sequence])
    for slide, block, *amounts in zip(
        conv.slides[is_sequence:], blocks, split.before, head, split.after, tail
    ):
        before, after = amounts[0] - amounts[1], amounts[2] - amounts[3]
        if not (isinstance(before, int) and isinstance(after, int)) or min(before, after) < 0:
            return None
        slides.append(Slide(slide.size, dilation=block, pads=(before, after)))
    (x,), dilated = phases.operands, replace(conv, slides=tuple(slides))
    return squeeze(dilated(unsqueeze(x, 1), *parameters), 1) if is_sequence else dilated(x, *parameters)


def _has_one_row(sequence: Value, image: Value) -> bool:
    return sequence.rank == 3 and image.shape == (sequence.shape[0], 1, *sequence.shape[1:])
