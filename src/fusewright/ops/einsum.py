"""Einstein summation, as matrix products from left to right."""

from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass

from fusewright.ir import Dim, Require, Value, dims
from fusewright.ir.types import I32, I64, is_float
from fusewright.ops.arrays import take, total
from fusewright.ops.elementwise import cast
from fusewright.ops.matmul import matmul
from fusewright.ops.movement import expand, reshape, transpose
from fusewright.ops.normalization import widened
from fusewright.ops.sizes import Iota


@dataclass(frozen=True)
class _Term:
    value: Value
    #: A letter for each axis. Those of an ellipsis are numbered from the right.
    labels: Sequence[str]

    def sizes(self, labels: Sequence[str]) -> tuple[Dim, ...]:
        return tuple(self.value.shape[self.labels.index(label)] for label in labels)

    def arranged(self, labels: Sequence[str]) -> Value:
        return transpose(self.value, map(self.labels.index, labels))


def einsum(require: Require, equation: str, operands: Sequence[Value]) -> Value:
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    terms = [
        _Term(
            widened(value) if is_float(value.dtype) else value,
            _labels(text, value.rank - len(text.replace("...", ""))),
        )
        for text, value in zip(inputs.split(","), operands, strict=True)
    ]
    require.that(all(len(term.labels) == term.value.rank for term in terms), "a label for each axis")
    counts = Counter(label for term in terms for label in term.labels)
    if not arrow:
        output = "..." + "".join(sorted(label for label in counts if label.isalpha() and counts[label] == 1))
    wanted = _labels(output, sum(label.isdigit() for label in counts))
    result, *rest = (_without_repeats(require, term) for term in terms)
    while rest:
        other, *rest = rest
        result = _contract(
            require, result, other, {*wanted, *(label for term in rest for label in term.labels)}
        )
    return cast(_summed(result, wanted).arranged(wanted), operands[0].dtype)


def product(a: Value, b: Value) -> Value:
    """`matmul` for every numeric type. Integers wrap around alike whatever their width and sign."""
    if is_float(a.dtype) or a.dtype != b.dtype:
        return matmul(a, b)
    wide = I64 if a.dtype.itemsize > I32.itemsize else I32
    return cast(matmul(cast(a, wide), cast(b, wide)), a.dtype)


def _labels(text: str, unnamed: int) -> list[str]:
    before, ellipsis, after = text.partition("...")
    if not all(map(str.isalpha, before + after)):
        raise ValueError(f"{text!r} is not a list of axes")
    return [*before, *(map(str, reversed(range(unnamed))) if ellipsis else ()), *after]


def _without_repeats(require: Require, term: _Term) -> _Term:
    """Takes the diagonal of the axes that share a label."""
    for label in dict.fromkeys(term.labels):
        same = [axis for axis, other in enumerate(term.labels) if other == label]
        if len(same) == 1:
            continue
        others = [axis for axis in range(term.value.rank) if axis not in same]
        shape, size = term.value.shape, term.value.shape[same[0]]
        for axis in same:
            require.equal(shape[axis], size)
        cube = transpose(term.value, (*others, *same))
        cube = reshape(cube, (*cube.shape[: len(others)], dims.product([size] * len(same))))
        stride = sum(dims.product([size] * power) for power in range(len(same)))
        term = _Term(take(cube, Iota(size)() * stride, -1), [*(term.labels[axis] for axis in others), label])
    return term


def _summed(term: _Term, kept: Container[str]) -> _Term:
    axes = (axis for axis, label in enumerate(term.labels) if label not in kept)
    return _Term(total(term.value, *axes), [label for label in term.labels if label in kept])


def _contract(require: Require, a: _Term, b: _Term, kept: set[str]) -> _Term:
    a, b = _summed(a, kept.union(b.labels)), _summed(b, kept.union(a.labels))
    batch = [label for label in a.labels if label in b.labels and label in kept]
    inner = [label for label in a.labels if label not in kept]
    rows, columns = ([label for label in x.labels if label not in y.labels] for x, y in ((a, b), (b, a)))
    depth = require.broadcast(a.sizes(inner), b.sizes(inner))
    left = expand(a.arranged([*batch, *rows, *inner]), (*a.sizes(batch + rows), *depth))
    right = expand(b.arranged([*batch, *inner, *columns]), (*b.sizes(batch), *depth, *b.sizes(columns)))
    left = reshape(left, (*a.sizes(batch), dims.product(a.sizes(rows)), dims.product(depth)))
    right = reshape(right, (*b.sizes(batch), dims.product(depth), dims.product(b.sizes(columns))))
    y = product(left, right) if inner else left * right
    return _Term(reshape(y, (*y.shape[:-2], *a.sizes(rows), *b.sizes(columns))), [*batch, *rows, *columns])
