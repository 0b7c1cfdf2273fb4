"""Small files that would take forever, or all memory. Run as a program, it prints what comes of each."""

import json
import warnings

import numpy as np
import onnx
from bad_input.confinement import confined, use
from formats.onnx_support import parse
from onnx import helper, numpy_helper

ONES = "ConstantOfShape<value = float[1] {1}>"


def graph(nodes, x="float[1] x", functions=""):
    return parse(f"m ({x}) => (y) {{ {nodes} }} {functions}")


def integers(name, *values):
    return f"{name} = Constant<value_ints = {list(values)}>()"


def calling(levels, body):
    """Each function has the `body`, in which F stands for the next."""
    header = '<domain: "local", opset_import: ["": 18, "local": 1]>'
    bodies = [*(body.replace("F", f"local.f{n + 1}") for n in range(levels)), "y = Neg(x)"]
    functions = (f"{header} f{n} (x) => (y) {{ {text} }}" for n, text in enumerate(bodies))
    return graph("y = local.f0(x)", functions=" ".join(functions))


def branching(taken):
    arms = f"then_branch = t () => (a) {{ {taken} }}, else_branch = e () => (b) {{ b = Abs(x) }}"
    return f"c = Cast<to = 9>(x)  y = If<{arms}>(c)"


def nested_in_memory(levels):
    model = graph("y = Neg(x)")
    inner = model.graph
    for _ in range(levels):
        inner = inner.node.add(op_type="If").attribute.add(name="then_branch").g
    return model


def growing_loops(levels):
    """Each body is read twice, since its state grows."""
    inner = "z = Neg(x)"
    for n in range(levels):
        joined = f"{inner.replace('z =', f'z{n} =', 1)}  t{n} = Concat<axis = 0>(s{n}, z{n})"
        body = f"b (int64 i{n}, bool c{n}, s{n}) => (c{n}, t{n}) {{ {joined} }}"
        inner = f'z = Loop<body = {body}>(once, "", x)'
    return graph(f"once = Constant<value_int = 1>()  {inner}  y = Neg(z)")


def with_weight(**fields):
    model = graph("y = Add(x, w)")
    model.graph.initializer.add(name="w", data_type=onnx.TensorProto.FLOAT, **fields)
    return model


def sparse(size, count=1):
    names = [f"w{number}" for number in range(count)]
    model = graph(f"y = Sum(x, {', '.join(names)})")
    for name in names:
        parts = (
            numpy_helper.from_array(np.ones(1, np.float32), name),
            numpy_helper.from_array(np.zeros(1, int)),
        )
        model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [size]))
    return model


def doubling(times):
    steps = (f"a{n + 1} = Concat<axis = 0>(a{n}, a{n})" for n in range(times))
    return graph(f"a0 = Constant<value_floats = [1.0]>()  {' '.join(steps)}  y = Add(x, a{times})")


def in_a_loop(nodes, trips):
    body = f"b (int64 i, bool c, s) => (c, t) {{ {nodes} }}"
    start = f"n = Constant<value_int = {trips}>()  a = Constant<value_floats = [1.0]>()"
    return graph(f'{start}  y = Loop<body = {body}>(n, "", a)')


def pooled(size):
    window = f'kernel_shape = [{size}, {size}], auto_pad = "SAME_UPPER"'
    return graph(f"{integers('s', 1, 1, 2, 2)}  a = {ONES}(s)  y = MaxPool<{window}>(a)")


#: What each is refused with as it is read.
REFUSED = {
    "cycle": (lambda: graph("a = Neg(y)  y = Neg(a)"), "depends on itself"),
    "dangling name": (lambda: graph("y = Neg(a)"), "nothing defines"),
    "short weight": (lambda: with_weight(dims=[1 << 36], raw_data=bytes(8)), "tensor 'w'"),
    "short typed weight": (lambda: with_weight(dims=[1 << 36], float_data=[1]), "tensor 'w'"),
    "sparse weight": (lambda: sparse(1 << 32), "limit of 1 GiB"),
    "many sparse weights": (lambda: sparse(1 << 27, 50), "limit of 1 GiB"),
    "huge input": (lambda: graph("y = Neg(x)", f"float[{1 << 40}, {1 << 40}] x"), "elements"),
    "huge empty input": (lambda: graph("y = Neg(x)", f"float[0, {1 << 62}] x"), "elements"),
    "many axes": (lambda: graph("y = Neg(x)", f"float{[1] * 100} x"), "100 axes"),
    "huge result": (lambda: graph(f"{integers('s', 1 << 31, 1 << 31)}  y = Expand(x, s)"), "elements"),
    "huge scale": (
        lambda: graph('s = Constant<value_floats = [1e30]>()  y = Resize(x, "", s)'),
        "elements",
    ),
    "doubling": (lambda: doubling(200), "elements"),
    "huge window": (lambda: pooled(1 << 20), "a window, strides and pads"),
    "recursion": (lambda: calling(1, "y = local.f0(x)"), "calls itself"),
    "doubling calls": (lambda: calling(60, "a = F(x)  y = F(a)"), "1,000,000 nodes"),
    "nesting by calls": (lambda: calling(500, branching("a = F(x)")), "nested more than 24"),
    "nesting in memory": (lambda: nested_in_memory(2000), "nested more than 24"),
    "growing loops": (lambda: growing_loops(22), "readings of each node"),
}
#: These are valid, and so are optimized, but computing their constants ahead would take too much.
LEFT_UNFOLDED = {
    "huge constant": lambda: graph(f"{integers('s', 1 << 40)}  a = {ONES}(s)  y = ReduceSum(a)"),
    "doubling constant": lambda: doubling(40),
    "long loop": lambda: in_a_loop("t = Add(s, s)", 1 << 60),
    "wide loop": lambda: in_a_loop(
        f"{integers('k', 1 << 36)}  e = Expand(s, k)  f = Exp(e)  t = ReduceSum(f)", 2
    ),
    "wide window": lambda: pooled(4000),
}


def outcome(name):
    if name in REFUSED:
        return use(REFUSED[name][0](), lambda specs: {})
    return use(LEFT_UNFOLDED[name](), None)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    use(graph("y = Neg(x)"), lambda specs: {})  # Each child inherits the imports.
    for name in (*REFUSED, *LEFT_UNFOLDED):
        print(json.dumps([name, confined(outcome, name, seconds=10)], default=str), flush=True)
