"""Prints docs/operators.md from what happens to each of ONNX's own cases: `make docs`."""

import re
import textwrap
from collections import Counter, defaultdict

import onnx
from formats.onnx_cases import DISPUTED, cases

import fusewright as fw
from fusewright.formats.onnx.call import READERS
from fusewright.ops import elementwise
from fusewright.ops.elementwise import Arithmetic
from fusewright.ops.primitives import PRIMITIVES

PAGE = """# Operators

`make docs` writes this page, by compiling and running each operator case of onnx {version} that has only
tensors at its interface and draws no random number.

An operator runs in one of two ways. In **kernels**, it is decomposed into primitives, which are fused and
compiled. As a **host step**, it runs in Python through `onnx.reference`, which is correct but slow;
`fusewright inspect` lists such steps. Strings, sequences, `ai.onnx.ml`, and floats or integers narrower than
the primitives' types take host steps. Anything else is refused when the model is compiled.

| cases | in kernels | with a host step | refused | disputed | wrong |
|--:|--:|--:|--:|--:|--:|
| {total} | {kernels} | {host} | {refused} | {disputed} | {wrong} |

A disputed case misses its expected output, and agrees with ONNX Runtime:

{disputes}

## Primitives

Every back end implements these, for bool, the 8- to 64-bit integers, float16, bfloat16, float32 and float64.

{primitives}

The arithmetic:

{arithmetic}

## Standard operators

| operator | runs in | cases in kernels | with a host step |
|---|---|--:|--:|
{rows}

## ONNX Runtime's operators

These `com.microsoft` operators are read as the graphs that they mean, and run in kernels:

{microsoft}
"""


def outcome(case):
    try:
        engine = fw.compile(case.model, threads=1)
        outputs = engine.run(case.inputs)
    except fw.Error:
        return "refused"
    try:
        case.check(outputs)
    except AssertionError:
        # The engine recognises a spelled-out log-softmax, and so meets those cases after all.
        return "disputed" if case.is_disputed and "logsoftmax" not in case.name else "wrong"
    return "host" if any(step.kind == "host" for step in engine.steps) else "kernels"


def listed(names):
    return textwrap.fill(", ".join(f"`{name}`" for name in sorted(names)) + ".", 110)


def row(name, counts):
    is_read = ("", name) in READERS
    ways = {
        "kernels": counts["kernels"] or (is_read and not counts),
        "host step": counts["host"] or not is_read,
    }
    return (
        f"| {name} | {', '.join(way for way in ways if ways[way])} | {counts['kernels']} | {counts['host']} |"
    )


def page():
    outcomes = [(case, outcome(case)) for case in cases()]
    by_operator = defaultdict(Counter)
    for case, result in outcomes:
        if len(nodes := case.model.graph.node) == 1:
            by_operator[nodes[0].op_type][result] += 1
    names = sorted({schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain})
    reasons = {
        case.name: next(
            why for pattern, why in DISPUTED.items() if re.fullmatch(f"test_{pattern}", case.name)
        )
        for case, result in outcomes
        if result == "disputed"
    }
    totals = Counter(result for _, result in outcomes)
    return PAGE.format(
        version=onnx.__version__,
        total=len(outcomes),
        **{kind: totals[kind] for kind in ("kernels", "host", "refused", "disputed", "wrong")},
        disputes="\n".join(f"- `{name}`: {why}." for name, why in reasons.items()),
        primitives=listed(kind.__name__ for kind in PRIMITIVES),
        arithmetic=listed(op.name for op in vars(elementwise).values() if isinstance(op, Arithmetic)),
        rows="\n".join(row(name, by_operator[name]) for name in names),
        microsoft=listed(name for domain, name in READERS if domain == "com.microsoft"),
    )


if __name__ == "__main__":
    print(page(), end="")
