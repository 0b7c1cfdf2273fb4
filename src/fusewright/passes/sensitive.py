"""Which nodes must keep single precision, whatever error the user accepts. Nested graphs are included."""

from collections.abc import Iterable, Iterator, Sequence

import ml_dtypes
import numpy as np

from fusewright.ir import Array, DType, Graph, Value, dims
from fusewright.ir.types import I32, is_float, is_integer, value_range
from fusewright.ops.activations import HardSigmoid, reciprocal, sigmoid
from fusewright.ops.control import Loop
from fusewright.ops.convolution import Convolution
from fusewright.ops.elementwise import Cast, cos, div, erf, exp, log, maximum, minimum, mul, power, sin, tanh
from fusewright.ops.foreign import Opaque
from fusewright.ops.functions import tan
from fusewright.ops.layers import MultiHeadAttention, ResidualNorm
from fusewright.ops.matmul import Gemm, MatMul
from fusewright.ops.normalization import GroupNorm, InstanceNorm, LayerNorm
from fusewright.ops.quantized_products import DequantizingMatMul
from fusewright.ops.reduction import Fold, Reduce, Softmax
from fusewright.ops.sequential import Accumulate
from fusewright.ops.sizes import NameSizes, ReadSizes
from fusewright.ops.transformer import Attention, RmsNorm
from fusewright.passes.flow import Flow, Step, deciders

#: A constant this large hides what it is added to. The mildest mask in common use is -10,000.
MASKING = 1e4
#: A product over this few terms transforms coordinates, or is the outer product behind rotary angles.
FEW_TERMS = 4
#: Attention's query, key and value. Its masks follow, and keep their own type.
ATTENDED = 3

NORMS = (LayerNorm, RmsNorm, GroupNorm, InstanceNorm, ResidualNorm)
ATTENTIONS = (Attention, MultiHeadAttention)
_PERIODIC = (sin, cos, tan)
_TAMING = (*_PERIODIC, tanh, erf, sigmoid, log)


class Sensitivity:
    """The analyses of one graph. They find ports as well as nodes."""

    def __init__(self, graph: Graph) -> None:
        self._flow = Flow(graph, opened=True)

    @property
    def reasons(self) -> dict[Step, str]:
        """The steps that no narrower type suits, each with why."""
        return {
            **dict.fromkeys(self.positional(), "it computes positions or masks"),
            **dict.fromkeys(self.feeding_sizes(), "it decides a size"),
        }

    def feeding_sizes(self) -> set[Step]:
        """The steps whose numbers decide a size, which no error figure would describe a change in.

        What NonZero, NMS or a predicted duration counts is such a size, and so are the rounds of a loop and
        the choice between branches that differ in size. The ranking within a TopK of fixed length is not.
        """
        flow = self._flow
        readers = (step for step in flow.steps if isinstance(step.op, ReadSizes | Opaque) and step.op.defines)
        sizes = [value for step in readers for value in step.inputs]
        chosen_by = {value: deciders(node) for node in flow.controls for value in node.outputs}
        for node in flow.controls:
            if isinstance(node.op, Loop) or node.op.defines:
                sizes += deciders(node)

        def causes(step: Step) -> list[Value]:
            choices = (cause for value in step.outputs for cause in chosen_by.get(value, ()))
            return [*_data(step), *choices]

        return flow.visible(flow.before(sizes, causes))

    def positional(self) -> set[Step]:
        """The arithmetic that yields positions, angles, sizes and masks, and that which applies them."""
        flow = self._flow
        ends = [step for step in flow.steps if step.op in _PERIODIC or _makes_index(step)]
        exact = [value for step in ends for value in step.inputs]
        exact += [value for step in flow.steps for value in _may_be_masked(step)]
        leading = flow.before(_floats(exact), lambda step: None if is_layer(step) else _floats(_data(step)))
        starts = [step for step in flow.steps if _reads_index(step) or _reads_mask(step)]
        return flow.visible([*ends, *leading, *self._spread(starts)])

    def out_of_range(self, dtype: DType) -> set[Step]:
        """The steps whose numbers may not fit `dtype`: squares, sums, epsilons and what is made of them."""
        steps = self._flow.steps
        misfits = [step for step in steps if not all(fits(array, dtype) for array in _extremes(step))]
        growing = [step for step in (*filter(_grows, steps), *misfits) if not is_layer(step)]
        return self._flow.visible([*misfits, *self._spread(growing)])

    def _spread(self, starts: Sequence[Step]) -> set[Step]:
        """`starts`, and what follows until the numbers are ordinary again."""

        def unbounded(step: Step) -> list[Value] | None:
            return None if is_layer(step) else [] if _tames(step) else _floats(step.outputs)

        results = (value for step in starts for value in unbounded(step) or ())
        return {*starts, *self._flow.after(results, unbounded)}


def is_layer(step: Step) -> bool:
    """Whether it is a product that sums many terms: what a narrow type makes faster."""
    if isinstance(step.op, MatMul):
        return not dims.provably_le(step.inputs[0].shape[-1], FEW_TERMS)
    return isinstance(step.op, (Convolution, Gemm, DequantizingMatMul, *ATTENTIONS))


def fits(array: Array, dtype: DType) -> bool:
    """Whether rounding to `dtype` changes no element by more than a last place of the largest."""
    limits = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    peak = _peak(array)
    return peak == 0 or float(limits.smallest_normal) <= peak <= float(limits.max)


def _peak(array: Array) -> float:
    return float(max(np.fmax.reduce(array, None, initial=0), -np.fmin.reduce(array, None, initial=0)))


def _data(step: Step) -> Sequence[Value]:
    return step.inputs[-1:] if isinstance(step.op, NameSizes) else step.inputs


def _floats(values: Iterable[Value]) -> list[Value]:
    return [value for value in values if is_float(value.dtype)]


def _constants(step: Step) -> Iterator[Array]:
    operands = step.inputs[:ATTENDED] if isinstance(step.op, Attention) else step.inputs
    return (value.array for value in _floats(operands) if value.array is not None)


def _extremes(step: Step) -> Iterator[Array]:
    """Its constants, and the largest pixel that it may turn into a float: f16 ends just short of uint16."""
    yield from _constants(step)
    if isinstance(step.op, Cast) and is_float(step.op.to) and is_integer(source := step.inputs[0].dtype):
        yield np.array(value_range(source), float)


def counts(dtype: DType) -> bool:
    """Whether it holds indices, labels or sizes. Narrower integers are quantized numbers or pixels."""
    return is_integer(dtype) and dtype.itemsize >= I32.itemsize


def _makes_index(step: Step) -> bool:
    return isinstance(step.op, Cast) and is_float(step.inputs[0].dtype) and counts(step.op.to)


def _reads_index(step: Step) -> bool:
    return isinstance(step.op, Cast) and counts(step.inputs[0].dtype) and is_float(step.op.to)


def _reads_mask(step: Step) -> bool:
    return not is_layer(step) and any(_peak(array) >= MASKING for array in _constants(step))


def _may_be_masked(step: Step) -> Sequence[Value]:
    """A mask may also be an input of the model, whose numbers nothing tells."""
    if isinstance(step.op, ATTENTIONS):
        return step.inputs[ATTENDED:]
    begins_softmax = isinstance(step.op, Fold) and step.op.combine == maximum
    return step.inputs if begins_softmax or isinstance(step.op, Softmax) else ()


def _grows(step: Step) -> bool:
    match step.op:
        case Fold(combine=combine) | Accumulate(combine=combine):
            return combine not in (maximum, minimum)
        case Reduce(kind=kind):
            return kind not in ("Max", "Min", "Mean")
    is_square = step.op == mul and step.inputs[0] is step.inputs[1]
    is_reciprocal = step.op == reciprocal or (step.op == div and step.inputs[0].array is not None)
    return is_square or is_reciprocal or step.op in (exp, power)


def _tames(step: Step) -> bool:
    """Whether it ends a normalization, or has a bounded result."""
    if step.op in (mul, div):
        return not _grows(step) and all(value.array is None for value in step.inputs)
    return step.op in _TAMING or isinstance(step.op, (Softmax, HardSigmoid, *NORMS))
