"""Integer and weight-only kernels against the NumPy meaning. FUSEWRIGHT_TEST_SEEDS lengthens the search."""

import os
import random

import numpy as np
import pytest
from cpu.quantized_problems import integers, product
from emulation import QEMU
from engines import DOT_ISAS, assert_same, check, evaluate_regions, feed, graph_of, normal

from fusewright.cpu.isa import ISAS
from fusewright.cpu.kernels import costs
from fusewright.ir import constant
from fusewright.ir.evaluate import evaluate
from fusewright.ir.types import F32, I8, U8
from fusewright.ops.convolution import Conv
from fusewright.ops.matmul import matmul
from fusewright.ops.movement import reshape
from fusewright.ops.quantization import Blocks, Dequantize, dequantize
from fusewright.ops.quantized_products import centre
from fusewright.ops.window import Slide

SEEDS = range(int(os.environ.get("FUSEWRIGHT_TEST_SEEDS", 24)))
NEONS = [ISAS["neon"], ISAS["neon_dot"]] if QEMU else []
each_isa = pytest.mark.parametrize("isa", [*DOT_ISAS, *NEONS], ids=lambda isa: isa.name)
CASES = [(isa, seed) for isa in (*DOT_ISAS, *NEONS) for seed in SEEDS[:: 4 if isa in NEONS else 1]]
each_case = pytest.mark.parametrize(("isa", "seed"), CASES, ids=lambda each: getattr(each, "name", None))


def precisions(executable):
    return {step.precision for step in executable.program.steps} - {""}


def integer_problem(seed):
    r, layer = random.Random(seed), product(seed)
    data_type, weight_type = r.choice((U8, I8)), r.choice((I8, I8, U8))
    weights = centre(
        constant(integers(weight_type, *layer.weight_shape)), constant(r.choice((0, 0, 3)), weight_type)
    )
    zero, is_stored = integers(data_type, 1, seed=seed).reshape(()), r.random() < 0.5
    zero = np.array(np.iinfo(data_type).min + 2, data_type) if seed % 3 == 0 else zero

    def function(x, given):
        return layer.function(centre(x, constant(zero) if is_stored else given), weights)

    first, *others = ([integers(data_type, *shape), zero] for shape in layer.data_shapes)
    dynamic = r.random() < 0.5
    return function, first, dynamic and [layer.dynamic, ""], others * dynamic


@each_case
def test_integer_products_are_exact(isa, seed):
    function, arrays, dynamic, others = integer_problem(seed)
    executable = check(function, *arrays, isa=isa, dynamic=dynamic, also=others)
    assert precisions(executable) == {"int8"} or 1 in product(seed).weight_shape[:2]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("bits", [7, 3])
def test_small_weights_are_exact(seed, bits):
    """With data at both ends of its range, where sums in 16 bits come closest to overflowing."""
    layer = product(seed)
    weights = centre(constant(integers(I8, *layer.weight_shape) >> 8 - bits), constant(0, I8))
    first, *others = ([(integers(U8, *shape) > 50) * np.uint8(255)] for shape in layer.data_shapes)
    check(
        lambda x: layer.function(centre(x, constant(100, U8)), weights),
        *first,
        dynamic=[layer.dynamic],
        also=others,
    )


@each_isa
@pytest.mark.parametrize("weight", [127, -128, 64, -64, 65, 32, 33, -33])
def test_the_largest_products_do_not_saturate(isa, weight):
    def function(x):
        return matmul(
            centre(x, constant(0, U8)), centre(constant(np.full((4096, 20), weight, I8)), constant(0, I8))
        )

    assert precisions(check(function, np.full((9, 4096), 255, U8), isa=isa)) == {"int8"}


@pytest.mark.parametrize("isa", DOT_ISAS, ids=lambda isa: isa.name)
def test_rare_pairs_of_bytes_on_either_side_of_saturating_are_exact(isa):
    pairs = [(128, 128), (128, 129), (255, 1), (2, 255), (255, 255)]
    x = np.zeros((70, 70), U8)
    for row in range(len(x)):
        x.reshape(70, -1, 2)[row, row * 3 % 35] = pairs[row % len(pairs)]
    weights = centre(constant(np.tile(np.array([-128, 127], I8), (70, 9))), constant(0, I8))
    check(lambda x: matmul(centre(x, constant(0, U8)), weights), x, isa=isa, dynamic=["n-"], also=[[x[4:5]]])


@pytest.mark.parametrize("isa", DOT_ISAS, ids=lambda isa: isa.name)
@pytest.mark.parametrize("kernel", [(3, 3), (3,), (2, 3), (1, 3)])
@pytest.mark.parametrize("extreme", [False, True])
def test_winograd_in_integers_is_exact(isa, kernel, extreme, monkeypatch):
    monkeypatch.setattr(costs, "MARGIN", np.inf)
    x, weights = integers(U8, 2, *(13, 6)[: len(kernel)], 96), integers(U8, 21, 96, *kernel)
    x, weights = (np.full_like(x, 255), np.full_like(weights, 255)) if extreme else (x, weights)
    conv = Conv(tuple(Slide(size, pads=(size // 2, size // 2)) for size in kernel), True, 1)

    def function(x):
        return conv(centre(x, constant(0 if extreme else 77, U8)), centre(constant(weights), constant(0, U8)))

    kinds = [step.kind for step in check(function, x, isa=isa).program.steps]
    assert kinds == ["winograd" if "i16" in isa.dots else "contraction"]


def test_winograd_is_not_used_where_its_sums_could_overflow(monkeypatch):
    monkeypatch.setattr(costs, "MARGIN", np.inf)
    weights, conv = np.full((8, 2048, 3, 3), 127, I8), Conv((Slide(3), Slide(3)), True, 1)

    def function(x):
        return conv(centre(x, constant(0, U8)), centre(constant(weights), constant(0, I8)))

    assert check(function, np.full((1, 4, 4, 2048), 255, U8)).program.steps[0].kind == "contraction"


@pytest.mark.parametrize("seed", SEEDS)
def test_products_of_dequantized_operands_run_in_integers(seed):
    r, layer = random.Random(seed), product(seed)
    columns = layer.weight_shape[layer.column_axis]
    scale = np.abs(normal(columns)) / 100 if r.random() < 0.7 else 0.01
    weights = dequantize(constant(integers(I8, *layer.weight_shape)), scale, axis=layer.column_axis)
    executable = check(
        lambda x: layer.function(dequantize(x, 0.03, 91), weights), integers(U8, *layer.data_shapes[0])
    )
    assert precisions(executable) == {"int8"} or 1 in layer.weight_shape[:2]


def weight_only_problem(seed):
    r = random.Random(seed)
    depth, columns = r.choice((5, 16, 72, 96, 200)), r.choice((2, 9, 16, 45, 130))
    block, dtype, bits = r.choice((0, 0, 7, 16, 32)), r.choice((U8, I8)), r.choice((4, 8))
    shape = (-(-depth // block), columns) if block else r.choice(((), (1, columns), (depth, 1)))
    weights, zeros = (integers(dtype, *each) >> 8 - bits for each in ((depth, columns), shape))
    zero = zeros if r.random() < 0.5 else np.array((1 << bits - 1) * (dtype == U8), dtype)
    matrix = Dequantize(F32, Blocks(0, block) if block else None)(
        *map(constant, (weights, normal(*shape), zero))
    )
    first, *others = ([normal(rows, depth)] for rows in r.sample((1, 2, 3, 20, 101), 5))
    dynamic = r.random() < 0.5
    return (
        lambda x: reshape(matmul(x, matrix), (x.shape[0], columns)),
        first,
        dynamic and ["n-"],
        others * dynamic,
    )


@each_case
def test_quantized_weights_are_unpacked_in_the_kernel(isa, seed):
    function, arrays, dynamic, others = weight_only_problem(seed)
    executable = check(function, *arrays, isa=isa, dynamic=dynamic, also=others)
    assert precisions(executable) == {"f32, quantized weights"}


@pytest.mark.parametrize(("bits", "most"), [(4, 0.7), (8, 1.2)])
def test_quantized_weights_stay_narrow_in_memory(bits, most):
    weights = integers(I8, 512, 256) >> 8 - bits
    matrix = Dequantize(F32, Blocks(0, 32))(constant(weights), constant(normal(16, 256)), constant(0, I8))
    assert check(lambda x: matmul(x, matrix), normal(1, 512)).program.weights.nbytes < most * weights.size


@pytest.mark.parametrize("problem", [integer_problem, weight_only_problem])
@pytest.mark.parametrize("seed", [0, 2, 3, 5])
def test_regions_mean_what_the_graph_does(problem, seed):
    function, arrays, dynamic, _ = problem(seed)
    graph = graph_of(function, *arrays, dynamic=dynamic)
    assert_same(evaluate_regions(graph, feed(arrays)), evaluate(graph, feed(arrays)))
