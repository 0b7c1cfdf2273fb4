"""Spells dimension expressions as ONNX arithmetic on the shapes of tensors that already exist."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
from onnx import helper

from fusewright.errors import UnsupportedError
from fusewright.formats.onnx.emitter import Emitter, Tensor, writes
from fusewright.ir import Dim, Symbol, Value, dims
from fusewright.ir.dims import Atom, Function, Monomial
from fusewright.ir.types import I64
from fusewright.ops.elementwise import cast
from fusewright.ops.movement import reshape
from fusewright.ops.sizes import ReadSizes, Sizes


@writes(Sizes)
def write_sizes(emit: Emitter, op: Sizes) -> Tensor:
    if all(isinstance(element, int) for element in op.elements):
        return emit.constant(op.evaluate())
    tensor = _spell(emit, op.elements, op.shape)
    return (
        tensor if op.dtype == I64 else emit.once("Cast", tensor, to=helper.np_dtype_to_tensor_dtype(op.dtype))
    )


@writes(ReadSizes)
def write_read_sizes(emit: Emitter, op: ReadSizes, x: Value) -> Tensor:
    flat = emit.tensor(cast(reshape(x, (len(op.symbols),)), I64))
    for position, symbol in enumerate(op.symbols):
        emit.dim_vectors[dims.of_atom(symbol)] = (flat, len(op.symbols), position)
    return emit.tensor(x)


def _spell(emit: Emitter, elements: Sequence[Dim], shape: tuple[int, ...]) -> Tensor:
    """One Gather picks every element from the concatenation of the vectors that hold them."""
    numbers = list(dict.fromkeys(element for element in elements if isinstance(element, int)))
    pool: dict[Tensor, int] = {}
    total, indices = 0, []
    for element in elements:
        if isinstance(element, int):
            vector, length, position = emit.constant(numbers, I64), len(numbers), numbers.index(element)
        else:
            vector, length, position = _locate(emit, element)
        if vector not in pool:
            pool[vector], total = total, total + length
        indices.append(pool[vector] + position)
    joined = emit.once("Concat", *pool, axis=0) if len(pool) > 1 else next(iter(pool))
    if shape == (total,) and indices == list(range(total)):
        return joined
    return emit.once("Gather", joined, emit.constant(np.reshape(indices, shape), I64))


def _locate(emit: Emitter, dim: Dim) -> tuple[Tensor, int, int]:
    """A vector that holds `dim`, its length, and the position in it."""
    if dim in emit.dim_vectors:
        return emit.dim_vectors[dim]
    if dim in emit.dim_sources:
        tensor, rank, axis = emit.dim_sources[dim]
        return emit.once("Shape", tensor), rank, axis
    first, *others = sorted(dims.terms_of(dim), key=lambda term: term[1] < 0)
    total = _term(emit, *first)
    for monomial, coefficient in others:
        total = emit.once("Add" if coefficient > 0 else "Sub", total, _term(emit, monomial, abs(coefficient)))
    return total, 1, 0


def _term(emit: Emitter, monomial: Monomial, coefficient: int) -> Tensor:
    factors = [_atom(emit, atom) for atom in monomial]
    factors += [emit.constant([coefficient], I64)] if coefficient != 1 or not monomial else []
    return reduce(lambda a, b: emit.once("Mul", a, b), factors)


def _single(emit: Emitter, dim: Dim) -> Tensor:
    return _spell(emit, [dim], (1,))


def _atom(emit: Emitter, atom: Atom) -> Tensor:
    if (dim := dims.of_atom(atom)) in emit.dim_sources or dim in emit.dim_vectors:
        return _single(emit, dim)
    if isinstance(atom, Symbol):
        raise UnsupportedError(f"the size {atom} is not that of any tensor, so ONNX cannot refer to it")
    a, b = _single(emit, atom.left), _single(emit, atom.right)
    match atom.function:
        case Function.MOD:
            return emit.once("Mod", a, b)
        case Function.FLOORDIV:  # Div truncates, which is the same once the remainder is gone.
            exact = a if dims.provably_le(0, atom.left) else emit.once("Sub", a, emit.once("Mod", a, b))
            return emit.once("Div", exact, b)
        case Function.BROADCAST:
            return emit.once("Where", emit.once("Equal", a, _single(emit, 1)), b, a)
    if emit.opset >= 12:
        return emit.once(atom.function.name.title(), a, b)
    return emit.once("Where", emit.once("Less", a, b), *((a, b) if atom.function is Function.MIN else (b, a)))
