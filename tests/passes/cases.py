"""Small ONNX models that a rule must, or must not, rewrite."""

import re
from dataclasses import dataclass

import numpy as np
from ir.building import assert_consistent, operators
from onnx import ModelProto, numpy_helper, parser
from ops.reference import TOLERANCE, assert_computes, noise

from fusewright.formats.onnx.reader import read_onnx
from fusewright.formats.onnx.writer import to_onnx
from fusewright.ir.printing import to_text
from fusewright.rewrite import Rewriter
from fusewright.verify.compare import output_error
from fusewright.verify.oracle import Oracle

#: Constants that every model may name.
NUMBERS = {"zero": 0.0, "half": 0.5, "one": 1.0, "two": 2.0, "three": 3.0, "six": 6.0}
#: What `N` and `M` stand for in each run.
SIZES = ({"N": 3, "M": 5}, {"N": 1, "M": 1})


@dataclass(frozen=True)
class Case:
    rule: str
    about: str
    model: ModelProto
    #: The operators that the pass leaves, or None if the rule must not fire.
    result: str | None

    def __str__(self):
        return f"{self.rule} {'takes' if self.result is not None else 'leaves'} {self.about}"


def fires(rule, about, inputs, body, result, **constants):
    return Case(rule, about, model_of(inputs, body, **constants), result)


def misses(rule, about, inputs, body, **constants):
    return Case(rule, about, model_of(inputs, body, **constants), None)


def model_of(inputs, body, **constants):
    """`body` is in ONNX's text syntax, and the outputs are its names that start with y.

    Python's floats become float32.
    """
    names = dict.fromkeys(re.findall(r"\w+", body))
    outputs = ", ".join(name for name in names if name.startswith("y"))
    model = parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 21]> g ({inputs}) => ({outputs}) {{{body}}}'
    )
    for name, given in (NUMBERS | constants).items():
        array = np.asarray(given)
        if array.dtype == np.float64 and not isinstance(given, np.ndarray):
            array = array.astype(np.float32)
        if name in names:
            model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def check(case, *passes, writable=True):
    """Runs `passes`, and compares the graph and the file written from it with the source."""
    network = read_onnx(case.model)
    graph, rewriter = network.graph, Rewriter(network.graph)
    for each in passes:
        each.run(rewriter)
    assert_consistent(graph)
    if case.result is None:
        assert not rewriter.counts[case.rule], to_text(graph)
    else:
        assert rewriter.counts[case.rule], rewriter.counts
        assert operators(graph) == case.result, to_text(graph)
    source, written = (
        Oracle(m.SerializeToString(), threads=1)
        for m in (case.model, to_onnx(network) if writable else case.model)
    )
    for sizes in SIZES:
        inputs = {}
        for seed, value in enumerate(graph.inputs):
            shape = (sizes.get(str(dim), dim) for dim in value.shape)
            inputs[value.name] = noise(*shape, dtype=value.dtype, seed=seed)
        want, got = source.run(inputs), written.run(inputs)
        assert_computes(graph, inputs, want)
        assert list(got) == list(want)
        assert output_error(got, want) <= TOLERANCE


def assert_covered(cases, *passes, sweep_rules=()):
    """Each rule has a case where it fires and one where it must not, and no case names an unknown rule."""
    rules = {rule.name for each in passes for rule in each.rules}.union(sweep_rules)
    for firing in (True, False):
        covered = {case.rule for case in cases if (case.result is not None) == firing}
        assert covered == rules, covered ^ rules
