"""Every generator against the NumPy meaning. FUSEWRIGHT_TEST_SEEDS lengthens the search."""

import os

import pytest
from engines import check, graph_of
from problems import FAMILIES

from fusewright.cpu.backend import compile_graph
from fusewright.cpu.isa import ISAS
from fusewright.pipeline.targets import CPU
from fusewright.runtime.linker import undefined_symbols

SEEDS = range(int(os.environ.get("FUSEWRIGHT_TEST_SEEDS", 30)))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("family", FAMILIES)
def test_kernels_compute_what_the_graph_means(family, seed, isa):
    function, arrays, dynamic, others = family(seed)
    check(function, *arrays, isa=isa, dynamic=dynamic, also=others)


@pytest.mark.parametrize("name", [name for name in ISAS if "_" not in name])
@pytest.mark.parametrize("family", FAMILIES)
def test_every_generator_emits_self_contained_code_for_every_instruction_set(family, name):
    for seed in range(4):
        function, arrays, dynamic, _ = family(seed)
        graph = graph_of(function, *arrays, dynamic=dynamic)
        CPU.rewrite(graph)
        program = compile_graph(graph, ISAS[name], lambda op: None)
        assert not any(map(undefined_symbols, (program.support, *program.objects)))
