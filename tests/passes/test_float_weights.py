import ml_dtypes
import numpy as np
import pytest
from ops.reference import noise
from optimize.support import op_types, optimized
from passes.cases import model_of

import fusewright as fw

RANDOM = np.random.default_rng(0)
BYTES = RANDOM.integers(-128, 128, (32, 16), np.int8)
SCALES, ZEROS = np.abs(noise(16)) + 0.1, RANDOM.integers(-5, 5, 16, np.int8)
IDS = [{"ids": np.array([[3, 0, 15, 1] * 4])}]


def dequantized(body, inputs="float[N, 32] x", feeds=None, **constants):
    """The operators of the written model, which gives the source's values."""
    source = model_of(inputs, body, **{"q": BYTES, "scales": SCALES, "zeros": ZEROS, **constants})
    source.opset_import.add(domain="com.microsoft", version=1)
    return op_types(optimized(source, feeds, add=["dequantize_weights"]))


@pytest.mark.parametrize(
    "weights",
    [
        "w = DequantizeLinear(q, half)",
        "w = DequantizeLinear<axis=1>(q, scales, zeros)",
        "w = DequantizeLinear<axis=0, block_size=16>(nibbles, blocks, block_zeros)",
        "p = QuantizeLinear<axis=1>(real, scales, zeros) w = DequantizeLinear<axis=1>(p, scales, zeros)",
        "c = Cast<to=1>(q) w = Mul(c, scales)",
    ],
)
def test_weights_become_floats(weights):
    nibbles = (BYTES >> 4).astype(ml_dtypes.int4)
    constants = {
        "nibbles": nibbles,
        "blocks": noise(2, 16),
        "block_zeros": nibbles[:2],
        "real": noise(32, 16),
    }
    assert dequantized(f"{weights} y = MatMul(x, w)", **constants) == "MatMul"


def test_activations_stay_quantized():
    body = """p = QuantizeLinear(x, half) a = DequantizeLinear(p, half)
        w = DequantizeLinear(q, half) y = MatMul(a, w)"""
    assert dequantized(body) == "DequantizeLinear MatMul QuantizeLinear"


def test_large_weights_are_not_held_back_by_the_cap_on_growth():
    body = "w = DequantizeLinear(q, half) y = MatMul(x, w)"
    assert dequantized(body, q=np.tile(BYTES, (1, 1024))) == "MatMul"


@pytest.mark.parametrize(
    ("dequantizing", "left"),
    [
        ("y = DequantizeLinear(g, half)", "Gather"),
        ("y = DequantizeLinear<axis=2>(g, scales, zeros)", "Gather"),
        ("y = DequantizeLinear<axis=1>(g, scales, zeros)", "DequantizeLinear Gather"),
    ],
)
def test_a_table_becomes_floats_unless_its_scale_goes_by_position(dequantizing, left):
    assert dequantized(f"g = Gather(q, ids) {dequantizing}", "int64[1, 16] ids", IDS) == left


@pytest.mark.parametrize("rest", ["", ", offsets, , b"])
def test_packed_weights_of_a_product_become_floats(rest):
    body = f"y = com.microsoft.MatMulNBits<K=32, N=16, bits=4, block_size=16>(x, packed, steps{rest})"
    packed = BYTES[:16].view(np.uint8).reshape(16, 2, 8)
    constants = {"packed": packed, "steps": noise(16, 2), "offsets": packed[:, 0, :1], "b": noise(16)}
    assert dequantized(body, **constants) == ("Gemm" if rest else "MatMul")


def test_a_packed_table_becomes_floats():
    body = "y = com.microsoft.GatherBlockQuantized<block_size=16>(nibbles, ids, steps)"
    constants = {"nibbles": (BYTES >> 4).astype(ml_dtypes.int4), "steps": noise(32, 1)}
    assert dequantized(body, "int64[1, 16] ids", IDS, **constants) == "Gather"


def test_a_product_that_lets_the_runtime_round_its_activations_is_still_verified():
    body = "y = com.microsoft.MatMulNBits<K=32, N=16, bits=4, block_size=32, accuracy_level=4>(x, q, steps)"
    source = model_of("float[N, 32] x", body, q=BYTES[:16, None].view(np.uint8), steps=noise(16, 1))
    source.opset_import.add(domain="com.microsoft", version=1)
    report = fw.optimize(source, add=["dequantize_weights"]).report
    assert (report.operators_after, report.verdict.status) == ({"MatMul": 1}, "verified")
