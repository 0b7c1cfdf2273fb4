"""Matrix products."""

from fusewright.errors import UnsupportedError
from fusewright.formats.onnx.operators.linear import swapped
from fusewright.formats.onnx.operators.reshaping import as_matrix
from fusewright.formats.paddle.call import Call, reads
from fusewright.formats.paddle.operators.activations import named_activation
from fusewright.ir import Value, dims
from fusewright.ops.arrays import added, flat, total
from fusewright.ops.einsum import product
from fusewright.ops.movement import Span, reshape, sliced

#: How many rows and columns of zeros `fc` adds to weights that it pads.
_FC_PADDING = 4


@reads("matmul matmul_v2 legacy_matmul bmm mv", "X Y|Vec", rows=True)
def read_matmul(call: Call) -> Value:
    a = swapped(call.x, call.param("transpose_x|trans_x|transpose_X", False))
    b = swapped(call["Y"], call.param("transpose_y|trans_y|transpose_Y", False))
    if call.param("head_number", 1) > 1:
        raise UnsupportedError("with several heads")
    alpha = call.param("alpha", 1)
    return product(a, b) if alpha == 1 else product(a, b) * alpha


@reads("mul matmul_with_flatten", "X Y", rows=True)
def read_flattening_product(call: Call) -> Value:
    y, split = call["Y"], call.param("y_num_col_dims", 1)
    result = _by_rows(call.x, call.param("x_num_col_dims", 1), as_matrix(y, split))
    return reshape(result, (*result.shape[:-1], *y.shape[split:]))


def _by_rows(x: Value, row_axes: int, matrix: Value) -> Value:
    return product(reshape(x, (*x.shape[:row_axes], dims.product(x.shape[row_axes:]))), matrix)


@reads("fc", "Input W Bias", rows=True)
def read_fully_connected(call: Call) -> Value:
    weights, bias = call["W"], call.optional("Bias")
    if call.param("padding_weights", False):
        weights = sliced(weights, dict.fromkeys((0, 1), Span(stop=-_FC_PADDING)))
    y = added(_by_rows(call.x, call.param("in_num_col_dims", 1), weights), bias and flat(bias))
    return named_activation(call.param("activation_type", ""))(y)


@reads("linear_v2", "X weight bias", rows=True)
def read_linear(call: Call) -> Value:
    weights = swapped(call["weight"], call.param("transpose_weight", False))
    return added(product(call.x, weights), call.optional("bias"))


@reads("addmm", "Input X Y")
def read_addmm(call: Call) -> Value:
    alpha, beta = (call.scalar(name, call.x.dtype) for name in ("alpha|Alpha", "beta|Beta"))
    return product(call["X"], call["Y"]) * alpha + call["Input"] * beta


@reads("dot", "X Y", rows=True)
def read_dot(call: Call) -> Value:
    return total(call.x * call["Y"], -1)


@reads("einsum", "Operands")
def read_einsum(call: Call) -> Value:
    return call.step.onnx("Einsum", *call.several("Operands"), equation=call.param("equation"))
