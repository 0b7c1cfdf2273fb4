import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from bad_input.bombs import LEFT_UNFOLDED, ONES, REFUSED, branching, calling, graph, integers
from formats.onnx_support import parse

import fusewright as fw
from fusewright.formats.onnx import extent
from fusewright.ir import limits
from fusewright.ops import folding
from fusewright.passes import simplify
from fusewright.rewrite import Rewriter

MUTANTS = int(os.environ.get("FUSEWRIGHT_FUZZ_MUTANTS", 100))


def reports(module, *arguments):
    """From a fresh process, since one that has threads cannot safely fork."""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-m", f"bad_input.{module}", *map(str, arguments)]
    printed = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout
    return list(map(json.loads, printed.splitlines()))


@pytest.fixture(scope="module")
def outcomes():
    return dict(reports("bombs"))


@pytest.mark.parametrize("name", REFUSED)
def test_a_bomb_is_refused_at_once(outcomes, name):
    assert [REFUSED[name][1] in str(message) for message in outcomes[name]] == [True] * 3, outcomes[name]


@pytest.mark.parametrize("name", LEFT_UNFOLDED)
def test_a_costly_constant_is_left_for_the_run(outcomes, name):
    assert outcomes[name] == [None] * 3


@pytest.mark.parametrize(("kind", "count"), [("onnx", MUTANTS), ("frameworks", MUTANTS // 3)])
def test_every_mutant_gives_a_result_or_an_error(kind, count):
    trials = reports("fuzz", kind, 0, count)
    assert {trial["seed"]: trial["fault"] for trial in trials if trial["fault"]} == {}
    assert count / 4 < sum(trial["ran"] for trial in trials) < count


def test_gather_nd_needs_an_axis_beyond_its_batch():
    with pytest.raises(fw.Error, match="more axes than its batch"):
        fw.load(graph("y = GatherND<batch_dims = 1>(x, i)", "float[2, 2, 2] x, int64[2] i"))


def test_an_average_that_the_opset_cannot_spell_is_an_error():
    model = graph("y = AveragePool<kernel_shape = [2], dilations = [2]>(x)", "float[1, 1, 8] x")
    with pytest.raises(fw.Error, match="cannot be written"):
        fw.optimize(model, verify=False).to_onnx()


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_complex_numbers_pass_through_a_host_step(dtype):
    x = np.array([[1 + 2j, 3j, 4]], dtype)
    y = fw.compile(graph("y = Transpose(x)", f"{dtype}[1, N] x")).run({"x": x})["y"]
    np.testing.assert_array_equal(y, x.T, strict=True)


def test_many_small_foldings_share_one_budget(monkeypatch):
    (rule,) = (rule for rule in simplify.simplify.rules if rule.name == "fold_constants")
    assert rule.max_growth == simplify.MAX_TOTAL_GROWTH
    monkeypatch.setattr(rule, "max_growth", 1 << 20)
    fills = (f"{integers(f's{n}', 100_000 + n)}  a{n} = {ONES}(s{n})  b{n} = Exp(a{n})" for n in range(9))
    parts = ", ".join(f"b{n}" for n in range(9))
    folded = fw.load(graph(f"{' '.join(fills)}  y = Concat<axis = 0>(x, {parts})"))._network.graph
    simplify.simplify.run(Rewriter(folded))
    constants = {value for node in folded.nodes() for value in node.inputs if value.array is not None}
    assert 400_000 < sum(value.data.nbytes for value in constants) <= 1 << 20


def test_the_deepest_nesting_that_is_allowed_runs():
    model = calling(extent.MAX_NESTING, branching("a = F(x)"))
    assert fw.compile(model).run({"x": [2.0]})["y"] == [-2]


def test_the_limits_are_the_documented_ones():
    page = (Path(__file__).parents[2] / "docs/limits.md").read_text("utf-8")
    stated = (
        f"{limits.MAX_RANK} axes",
        f"{limits.MAX_ELEMENTS:,} elements",
        f"{limits.MAX_WINDOW:,}",
        f"{extent.MAX_NESTING} deep",
        f"{extent.MAX_NODES:,} nodes",
        f"{extent.READINGS_PER_NODE} times",
        f"{folding.MAX_STEPS:,} nodes",
        f"{simplify.MAX_TOTAL_GROWTH >> 20} MiB",
    )
    assert [limit for limit in stated if limit not in page] == []


@pytest.mark.parametrize("stored", ["", integers("size", 1, 1, 2, -7)])
def test_a_negative_count_of_positions_is_an_error(stored):
    declared = "float[1, 2, 3] theta" + ", int64[4] size" * (not stored)
    model = parse(f"m ({declared}) => (y) {{ {stored}  y = AffineGrid(theta, size) }}", opset=20)
    inputs = {"theta": np.ones((1, 2, 3), np.float32)} | ({} if stored else {"size": np.array([1, 1, 2, -7])})
    with pytest.raises(fw.Error, match="at least 0"):
        fw.compile(model).run(inputs)
