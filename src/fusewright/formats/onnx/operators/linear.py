"""Matrix products."""

from fusewright.formats.onnx.call import Call, reads
from fusewright.formats.onnx.emitter import Emitter, NoSpelling, Tensor, writes
from fusewright.ir import Value
from fusewright.ir.types import F64, is_float
from fusewright.ops.arrays import added, take
from fusewright.ops.einsum import einsum, product
from fusewright.ops.elementwise import cast
from fusewright.ops.matmul import Gemm, MatMul, matmul
from fusewright.ops.movement import expand, move_axis, squeeze, unsqueeze


@reads("MatMul")
def read_matmul(call: Call) -> Value:
    return product(call[0], call[1])


@writes(MatMul)
def write_matmul(emit: Emitter, op: MatMul, a: Value, b: Value) -> Tensor:
    return emit("MatMul", a, b)


@reads("Gemm")
def read_gemm(call: Call) -> Value:
    a, b, *addends = call.operands
    alpha, beta = call.param("alpha", 1.0), call.param("beta", 1.0)
    transpose_a, transpose_b = bool(call.param("transA")), bool(call.param("transB"))
    if a.rank == 2 and is_float(a.dtype):
        return Gemm(alpha, beta, transpose_a, transpose_b)(a, b, *addends)
    call.require.that(b.rank == 2, "a matrix as its second input")
    y = product(swapped(a, transpose_a), swapped(b, transpose_b))
    terms = [(y, alpha), *((expand(addend, y.shape), beta) for addend in addends if beta)]
    if all(factor == 1 for _, factor in terms):
        return added(*(term for term, _ in terms))
    real = a.dtype if is_float(a.dtype) else F64
    return cast(added(*(cast(term, real) * factor for term, factor in terms)), a.dtype)


def swapped(matrices: Value, wanted: bool) -> Value:
    return move_axis(matrices, -1, -2) if wanted and matrices.rank > 1 else matrices


@writes(Gemm)
def write_gemm(emit: Emitter, op: Gemm, *operands: Value) -> Tensor:
    if len(operands) < 3 and emit.opset < 11:
        raise NoSpelling
    return emit("Gemm", *operands, alpha=op.alpha, beta=op.beta, transA=op.transpose_a, transB=op.transpose_b)


@reads("Einsum")
def read_einsum(call: Call) -> Value:
    return einsum(call.require, call.param("equation"), call.operands)


@reads("GroupedMatMul")
def read_grouped_matmul(call: Call) -> Value:
    weights, groups = swapped(call[1], call.param("transB")), call[2]
    y = squeeze(matmul(unsqueeze(call[0], 1, 2), take(weights, groups)), 2)
    return y + take(call[3], groups) if call.optional(3) else y
