"""Words of narrow numbers, and their dot products."""

from fusewright.cpu.isa import Dot
from fusewright.cpu.lang.memory import Lanes, Pointer, narrow, stored_type, widen
from fusewright.cpu.lang.values import Val, fma, llvm_type
from fusewright.ir import DType
from fusewright.ir.types import BF16, F32, I32, is_float


def sum_type(dot: Dot) -> DType:
    return F32 if is_float(dot.data) else I32


def word_type(dot: Dot) -> DType:
    return F32 if dot.data == F32 else I32


def load_words(dot: Dot, weights: Pointer, width: int) -> Val:
    """A vector of words, from weights that may be stored more narrowly than the instruction takes them."""
    if weights.dtype == dot.weights:
        return weights.to(word_type(dot)).load(Lanes(width))
    return weights.load(Lanes(width * dot.count)).astype(dot.weights).bits_as(word_type(dot))


def dot_product(dot: Dot, data: Val, weights: Val, total: Val) -> Val:
    """`total` plus, in each lane, the products of the numbers in the two words."""
    operands = (data.spread(total.lanes), dot.data), (weights, dot.weights)
    if not dot.intrinsic:
        for x, w in zip(*(_numbers(words, dtype, total.dtype) for words, dtype in operands)):
            total = fma(x, w, total)
        return total
    vectors = [_as_operand(words, dtype) for words, dtype in operands]
    listed = ", ".join([str(total)] * dot.accumulates + [text for text, _ in vectors])
    result = total.derive(f"call {total.type} @{dot.intrinsic}({listed})", *(value for _, value in vectors))
    return result if dot.accumulates else total + result


def _numbers(words: Val, dtype: DType, wide: DType) -> list[Val]:
    """The first number of each word, then the second, and so on."""
    numbers = widen(words.bits_as(stored_type(dtype)), dtype).astype(wide)
    count = numbers.lanes // words.lanes
    return [numbers.shuffle(numbers, list(range(first, numbers.lanes, count))) for first in range(count)]


def _as_operand(words: Val, dtype: DType) -> tuple[str, Val]:
    lanes = words.lanes * 4 // dtype.itemsize
    vector = f"<{lanes} x bfloat>" if dtype == BF16 else llvm_type(dtype, lanes)
    value = words.derive(f"bitcast {words} to {vector}")
    return f"{vector} {value.text}", value


def as_bfloat(dot: Dot, x: Val) -> Val:
    """Floats as `dot` takes them from memory. A processor that multiplies bf16 also rounds to it."""
    if not dot.intrinsic:
        return narrow(x, dot.data)
    vector, bits = llvm_type(F32, x.lanes).replace("float", "bfloat"), stored_type(BF16)
    rounded = x.derive(f"fptrunc {x} to {vector}")
    return rounded.derive(f"bitcast {vector} {rounded.text} to {llvm_type(bits, x.lanes)}", dtype=bits)
