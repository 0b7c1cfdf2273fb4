"""Float products in bf16, scaled int16 and int8. FUSEWRIGHT_TEST_SEEDS lengthens the search."""

import os

import numpy as np
import pytest
from cpu.quantized_problems import product
from cpu.test_integers import integer_problem, weight_only_problem
from emulation import QEMU
from engines import DOT_ISAS, build, feed, graph_of, guarded, normal

from fusewright.cpu.backend import compile_graph
from fusewright.cpu.isa import ISAS
from fusewright.cpu.kernels.narrowing import Rounding
from fusewright.cpu.precisions import layer_of, planned
from fusewright.ir import constant
from fusewright.ir.evaluate import evaluate
from fusewright.lowering.schedule import flattened
from fusewright.ops.activations import relu
from fusewright.ops.convolution import Conv
from fusewright.ops.matmul import matmul
from fusewright.ops.window import Slide
from fusewright.pipeline.targets import CPU
from fusewright.runtime.call import NotFinite
from fusewright.runtime.linker import undefined_symbols
from fusewright.verify.compare import output_error

SEEDS = range(int(os.environ.get("FUSEWRIGHT_TEST_SEEDS", 12)))
NEONS = [ISAS["neon"], ISAS["neon_bf16"]] if QEMU else []
CASES = [(isa, seed) for isa in (*DOT_ISAS, *NEONS) for seed in SEEDS[:: 4 if isa in NEONS else 1]]
I16, BF16, INT8 = Rounding("i16"), Rounding("bf16"), Rounding("int8", low=-5, high=5)
WINOGRAD = Rounding("i16", winograd=True)


def everywhere(rounding):
    def revise(schedule):
        return planned(schedule, dict.fromkeys(map(layer_of, flattened(schedule.steps)), rounding))

    return revise


def rounded(function, x, rounding, isa=DOT_ISAS[0], dynamic=False):
    graph = graph_of(function, x, dynamic=dynamic)
    executable = build(graph, isa, revise=everywhere(rounding))

    def error(x):
        return max(
            output_error(executable.run(feed([guarded(x, at_end)])), evaluate(graph, feed([x])))
            for at_end in (0, 1)
        )

    return executable, error


def expected_error(rounding, depth):
    """From the size of a step, for normal operands."""
    return {"i16": np.sqrt(depth / 12 * 1.25) / 32767 + 1.5e-5, "bf16": 2.4e-3, "int8": 1.4e-2}[
        rounding.precision
    ]


@pytest.mark.parametrize(("isa", "seed"), CASES, ids=lambda each: getattr(each, "name", None))
@pytest.mark.parametrize("rounding", [I16, BF16, INT8], ids=lambda rounding: rounding.label)
def test_the_error_is_that_of_rounding_the_operands(isa, seed, rounding):
    layer = product(seed)
    weights, shapes = constant(normal(*layer.weight_shape)), layer.data_shapes[: 1 + seed % 2 * 9]
    dynamic = len(shapes) > 1 and [layer.dynamic]
    executable, error = rounded(
        lambda x: layer.function(x, weights), normal(*shapes[0]), rounding, isa, dynamic
    )
    assert {step.precision for step in executable.program.steps} <= {"", rounding.label}
    depth = weights.data.size // layer.weight_shape[layer.column_axis]
    assert max(error(normal(*shape)) for shape in shapes) < 1.6 * expected_error(rounding, depth)


@pytest.mark.parametrize("isa", DOT_ISAS, ids=lambda isa: isa.name)
@pytest.mark.parametrize(("kernel", "depth"), [((3, 3), 64), ((3, 3), 19), ((7,), 33), ((5, 1), 12)])
def test_winograd_in_scaled_integers(isa, kernel, depth):
    conv = Conv(tuple(Slide(size, pads=(size // 2, size // 2)) for size in kernel), True, 1)
    weights, x = constant(normal(45, depth, *kernel)), normal(2, *(23, 14)[: len(kernel)], depth)
    executable, error = rounded(lambda x: relu(conv(x, weights)), x, WINOGRAD, isa)
    assert [(step.kind, step.precision) for step in executable.program.steps] == [
        ("winograd", "i16 winograd")
    ]
    assert 1e-6 < error(x) < 1e-3


@pytest.mark.parametrize("depth", [1, 2, 3, 4096])
def test_parallel_rows_and_columns_do_not_overflow_scaled_integers(depth):
    """They are where Cauchy-Schwarz is tight."""
    for x in (np.ones((9, depth), np.float32), np.eye(9, depth, dtype=np.float32), normal(9, depth)):
        weights = constant(np.concatenate([x, -x]).T)
        assert rounded(lambda x, weights=weights: matmul(x, weights), x, I16)[1](x) < 2e-3


def test_each_row_has_a_scale_of_its_own():
    x, weights = normal(6, 64) * np.float32([[1e-17], [1e-3], [0], [1], [1e6], [1e17]]), normal(64, 24)
    weights[:, 3] = 0
    got = rounded(lambda x: matmul(x, constant(weights)), x, I16)[0].run(feed([x]))["y0"]
    for row, want in zip(got, x @ weights):
        assert output_error({"y": row}, {"y": want}) < 2e-4
    assert not got[:, 3].any()


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e30])
@pytest.mark.parametrize("rounding", [I16, INT8], ids=lambda rounding: rounding.label)
@pytest.mark.parametrize("place", [(0, 0), (10, 36)])
def test_what_integers_cannot_hold_asks_for_a_run_in_f32(value, rounding, place):
    x = normal(11, 37)
    executable, _ = rounded(lambda x: matmul(x, constant(normal(37, 24))), x, rounding)
    x[place] = value
    with pytest.raises(NotFinite):
        executable.run(feed([x]))


@pytest.mark.parametrize("isa", DOT_ISAS, ids=lambda isa: isa.name)
def test_bf16_takes_nan_and_infinity_where_f32_does(isa):
    x = normal(11, 37)
    x[2, 36], x[5, 0], x[7, 3] = np.inf, np.nan, -np.inf
    assert rounded(lambda x: matmul(x, constant(normal(37, 24))), x, BF16, isa)[1](x) < 4e-3


@pytest.mark.parametrize("name", [name for name in ISAS if ISAS[name].dots])
def test_dot_instructions_compile_to_self_contained_code(name):
    layer, weights = Conv((Slide(3, pads=(1, 1)),) * 2, True, 1), constant(normal(40, 35, 3, 3))
    floats = graph_of(lambda x: layer(x, weights), normal(1, 9, 9, 35))
    jobs = [(floats.copy(), everywhere(rounding)) for rounding in (I16, BF16, INT8, WINOGRAD)]
    for function, arrays, dynamic, _ in (integer_problem(0), integer_problem(1), weight_only_problem(0)):
        jobs.append((graph_of(function, *arrays, dynamic=dynamic), lambda schedule: schedule))
    for graph, revise in jobs:
        CPU.rewrite(graph)
        assert not any(
            map(undefined_symbols, compile_graph(graph, ISAS[name], lambda op: None, revise=revise).objects)
        )
