"""Pieces of real networks, as exporters spell them."""

import numpy as np
from ops.reference import noise

LOWEST = float(np.finfo(np.float32).min)
#: What the pieces name.
CONSTANTS = {
    **{name: noise(8, 8, seed=seed) / 9 for seed, name in enumerate(("wq", "wk", "wv", "wo", "w1", "w2"))},
    **{name: noise(8, seed=seed) / 3 for seed, name in enumerate(("bq", "gain", "shift", "b1"))},
    "heads": [0, 0, 2, 4],
    "packed": [0, 0, 8],
    "last": [-1],
    "middle": [1, 2],
    "epsilon": 1e-5,
    "root2": 2**0.5,
    "lowest": LOWEST,
}


def layer_norm(x, y):
    return f"""
        m{y} = ReduceMean({x}, last) c{y} = Sub({x}, m{y}) p{y} = Pow(c{y}, two) v{y} = ReduceMean(p{y}, last)
        e{y} = Add(v{y}, epsilon) d{y} = Sqrt(e{y}) n{y} = Div(c{y}, d{y})
        g{y} = Mul(n{y}, gain) {y} = Add(g{y}, shift)
    """


def gelu(x, y):
    return f"g1 = Div({x}, root2) g2 = Erf(g1) g3 = Add(g2, one) g4 = Mul({x}, g3) {y} = Mul(g4, half)"


def attention(x, y, *, cached=False, masking="masked = Identity(scaled)"):
    """With `cached`, reads `past_k` and `past_v`, and gives `y_k` and `y_v`."""
    heads = " ".join(
        f"{n}0 = MatMul({x}, w{n}) {n}1 = Reshape({n}0, heads) {n}2 = Transpose<perm=[0,2,1,3]>({n}1)"
        for n in "qkv"
    )
    joined = " ".join(f"y_{n} = Concat<axis=2>(past_{n}, {n}2)" for n in "kv") if cached else ""
    keys, values = ("y_k", "y_v") if cached else ("k2", "v2")
    return f"""
        {heads} {joined} kt = Transpose<perm=[0,1,3,2]>({keys}) scores = MatMul(q2, kt)
        scaled = Div(scores, three)
        {masking} weights = Softmax<axis=-1>(masked) mixed = MatMul(weights, {values})
        back = Transpose<perm=[0,2,1,3]>(mixed) {y} = Reshape(back, packed)
    """


#: Hides the keys whose `flags` are not positive.
PADDING_MASK = """
    hidden = LessOrEqual(flags, zero) ones = Cast<to=1>(hidden) low = Mul(ones, lowest)
    mask = Unsqueeze(low, middle) masked = Add(scaled, mask)
"""


def transformer_layer(*, cached):
    return f"""
        {layer_norm("x", "a")} {attention("a", "b", cached=cached)} o = MatMul(b, wo) h = Add(x, o)
        {layer_norm("h", "f")} u = MatMul(f, w1) z = Add(u, b1) {gelu("z", "t")} r = MatMul(t, w2)
        y = Add(h, r)
    """
