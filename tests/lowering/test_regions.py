import pytest
from engines import assert_same, evaluate_regions, feed, graph_of
from problems import FAMILIES

from fusewright.ir.evaluate import evaluate


@pytest.mark.parametrize("seed", range(100, 115))
@pytest.mark.parametrize("family", FAMILIES)
def test_regions_mean_what_the_graph_does(family, seed):
    function, arrays, dynamic, _ = family(seed)
    graph = graph_of(function, *arrays, dynamic=dynamic)
    assert_same(evaluate_regions(graph, feed(arrays)), evaluate(graph, feed(arrays)))
