"""Compiles a kernel of every kind for real GPUs, and prints what their assembly holds.

It is a script, since Triton cannot both compile and interpret in one process.
"""

import json
import re
from collections import defaultdict

import numpy as np
from cuda_backend.networks import CNN, TRANSFORMER, images, quantized_matrix, sentences
from engines import feed, graph_of

from benchmarks.gpu_kernels import compiled
from fusewright.formats.onnx.reader import read_onnx
from fusewright.ir.types import BF16, F64, I64
from fusewright.ops import elementwise as ew
from fusewright.ops.matmul import matmul
from fusewright.ops.random import uniform
from fusewright.ops.reduction import Reduce
from fusewright.ops.sequential import Accumulate, ArgSort, Scatter
from fusewright.pipeline.cuda import Draft


def rarities(x):
    whole, wide = ew.cast(x, I64), ew.cast(x, F64)
    functions = ew.rem(ew.power(wide, wide), ew.tanh(wide)) + ew.cast(ew.round_even(ew.sin(x)), F64)
    integers = ew.shift_right(ew.power(whole, whole), whole / whole) + ew.cast(ew.cast(x, BF16), I64)
    scattered = Scatter(0, ew.add)(x, ArgSort(0, True)(x), Accumulate(1, ew.add)(x) + uniform(x.shape))
    return [
        functions,
        matmul(integers, integers),
        scattered,
        Reduce((1,), "Prod")(x),
        Reduce((0, 1), "Max")(x),
    ]


def weight_only(x):
    return [matmul(x, quantized_matrix(bits)) for bits in (4, 8)]


def subjects():
    x = np.empty((5000, 5000), np.float32)
    yield "cnn", read_onnx(CNN).graph, images(8, 64, 64), [("f16", 90), ("f32", 80)]
    yield "transformer", read_onnx(TRANSFORMER).graph, sentences(8, 64), [("bf16", 90), ("f16", 80)]
    rows = np.empty((1, 512), np.float32)
    yield "quantized", graph_of(weight_only, rows), feed([rows]), [("f16", 90)]
    yield "rarities", graph_of(rarities, x), feed([x]), [("f32", 90)]


def main():
    found = defaultdict(set)
    for name, graph, inputs, builds in subjects():
        for precision, capability in builds:
            for source, kernel in compiled(
                Draft(graph.copy(), precision).program(""), inputs, capability
            ).items():
                assert kernel.asm["cubin"]
                instructions = re.findall(
                    r"(?:wgmma\.mma_async|mma\.sync|cp\.async|ld\.global)[.\w]*", kernel.asm["ptx"]
                )
                found[f"{name} {precision} sm_{capability} {source.name}"].update(instructions)
    print(json.dumps({key: " ".join(instructions) for key, instructions in found.items()}))


if __name__ == "__main__":
    main()
