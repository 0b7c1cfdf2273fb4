"""cuBLAS, cuDNN and PyTorch's attention, for the cores that they can compute. A kernel does the epilogue."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import torch

from fusewright.cuda.kernels.contraction import DOT_TYPES, split_axes
from fusewright.cuda.kernels.source import Setting
from fusewright.cuda.stages import Stages, Tensors, allocation, epilogue
from fusewright.ir import Dim, TensorType, dims
from fusewright.ir.types import BF16, F16, is_float
from fusewright.lowering.axes import merge_axes
from fusewright.lowering.memory import View
from fusewright.lowering.region import Attending, Contraction, Core, Region
from fusewright.lowering.terms import Apply, Literal, Load, Term
from fusewright.ops.elementwise import Cast, add, div, mul
from fusewright.ops.movement import inverse

#: PyTorch's fused attention takes its rows to be aligned to 16 bytes.
_HALVES_PER_VECTOR = 8


def products(region: Region, core: Contraction, setting: Setting) -> dict[str, Callable[[], Stages]]:
    if type(core) is not Contraction or core.dtype not in DOT_TYPES or not _is_plain(region, core, setting):
        return {}
    offers = {"cuBLAS": _matmul(region, core, setting), "cuDNN": _convolution(region, core, setting)}
    return {name: offer for name, offer in offers.items() if offer}


def attentions(region: Region, core: Attending, setting: Setting) -> dict[str, Callable[[], Stages]]:
    """Only without a mask, since PyTorch has its own idea of a row in which all is hidden."""
    if (scale := _scale(core.scores.result)) is None:
        return {}
    product, domain = core.product, region.domain
    if (
        core.dtype not in (F16, BF16)
        or core.zeroes_nan
        or len(domain) != 4
        or product.weights.strides[2] != 0
    ):
        return {}
    if not (_is_plain(region, core, setting) and _is_plain(core.scores, product, setting)):
        return {}
    heads, keys, features = domain[:2], core.depth, product.depth
    query = _restrided(product.data, (*domain[:3], features), (*product.data.strides[:3], 1))
    key = _restrided(
        product.weights,
        (*heads, keys, features),
        (*product.weights.strides[:2], product.weights.strides[3], 1),
    )
    value = _restrided(
        core.weights, (*heads, keys, domain[3]), (*core.weights.strides[:2], core.taps[0].weight_stride, 1)
    )
    if any(
        setting.number(n) % _HALVES_PER_VECTOR
        for v in (query, key, value)
        for n in (v.offset, *v.strides[:3])
    ):
        return {}
    # PyTorch's fused kernels write the heads of a position side by side.
    result = _temporary(region, core, (0, 2, 1, 3))

    def attend(tensors: Tensors) -> None:
        q, k, v = (_tensor(tensors, view, setting) for view in (query, key, value))
        attended = torch.nn.functional.scaled_dot_product_attention(q, k, v, scale=scale)
        tensors[result.buffer] = attended.transpose(1, 2).contiguous().view(-1)

    return {"PyTorch attention": lambda: [attend, epilogue(region, [result], setting)]}


def _scale(scores: Term) -> float | None:
    """The positive factor between the product and the scores, if that is all there is between them."""
    match scores:
        case Contraction():
            return 1.0
        case Apply(op=Cast(), arguments=(inner,)) if is_float(scores.dtype):
            return _scale(inner)
        case Apply(op=op, arguments=(inner, Literal(value=n))) if op in (mul, div) and n > 0:
            return (scale := _scale(inner)) and (scale * float(n) if op == mul else scale / float(n))
    return None


def _matmul(region: Region, core: Contraction, setting: Setting) -> Callable[[], Stages] | None:
    *window, summed = core.taps
    if any(taps.count != 1 or taps.bound for taps in window):
        return None
    groups = (*split_axes(core), [len(region.domain) - 1])

    def matrices(view: View) -> View | None:
        """As `[batch, row, column]`, if each of these steps evenly."""
        runs = [merge_axes(axes, [view]) for axes in groups]
        shape = tuple(dims.product(run.size for run in found) for found in runs)
        strides = tuple(view.strides[found[0].inner] if found else 0 for found in runs)
        return _restrided(view, shape, strides) if all(len(found) < 2 for found in runs) else None

    data, weights, output = map(matrices, (core.data, core.weights, region.output))
    if not data or not weights:
        return None
    batch, rows, columns = data.shape
    left = _restrided(data, (batch, rows, summed.count), (*data.strides[:2], summed.data_stride))
    right = _restrided(
        weights,
        (batch, summed.count, columns),
        (weights.strides[0], summed.weight_stride, weights.strides[2]),
    )
    bias = _bias(region, core) if batch == 1 else None

    @_full_precision()
    def multiply(target: View, bias: View | None, tensors: Tensors) -> None:
        a, b, out = (_tensor(tensors, view, setting) for view in (left, right, target))
        if bias:
            torch.addmm(_tensor(tensors, bias, setting), a[0], b[0], out=out[0])
        else:
            torch.bmm(a, b, out=out)

    if output and output.is_contiguous and (bias or region.result is core):
        return lambda: [partial(multiply, output, bias)]
    result = _temporary(region, core, [axis for axes in groups for axis in axes])
    product = partial(multiply, View.of(result.buffer, data.shape), None)
    return lambda: [allocation(result.buffer, setting), product, epilogue(region, [result], setting)]


def _bias(region: Region, core: Contraction) -> View | None:
    """If adding one is all of the epilogue, which cuBLAS then does itself."""
    match region.result:
        case Apply(op=op, arguments=(first, Load(view=view, lookups=(), guard=None))) if op == add:
            if first is core and set(view.strides[:-1]) <= {0} and view.strides[-1] == 1:
                return _restrided(view, view.shape[-1:], (1,))
    return None


def _convolution(region: Region, core: Contraction, setting: Setting) -> Callable[[], Stages] | None:
    *window, channels = core.taps
    domain, data, weights, number = region.domain, core.data, core.weights, setting.number
    if not 1 <= len(window) <= 3:
        return None
    groups = domain[-2] if len(domain) > len(window) + 2 else 1
    sizes, pixels, padding = [], [], []
    for positions, taps in zip(domain[1:], window):
        reach = (taps.count - 1) * taps.dilation + 1
        before, size = (
            (taps.bound.before, taps.bound.extent)
            if taps.bound
            else (0, (positions - 1) * taps.stride + reach)
        )
        if number(size + 2 * before - reach) // taps.stride + 1 != number(positions) or not number(size):
            return None  # cuDNN pads both ends alike.
        sizes.append(size)
        pixels.append(dims.floordiv(taps.data_stride, taps.dilation))
        padding.append(number(before))
    offset = data.offset + sum(before * pixel for before, pixel in zip(padding, pixels))
    # Both are channels-last.
    x = View(
        data.buffer,
        (domain[0], *sizes, groups * channels.count),
        (data.strides[0], *pixels, channels.data_stride),
        offset,
    )
    filters = View(
        weights.buffer,
        (groups * domain[-1], *core.counts),
        (weights.strides[-1], *(taps.weight_stride for taps in core.taps)),
        weights.offset,
    )
    if not filters.is_contiguous or (groups != 1 and weights.strides[-2] != domain[-1] * core.depth):
        return None
    result = _temporary(region, core, range(len(domain)))
    strides, dilations = [taps.stride for taps in window], [taps.dilation for taps in window]

    @_full_precision()  # What cuDNN cannot take, PyTorch gives to cuBLAS.
    def convolve(tensors: Tensors) -> None:
        image, kernel = (_tensor(tensors, view, setting).movedim(-1, 1) for view in (x, filters))
        # Unlike `conv2d`, this takes cuDNN's settings as arguments, and not from the process.
        y = torch._convolution(
            image,
            kernel,
            None,
            strides,
            padding,
            dilations,
            transposed=False,
            output_padding=[0] * len(window),
            groups=number(groups),
            benchmark=True,
            deterministic=True,
            cudnn_enabled=True,
            allow_tf32=False,
        )
        tensors[result.buffer] = y.movedim(1, -1).contiguous().view(-1)

    return lambda: [convolve, epilogue(region, [result], setting)]


def _is_plain(region: Region, core: Core, setting: Setting) -> bool:
    """PyTorch has no negative strides, and empty work needs no library."""
    assert core.weights
    strides = [*core.data.strides, *core.weights.strides]
    strides += [stride for taps in core.taps for stride in (taps.data_stride, taps.weight_stride)]
    return (
        min(map(setting.number, strides)) >= 0
        and setting.number(dims.product(region.domain) * core.depth) > 0
    )


def _restrided(view: View, shape: tuple[Dim, ...], strides: tuple[Dim, ...]) -> View:
    return View(view.buffer, shape, strides, view.offset)


def _temporary(region: Region, core: Core, order: Sequence[int]) -> View:
    """For the core's result, with the domain's axes in this order in memory."""
    stored = TensorType(core.dtype, tuple(region.domain[axis] for axis in order))
    return View.allocate(stored).transposed(inverse(tuple(order)))


def _tensor(tensors: Tensors, view: View, setting: Setting) -> torch.Tensor:
    shape, strides = (list(map(setting.number, sizes)) for sizes in (view.shape, view.strides))
    dense = 1
    for axis in reversed(range(len(shape))):  # PyTorch tells layouts by the strides of all axes.
        strides[axis] = dense if shape[axis] == 1 else strides[axis]
        dense = max(dense, strides[axis] * shape[axis])
    return tensors[view.buffer].as_strided(shape, strides, setting.number(view.offset))


@contextmanager
def _full_precision() -> Iterator[None]:
    """No TF32, and no partial sums in half precision. cuBLAS takes these settings from the process."""
    settings = torch.backends.cuda.matmul
    unwanted = {
        "fp32_precision": ("tf32", "ieee"),
        "allow_fp16_reduced_precision_reduction": (True, False),
        "allow_bf16_reduced_precision_reduction": (True, False),
        "allow_fp16_accumulation": (True, False),
    }
    changed = {name: pair for name, pair in unwanted.items() if getattr(settings, name) == pair[0]}
    for name, (_, wanted) in changed.items():
        setattr(settings, name, wanted)
    try:
        yield
    finally:
        for name, (theirs, _) in changed.items():
            setattr(settings, name, theirs)
        if "fp32_precision" in changed:  # If it was inherited, it must go on following the general setting.
            settings.fp32_precision = "none"
            if settings.fp32_precision != "tf32":
                settings.fp32_precision = "tf32"
