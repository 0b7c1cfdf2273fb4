"""Words of narrow numbers, and their dot products."""

from collections.abc import Sequence

from fusewright.cpu.isa import Dot
from fusewright.cpu.lang.memory import Lanes, Pointer, narrow, stored_type, widen
from fusewright.cpu.lang.values import Val, fma, llvm_type
from fusewright.ir import DType
from fusewright.ir.types import BF16, F32, I16, I32, is_float


def sum_type(dot: Dot) -> DType:
    return F32 if is_float(dot.data) else I32


def word_type(dot: Dot) -> DType:
    return F32 if dot.data == F32 else I32


def load_words(dot: Dot, weights: Pointer, width: int) -> Val:
    """A vector of words, from weights that may be stored more narrowly than the instruction takes them."""
    if weights.dtype == dot.weights:
        return weights.to(word_type(dot)).load(Lanes(width))
    return weights.load(Lanes(width * dot.count)).astype(dot.weights).bits_as(word_type(dot))


def dot_product(dot: Dot, data: Val, weights: Val, total: Val | None = None) -> Val:
    """In each lane, the products of the numbers in the two words, added up and to any `total`."""
    operands = (data.spread(weights.lanes), dot.data), (weights, dot.weights)
    start = Val.literal(data.code, 0, sum_type(dot), weights.lanes)
    result = start if total is None or not dot.accumulates else total
    if dot.widening:
        result = joined_products(dot, [data], [weights])
    elif dot.intrinsic:
        result = _call(dot.intrinsic, result, [result] * dot.accumulates, operands)
    else:
        for x, w in zip(*(_numbers(words, dtype, result.dtype) for words, dtype in operands)):
            result = fma(x, w, result)
    return result if total is None or dot.accumulates else total + result


def joined_products(dot: Dot, data: Sequence[Val], weights: Sequence[Val]) -> Val:
    """For a `dot` with a widening: the products of several steps, which are first added up in 16 bits."""
    lanes, code = weights[0].lanes, weights[0].code
    first, *rest = (
        _call(
            dot.intrinsic,
            Val.literal(code, 0, I16, 2 * lanes),
            [],
            [(x.spread(lanes), dot.data), (w, dot.weights)],
        )
        for x, w in zip(data, weights)
    )
    return _call(
        dot.widening, Val.literal(code, 0, I32, lanes), [], [(sum(rest, first), I16), (first.like(1), I16)]
    )


def _numbers(words: Val, dtype: DType, wide: DType) -> list[Val]:
    """The first number of each word, then the second, and so on."""
    numbers = widen(words.bits_as(stored_type(dtype)), dtype).astype(wide)
    count = numbers.lanes // words.lanes
    return [numbers.shuffle(numbers, list(range(first, numbers.lanes, count))) for first in range(count)]


def _call(intrinsic: str, like: Val, sums: Sequence[Val], operands: Sequence[tuple[Val, DType]]) -> Val:
    texts, vectors = list(map(str, sums)), []
    for words, dtype in operands:
        lanes = words.lanes * words.dtype.itemsize // dtype.itemsize
        vector = f"<{lanes} x bfloat>" if dtype == BF16 else llvm_type(dtype, lanes)
        vectors.append(words.derive(f"bitcast {words} to {vector}"))
        texts.append(f"{vector} {vectors[-1].text}")
    return like.derive(f"call {like.type} @{intrinsic}({', '.join(texts)})", *sums, *vectors)


def as_bfloat(dot: Dot, x: Val) -> Val:
    """Floats as `dot` takes them from memory. A processor that multiplies bf16 also rounds to it."""
    if not dot.intrinsic:
        return narrow(x, dot.data)
    vector, bits = llvm_type(F32, x.lanes).replace("float", "bfloat"), stored_type(BF16)
    rounded = x.derive(f"fptrunc {x} to {vector}")
    return rounded.derive(f"bitcast {vector} {rounded.text} to {llvm_type(bits, x.lanes)}", dtype=bits)
