"""`python -m benchmarks.soak`: many calls with changing shapes from four threads, on one engine.

It fails if any result differs from the first for its input, which is checked against ONNX Runtime, or if
resident memory keeps growing.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
import psutil
import typer

import fusewright as fw
from benchmarks import catalog, samples
from fusewright.verify.compare import output_error
from fusewright.verify.oracle import Oracle

CALLERS = 4
#: Memory is read after each round. In the first ones, the callers' arenas grow to the largest shapes.
ROUNDS, WARMING_ROUNDS = 10, 2
MAX_ERROR = 1e-4
MAX_GROWTH = 4 << 20
#: The height of a line of text, and how many shapes of it there are.
HEIGHT, SHAPES = 48, 64


@dataclass(frozen=True)
class Soak:
    #: The largest of the first results, against ONNX Runtime.
    error: float
    wrong: int
    resident_bytes: list[int]

    @property
    def growth(self) -> int:
        return max(self.resident_bytes[WARMING_ROUNDS:]) - self.resident_bytes[WARMING_ROUNDS - 1]

    @property
    def passes(self) -> bool:
        return self.error <= MAX_ERROR and not self.wrong and self.growth <= MAX_GROWTH


def soak(model: Path | bytes, inputs: Sequence[samples.Inputs], calls: int) -> Soak:
    engine, oracle = fw.compile(model), Oracle(model)
    firsts = [engine.run(given) for given in inputs]
    error = max(output_error(first, oracle.run(given)) for first, given in zip(firsts, inputs))

    def wrong_results(seed: int) -> int:
        choices = np.random.default_rng(seed).integers(len(inputs), size=calls // (ROUNDS * CALLERS))
        return sum(
            not all(map(np.array_equal, engine.run(inputs[n]).values(), firsts[n].values())) for n in choices
        )

    wrong, resident = 0, []
    with ThreadPoolExecutor(CALLERS) as callers:
        for seeds in np.arange(ROUNDS * CALLERS).reshape(ROUNDS, CALLERS):
            wrong += sum(callers.map(wrong_results, seeds))
            resident.append(psutil.Process().memory_info().rss)
    return Soak(error, wrong, resident)


def main(calls: Annotated[int, typer.Option(min=ROUNDS * CALLERS)] = 100_000) -> None:
    """Call the OCR direction classifier many times, and check every result and the memory."""
    random = np.random.default_rng(0)
    shapes = [(1 + n % 2, 3, HEIGHT, 8 + n // 2) for n in range(SHAPES)]
    inputs = [{"x": random.standard_normal(shape, np.float32)} for shape in shapes]
    result = soak(catalog.fetch("ocr_cls"), inputs, calls)
    print(f"{calls:,} calls, {result.wrong} wrong; error against ONNX Runtime {result.error:.1e}")
    print("resident MiB after each round:", *(f"{size / 2**20:.1f}" for size in result.resident_bytes))
    raise typer.Exit(0 if result.passes else 1)


if __name__ == "__main__":
    typer.run(main)
