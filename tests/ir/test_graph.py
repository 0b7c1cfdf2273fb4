"""Building, editing, copying, evaluating and printing graphs."""

import weakref

import numpy as np
import pytest
from ir.building import assert_consistent, graph_of, operators, tensor

from fusewright.errors import InputError, ModelError
from fusewright.ir import Graph, Symbol, constant, dims
from fusewright.ir.dims import Substitution
from fusewright.ir.evaluate import evaluate
from fusewright.ir.printing import to_dot, to_text
from fusewright.ops.activations import relu
from fusewright.ops.control import branch
from fusewright.ops.elementwise import add, exp, tanh
from fusewright.ops.movement import Split, expand, reshape
from fusewright.ops.reduction import Fold
from fusewright.ops.sizes import ReadSizes

N = dims.symbol("N")


def test_a_node_joins_only_when_an_output_depends_on_it():
    x = tensor("x", 3)
    unused, graph = exp(x), graph_of([x], relu(x))
    assert operators(graph) == "Relu"
    assert not unused.producer.attached
    assert_consistent(graph)


def test_replacing_moves_every_use_and_drops_what_is_left_unread():
    x = tensor("x", 3)
    old = exp(tanh(x))
    old.name = "hidden"
    graph = graph_of([x], old * old, old)
    (added,) = graph.replace({old: relu(x)}, "new")
    assert operators(graph) == "Relu Mul"
    assert graph.outputs[1] is added.output
    assert (added.name, added.output.name, graph.output_names) == ("new", "hidden", ("y0", "y1"))
    assert_consistent(graph)


def test_a_replacement_may_read_what_it_replaces():
    x = tensor("x", 3)
    old = exp(x)
    graph = graph_of([x], tanh(old))
    graph.replace({old: relu(old)})
    assert operators(graph) == "Exp Relu Tanh"
    assert_consistent(graph)


def test_replacements_are_simultaneous():
    x = tensor("x", 3)
    a, b = exp(x), tanh(x)
    graph = graph_of([x], a - b)
    graph.replace({a: b, b: a})
    assert graph.outputs[0].operands == [b, a]
    assert_consistent(graph)


def test_a_node_stays_while_any_of_its_results_is_read():
    x = tensor("x", 4)
    head, tail = Split(0, (2, 2)).outputs(x)
    graph = graph_of([x], head + tail)
    graph.replace({head: constant([1, 2], np.float32)})
    assert operators(graph) == "Split Add"
    graph.replace({tail: constant([3, 4], np.float32)})
    assert operators(graph) == "Add"
    assert_consistent(graph)


def test_a_removed_node_lets_go_of_its_constants():
    x, weights = tensor("x", 3), constant(np.ones(3, np.float32))
    y, alive = x * weights, weakref.ref(weights.array)
    graph = graph_of([x], y)
    del weights
    graph.replace({y: x})
    assert alive() is None


def test_constants_cannot_be_written_and_share_memory():
    array = np.ones(3)
    value = constant(array)
    assert np.shares_memory(value.data, array)
    assert array.flags.writeable
    with pytest.raises(ValueError, match="read-only"):
        value.data[0] = 2


def test_a_requirement_outlives_its_node():
    x = tensor("x", N)
    flat = reshape(reshape(x, (N // 2, 2)), (N,))
    graph = graph_of([x], flat)
    graph.replace({flat: x})
    with pytest.raises(InputError, match="Reshape node needs the sizes 3 and 2 to be equal"):
        evaluate(graph, {"x": np.ones(3, np.float32)})


def test_a_copy_is_independent_and_typed_again():
    x = tensor("x", N, 2)
    graph = graph_of([x], reshape(relu(x), (N // 2, 4)))
    pinned = graph.copy(Substitution({N.atom: 6}))
    assert (pinned.outputs[0].shape, pinned.requirements) == ((3, 4), {})
    pinned.replace({pinned.outputs[0].operands[0]: pinned.inputs[0]})
    assert (operators(graph), operators(pinned)) == ("Relu Reshape", "Reshape")
    with pytest.raises(ModelError, match="sizes 10 and 8"):
        graph.copy(Substitution({N.atom: 5}))


def test_a_size_is_defined_before_it_is_mentioned():
    x, count, symbol = tensor("x", 1), tensor("count", dtype=np.int64), Symbol("count", signed=True)
    definer = ReadSizes((symbol,))(count + 1).producer
    graph = Graph([x, count], {"y": expand(x, (dims.of_atom(symbol),))}, definers=[definer])
    for each in (graph, graph.copy()):
        assert operators(each) == "Add ReadSizes Expand"
        assert evaluate(each, {"x": np.ones(1, np.float32), "count": np.array(2)})["y"].shape == (3,)
    with pytest.raises(InputError, match="at least 0"):
        evaluate(graph, {"x": np.ones(1, np.float32), "count": np.array(-5)})


def test_text_shows_attributes_and_indents_nested_graphs():
    condition, x = tensor("condition", dtype=bool), tensor("x", N)
    a, b = tensor("", N), tensor("", N)
    (y,) = branch(condition, graph_of([a], a * 2), graph_of([b], b), [x], "choice")
    assert to_text(graph_of([condition, x], Fold((0,), add)(y))).splitlines() == [
        "graph(%condition: bool[], %x: float32[N]):",
        "  %0: float32[N] = If(%condition, %x)",
        "    graph(%1: float32[N]):",
        "      %2: float32[N] = Mul(%1, 2.0)",
        "      return y0=%2",
        "    graph(%3: float32[N]):",
        "      return y0=%3",
        "  %4: float32[1] = Fold<axes=(0,), combine=Add>(%0)",
        "  return y0=%4",
    ]


def test_dot_has_an_edge_for_each_use():
    x = tensor("x", 3)
    assert to_dot(graph_of([x], x * relu(x) + 1)).count("->") == 5
