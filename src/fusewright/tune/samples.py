"""What samples can prove, and how far a narrower model's outputs are from the right ones."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise, product

import numpy as np

from fusewright.ir import Array, Graph, Value, dims
from fusewright.ir.types import is_float
from fusewright.ops.elementwise import Cast
from fusewright.ops.movement import Concat, Reshape, Transpose
from fusewright.passes.sensitive import counts
from fusewright.verify.compare import MismatchError, output_error

#: For each output that joins several tensors, the index of each part.
type Parts = Mapping[str, Sequence[tuple[slice, ...]]]

#: A probability this close to 0 or 1 hardly moves with the logit behind it.
CERTAIN = 1e-3
#: Scores that all stay below this are those of a detector that has seen nothing.
FAINT = 1e-2
ALL_BUT_ZERO = 1e-6
#: A concatenation of more tensors is a stack of like ones, such as the steps of a sequence.
MAX_PARTS = 16


def saturation(outputs: Sequence[Mapping[str, Array]]) -> str | None:
    """Why these f32 outputs, one set for each sample, would hide an error. None if any would show it."""
    named = [(name, x) for each in outputs for name, x in each.items() if isinstance(x, np.ndarray)]
    floats = [(name, x) for name, x in named if is_float(x.dtype)]
    if floats:
        faults = {f"output {name!r} {fault}" if (fault := _fault(x)) else None for name, x in floats}
    else:
        values: dict[str, set[object]] = defaultdict(set)
        for name, x in named:
            values[name].update(np.unique(x)[:2].tolist())
        faults = {None if len(seen) > 1 else f"output {name!r} never varies" for name, seen in values.items()}
    if None in faults:
        return None
    reason = min(filter(None, faults), default="there is no output")
    return (
        f"on the samples, {reason}, which would hide any error; give real inputs that the model responds to"
    )


def _fault(output: Array) -> str | None:
    x = output[np.isfinite(output)].astype(np.float32)
    if not x.size:
        return "holds no number"
    low, high = float(x.min()), float(x.max())
    if max(high, -low) <= ALL_BUT_ZERO or (low >= 0 and high < FAINT and not _is_distribution(output)):
        return "is all but zero"
    is_certain = low >= 0 and 1 - CERTAIN < high <= 1 and np.minimum(x, 1 - x).max() < CERTAIN
    return "is saturated at 0 or 1" if is_certain else None


def _is_distribution(x: Array) -> bool:
    return any(np.allclose(x.sum(axis, np.float64), 1, atol=FAINT) for axis in range(x.ndim))


def error_of(got: Mapping[str, Array], want: Mapping[str, Array], parts: Parts | None = None) -> float:
    """The error figure of the outputs and their `parts`: infinite where a shape or a NaN differs.

    Label 999 is no nearer to 998 than to 5, so for such an output the share of wrong elements counts too.
    """
    try:
        errors = [output_error(got, want)]
        errors += [float(np.mean(got[name] != x)) for name, x in want.items() if counts(x.dtype) and x.size]
        for name, indices in (parts or {}).items():
            # A part that should be zero has no relative error, and counts with the whole.
            pairs = ((got[name][index], want[name][index]) for index in indices)
            errors += [output_error({name: a}, {name: b}) for a, b in pairs if b.any()]
    except MismatchError:
        return math.inf
    return max(errors)


def output_parts(graph: Graph) -> Parts:
    """Beside boxes in the hundreds, scores below 1 could all be lost with no trace in the whole error."""
    parts = {}
    for name, output in zip(graph.output_names, graph.outputs):
        borders: list[set[int]] = [set() for _ in output.shape]
        for axis, border in _borders(output) if is_float(output.dtype) else ():
            borders[axis].add(border)
        spans = [[slice(*span) for span in pairwise([0, *sorted(each), None])] for each in borders]
        if any(borders):
            parts[name] = list(product(*spans))
    return parts


def _borders(output: Value) -> Iterator[tuple[int, int]]:
    """The axes and positions at which concatenated tensors meet in `output`."""
    pending, seen = [(output, {axis: axis for axis in range(output.rank)})], set()
    while pending:
        value, axes = pending.pop()  # `axes` maps those of `value` to those of the output.
        if value in seen or not axes:
            continue
        seen.add(value)
        match value.op:
            case Concat(axis=axis) if axis in axes:
                sizes = [part.shape[axis] for part in value.operands]
                if len(sizes) <= MAX_PARTS and all(isinstance(size, int) for size in sizes):
                    yield from ((axes[axis], end) for end in accumulate(map(dims.as_number, sizes[:-1])))
                pending += [(part, {a: b for a, b in axes.items() if a != axis}) for part in value.operands]
            case Concat() | Cast():
                pending += [(part, axes) for part in value.operands]
            case Transpose(order=order):
                pending.append((value.operands[0], {order[a]: b for a, b in axes.items()}))
            case Reshape():
                kept = _kept_axes(value, value.operands[0])
                pending.append((value.operands[0], {old: axes[new] for new, old in kept if new in axes}))


def _kept_axes(new: Value, old: Value) -> Iterable[tuple[int, int]]:
    """The pairs of axes that a reshape leaves alone: of one size, with as many elements behind them."""
    return [
        (a, b)
        for a, b in product(range(new.rank), range(old.rank))
        if new.shape[a] == old.shape[b] and dims.product(new.shape[a:]) == dims.product(old.shape[b:])
    ]
