"""A small convolutional network and a small transformer, as exporters write them."""

import numpy as np
from engines import normal
from passes.cases import model_of

from fusewright.ir import constant
from fusewright.ir.types import F32
from fusewright.ops.quantization import Blocks, Dequantize


def _weights(*shape, seed=0):
    return normal(*shape, seed=seed) / np.float32(np.sqrt(np.prod(shape[1:])))


CNN = model_of(
    "float[N,3,H,W] x",
    """a = Conv<pads=[1,1,1,1], strides=[2,2]>(x, stem) b = BatchNormalization(a, gain, shift, shift, gain)
    c = Relu(b) d = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1], strides=[2,2]>(c)
    e = Conv<pads=[1,1,1,1], group=16>(d, depthwise, shift) f = HardSwish(e)
    g = GlobalAveragePool(f) h = Conv(g, pointwise) i = HardSigmoid(h) j = Mul(f, i)
    k = Conv<pads=[1,1,1,1]>(j, dense, shift) l = Add(k, d) m = Relu(l)
    n = GlobalAveragePool(m) o = Flatten(n) y = Gemm<transB=1>(o, head)""",
    stem=_weights(16, 3, 3, 3),
    gain=np.abs(normal(16)) + 0.5,
    shift=normal(16, seed=1) / 4,
    depthwise=_weights(16, 1, 3, 3),
    pointwise=_weights(16, 16, 1, 1),
    dense=_weights(16, 16, 3, 3),
    head=_weights(10, 16),
)

TRANSFORMER = model_of(
    "int64[B,S] tokens, int64[B,S] mask",
    """e = Gather(table, tokens) x = LayerNormalization(e, gain, shift)
    q0 = MatMul(x, wq) q1 = Reshape(q0, heads) q = Transpose<perm=[0,2,1,3]>(q1)
    k0 = MatMul(x, wk) k1 = Reshape(k0, heads) k = Transpose<perm=[0,2,3,1]>(k1)
    v0 = MatMul(x, wv) v1 = Reshape(v0, heads) v = Transpose<perm=[0,2,1,3]>(v1)
    m0 = Unsqueeze(mask, middle) m1 = Cast<to=1>(m0) m2 = Sub(one, m1) m = Mul(m2, lowest)
    s0 = MatMul(q, k) s1 = Div(s0, root) s = Add(s1, m) p = Softmax(s) a0 = MatMul(p, v)
    a1 = Transpose<perm=[0,2,1,3]>(a0) a = Reshape(a1, merged)
    o = MatMul(a, wo) r = Add(o, x) h = LayerNormalization(r, gain, shift)
    u = MatMul(h, up) g = Gelu(u) d0 = MatMul(g, down) d = Add(d0, shift) t = Add(d, h)
    y = LayerNormalization(t, gain, shift)""",
    table=normal(50, 32),
    gain=np.abs(normal(32)) + 0.5,
    shift=normal(32, seed=1) / 4,
    **{name: _weights(32, 32, seed=seed) for seed, name in enumerate(("wq", "wk", "wv", "wo"))},
    up=_weights(32, 64),
    down=_weights(64, 32),
    heads=[0, 0, 2, 16],
    merged=[0, 0, 32],
    middle=[1, 2],
    root=4.0,
    lowest=np.finfo(np.float32).min,
)


def quantized_matrix(bits):
    integers = np.random.default_rng(bits).integers(-128, 128, (512, 32), np.int8) >> 8 - bits
    parts = integers, normal(16, 32) / 2**bits, np.int8(0)
    return Dequantize(F32, Blocks(0, 32))(*map(constant, parts))


def images(*sizes, seed=0):
    return {"x": normal(sizes[0], 3, *sizes[1:], seed=seed)}


def sentences(batch, length):
    """The first sentence is half padding, and a third would be wholly hidden."""
    mask = np.ones((batch, length), np.int64)
    mask[0, length // 2 :] = mask[2:] = 0
    return {"tokens": np.random.default_rng(length).integers(50, size=(batch, length)), "mask": mask}
