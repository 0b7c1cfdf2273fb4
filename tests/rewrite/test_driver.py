"""How edits are numbered, refused and repeated."""

import sys
from dataclasses import dataclass

import numpy as np
import pytest
from ir.building import assert_consistent, graph_of, operators, tensor

from fusewright.ir import Op, constant
from fusewright.ir.evaluate import evaluate
from fusewright.ir.printing import to_text
from fusewright.ops.activations import relu
from fusewright.ops.control import branch
from fusewright.ops.elementwise import cast, exp, neg, tanh
from fusewright.ops.movement import reshape
from fusewright.passes.common import merge_common
from fusewright.passes.simplify import simplify
from fusewright.rewrite import PASSES, Pass, Rewriter, Rule, op, var

X = var("x")


def pass_of(*rules):
    """A pass that stays out of the registry."""
    return PASSES.pop(Pass("temporary", "", list(rules)).name)


def exp_to_tanh(x):
    return tanh(x)


TO_TANH = Rule(op(exp, X), exp_to_tanh)
CANCEL = Rule(op(neg, op(neg, X)), lambda x: x)


def chain(length, step):
    x = y = tensor("x", 2)
    for _ in range(length):
        y = step(y)
    return graph_of([x], y)


def choice(x, build):
    """An `If` with `build` in its first branch."""
    a, b = tensor("a", 2), tensor("b", 2)
    return branch(constant(True), graph_of([a], build(a)), graph_of([b], b), [x], "choice")[0]


def test_edits_are_numbered_in_order_and_keep_the_name_of_their_node():
    graph = chain(3, exp)
    for node, name in zip(graph.nodes(), "abc"):
        node.name = name
    rewriter = Rewriter(graph)
    rewriter.apply([TO_TANH])
    assert [(edit.number, edit.node) for edit in rewriter.edits] == [(1, "a"), (2, "b"), (3, "c")]
    assert [node.name for node in graph.nodes()] == ["a", "b", "c"]
    assert rewriter.counts == {"exp_to_tanh": 3}


def test_a_refused_edit_keeps_its_number_and_stays_refused():
    rewriter = Rewriter(chain(3, exp), refuse={2})
    for _ in range(2):
        rewriter.apply([TO_TANH])
    assert operators(rewriter.graph) == "Tanh Exp Tanh"
    assert [edit.number for edit in rewriter.edits] == [1, 3]
    assert_consistent(rewriter.graph)


def test_the_target_is_asked_about_each_new_node_and_no_other():
    asked = []
    rewriter = Rewriter(chain(1, lambda x: exp(-x)), lambda node: asked.append(node.op) or node.op != tanh)
    rewriter.apply([Rule(op(exp, X), lambda x: tanh(relu(x)))])
    assert (asked, operators(rewriter.graph), rewriter.edits) == ([relu, tanh], "Neg Exp", [])
    assert_consistent(rewriter.graph)


def test_a_vetoed_rule_leaves_the_node_to_the_next():
    rewriter = Rewriter(chain(1, exp), supports=lambda node: node.op != tanh)
    rewriter.apply([TO_TANH, Rule(op(exp, X), lambda x: relu(x))])
    assert operators(rewriter.graph) == "Relu"


@pytest.mark.parametrize(
    "wrong", [lambda x: cast(x, np.dtype(int)), lambda x: reshape(x, (1, 2)), lambda x: [x, x]]
)
def test_a_proposal_of_another_type_is_a_bug_in_the_rule(wrong):
    with pytest.raises(AssertionError, match="would replace"):
        Rewriter(chain(1, exp)).apply([Rule(op(exp, X), wrong)])


def test_rules_that_undo_each_other_are_caught():
    with pytest.raises(AssertionError, match="does not settle"):
        Rewriter(chain(1, exp)).apply([TO_TANH, Rule(op(tanh, X), lambda x: exp(x))])


def test_proposing_the_node_itself_is_no_edit():
    rewriter = Rewriter(chain(1, exp))
    rewriter.apply([Rule(op(exp), lambda root: root)])
    assert rewriter.edits == []


def test_a_match_is_tried_again_when_its_outside_reader_goes():
    x = tensor("x", 2)
    inner = -x
    graph = graph_of([x], -inner, exp(relu(inner)))
    Rewriter(graph).apply([CANCEL, Rule(op(exp, op(relu)), lambda: constant([1, 1], np.float32))])
    assert graph.outputs[0] is x


def test_nested_graphs_come_first_in_one_numbering():
    def rewritten(refuse):
        graph = chain(1, lambda x: choice(exp(x), lambda a: choice(exp(a), exp)))
        pass_of(TO_TANH).run(Rewriter(graph, refuse=refuse))
        return [word for word in to_text(graph).replace("(", " ").split() if word in ("Exp", "Tanh")]

    assert rewritten(()) == ["Tanh", "Tanh", "Tanh"]
    assert rewritten({1}) == ["Tanh", "Tanh", "Exp"]
    assert rewritten({3}) == ["Exp", "Tanh", "Tanh"]


def test_a_graph_that_an_edit_nests_is_rewritten_too():
    graph = chain(1, relu)
    pass_of(TO_TANH, Rule(op(relu, X), lambda x: choice(x, exp))).run(Rewriter(graph))
    assert operators(graph.outputs[0].op.nested[0]) == "Tanh"


def test_a_deep_graph_needs_no_recursion():
    graph = chain(20_000, neg)
    assert evaluate(graph, {"x": np.ones(2, np.float32)})["y0"].tolist() == [1, 1]
    attempts = []
    counting = Rule(op(Op), lambda node: attempts.append(node))
    rewriter = Rewriter(graph.copy())
    pass_of(counting, CANCEL).run(rewriter)
    assert (len(rewriter.edits), rewriter.graph.nodes()) == (10_000, [])
    assert len(attempts) <= 2 * 20_000
    graph.replace({graph.outputs[0]: graph.inputs[0]})
    assert_consistent(graph)


@dataclass
class LineCounter:
    """Counts the lines of Python that run: a clock that does not depend on the machine."""

    lines: int = 0

    def __call__(self, frame, event, argument):
        self.lines += 1
        return self

    def during(self, action):
        previous = sys.gettrace()
        sys.settrace(self)
        try:
            action()
        finally:
            sys.settrace(previous)
        return self.lines


@pytest.mark.parametrize("each", [simplify, merge_common], ids=lambda each: each.name)
def test_work_is_linear_when_every_node_reads_one_constant(each):
    def work(length):
        shared = constant([1, 2], np.float32)
        rewriter = Rewriter(chain(length, lambda x: (x * 1 + shared) * -shared))
        return LineCounter().during(lambda: each.run(rewriter))

    assert work(160) < 4.1 * work(40)
