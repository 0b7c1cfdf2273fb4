"""Quantized weights stay narrow on the device, and types that no kernel computes with pass through it."""

import ml_dtypes
import numpy as np
import pytest
from cpu.test_integers import weight_only_problem
from cuda_backend.networks import quantized_matrix
from cuda_backend.support import build, check, untimed_device
from engines import assert_same, feed, graph_of, normal

from fusewright.ir.evaluate import evaluate
from fusewright.ir.types import BOOL, U8
from fusewright.ops.elementwise import BitCast
from fusewright.ops.matmul import matmul
from fusewright.verify.compare import output_error


@pytest.mark.parametrize("seed", range(16))
def test_quantized_weights_are_unpacked_in_the_kernel(seed):
    function, arrays, dynamic, others = weight_only_problem(seed)
    executable = check(function, *arrays, dynamic=dynamic, also=others[:1])
    assert [step.kind for step in executable.program.steps] == ["contraction"]


@pytest.mark.parametrize(("precision", "limit"), [("f32", 1e-6), ("f16", 1e-3)])
@pytest.mark.parametrize(("bits", "most"), [(4, 0.7), (8, 1.2)])
def test_quantized_weights_stay_narrow_in_memory(bits, most, precision, limit):
    x, device = normal(1, 512), untimed_device()
    device.processors = 132  # So many that the sum is cut into parts.
    graph = graph_of(lambda x: matmul(x, quantized_matrix(bits)), x)
    executable = build(graph, device=device, precision=precision)
    assert output_error(executable.run(feed([x])), evaluate(graph, feed([x]))) < limit
    held = sum(vector.nbytes for buffer, vector in executable._memory.items() if buffer.is_constant)
    assert bits / 8 < held / (512 * 32) < most
    assert all(layer.precision == precision for layer in executable.program.precision.layers)
    assert len(executable.program.precision.layers) == (precision == "f16")


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.int4, np.complex64])
def test_a_type_without_kernels_is_copied_as_bits(dtype):
    x = np.arange(-3, 4).astype(dtype)
    got = build(graph_of(lambda x: x, x)).run(feed([x]))["y0"]
    assert (got.dtype, got.tobytes()) == (x.dtype, x.tobytes())


def test_booleans_as_bits():
    x = np.array([True, False, True])
    graph = graph_of(lambda x: [y := BitCast(U8)(x), BitCast(BOOL)(y ^ 1)], x)
    assert_same(build(graph).run(feed([x])), evaluate(graph, feed([x])))
