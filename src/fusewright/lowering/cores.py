"""Matrix products, convolutions and pools as the cores of regions. All are channels-last by now."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from fusewright.ir import Dim, Node, Op, Shape, Value, dims
from fusewright.ir.types import I32
from fusewright.lowering.memory import View
from fusewright.lowering.region import (
    Bound,
    Contraction,
    Core,
    DequantizingContraction,
    IntegerContraction,
    Taps,
    Window,
)
from fusewright.ops.convolution import Conv
from fusewright.ops.elementwise import add
from fusewright.ops.matmul import matmul
from fusewright.ops.movement import replace_at
from fusewright.ops.pooling import Pool
from fusewright.ops.quantized_products import DequantizingMatMul, IntegerProduct
from fusewright.ops.window import Slide

#: A convolution over fewer channels than this reads them wherever they lie, if it needs no padding.
FEW_CHANNELS = 8


class Memory(Protocol):
    def view(self, value: Value) -> View: ...

    def contiguous(self, value: Value) -> View:
        """Like `view`, of a copy if need be."""


def domain_of(node: Node) -> Shape:
    """The shape of the result, except that the groups of a convolution get an axis of their own."""
    op, shape = node.op.product if isinstance(node.op, IntegerProduct) else node.op, node.output.shape
    if isinstance(op, Conv) and op.groups > 1 and not op.is_depthwise(node.inputs[1]):
        return (*shape[:-1], op.groups, dims.floordiv(shape[-1], op.groups))
    return shape


def core_of(node: Node, domain: Shape, memory: Memory) -> Core:
    op, operands = node.op, node.inputs
    match op:
        case IntegerProduct():
            plain = _plain(op.product, operands[:2], domain, memory)
            return IntegerContraction(**vars(replace(plain, dtype=I32)), zero=memory.view(operands[2]))
        case DequantizingMatMul():
            scales, zeros = (_weights(value, memory) for value in operands[2:])
            plain = _plain(matmul, operands[:2], domain, memory)
            return DequantizingContraction(**vars(plain), scales=scales, zeros=zeros, block=op.block)
    core = _plain(op, operands, domain, memory)
    return replace(core, layer=node.name) if isinstance(core, Contraction) else core


def _plain(op: Op, operands: Sequence[Value], domain: Shape, memory: Memory) -> Core:
    if isinstance(op, Conv | Pool):
        assert op.channels_last
        return _sliding(op, operands, domain, memory)
    a, b = operands
    assert b.rank > 1, "a pass gives every product its columns"
    left, right = memory.view(a), _weights(b, memory)
    rows = (1,) * (a.rank > 1)
    data = View(left.buffer, (*a.shape[:-1], 1), (*left.strides[:-1], 0), left.offset)
    weights = View(
        right.buffer,
        replace_at(b.shape, b.rank - 2, *rows),
        replace_at(right.strides, b.rank - 2, *rows),
        right.offset,
    )
    depth = a.shape[-1] if b.array is None else b.shape[-2]  # Equal, but stored weights tell the number.
    taps = Taps(depth, left.strides[-1], right.strides[-2])
    return Contraction(a.dtype, data.expanded(domain), weights.expanded(domain), (taps,))


def _weights(value: Value, memory: Memory) -> View:
    return memory.view(value) if value.array is None else View.of_constant(value.array, keep_order=True)


def _sliding(op: Conv | Pool, operands: Sequence[Value], domain: Shape, memory: Memory) -> Core:
    x = operands[0]
    assert len(operands) <= 2, "a pass makes the bias an addition"
    bounds = [
        _bound(axis, slide, x.shape[axis], domain[axis], op) for axis, slide in enumerate(op.slides, start=1)
    ]
    per_channel = isinstance(op, Pool) or op.is_depthwise(operands[1])
    source = memory.view(x)
    reads_in_place = not per_channel and not any(bounds) and dims.provably_le(x.shape[-1], FEW_CHANNELS)
    if not (source.has_contiguous_rows or reads_in_place):
        source = memory.contiguous(x)
    image, *pixel, channel = source.strides
    offset = source.offset - sum(bound.before * stride for bound, stride in zip(bounds, pixel) if bound)
    steps = (image, *(stride * slide.stride for stride, slide in zip(pixel, op.slides)))
    kernel = _weights(operands[1], memory) if isinstance(op, Conv) else None
    taps = tuple(
        Taps(
            slide.size,
            stride * slide.dilation,
            kernel.strides[axis] if kernel else 0,
            slide.stride,
            slide.dilation,
            bound,
        )
        for axis, (slide, stride, bound) in enumerate(zip(op.slides, pixel, bounds), start=2)
    )

    def weight_view(*strides: Dim) -> View:
        assert kernel
        return View(kernel.buffer, domain, (0,) * len(steps) + strides, kernel.offset)

    if per_channel:
        data = View(source.buffer, domain, (*steps, channel), offset)
        weights, combine = (weight_view(kernel.strides[0]), add) if kernel else (None, op.combine)  # type: ignore[union-attr]
        return Window(x.dtype, data, weights, taps, combine)
    assert kernel
    depth, (filter_stride, depth_stride) = kernel.shape[1], kernel.strides[:2]
    grouped = len(domain) > x.rank
    data = View(source.buffer, domain, (*steps, *[depth * channel] * grouped, 0), offset)
    weights = weight_view(*[domain[-1] * filter_stride] * grouped, filter_stride)
    return Contraction(x.dtype, data, weights, (*taps, Taps(depth, channel, depth_stride)))


def _bound(axis: int, slide: Slide, size: Dim, positions: Dim, op: Conv | Pool) -> Bound | None:
    """None if every window lies within the data."""
    before, after = slide.padding(size)
    beyond = (positions - 1) * slide.stride + slide.extent - before - size
    # A pool's last window may start up to a stride later than its padding allows.
    most_beyond = dims.bounds(after)[1] + (slide.stride - 1) * isinstance(op, Pool)
    overhang = int(dims.bounds(before)[1]), int(max(min(dims.bounds(beyond)[1], most_beyond), 0))
    return Bound(axis, before, size, overhang) if any(overhang) else None
