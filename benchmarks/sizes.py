"""`python -m benchmarks.sizes [NAME...]`: compiles each OCR model once and checks it at many sizes.

Where ONNX Runtime gives a result, Fusewright must give the same one. Where it refuses, Fusewright must raise
an `fw.Error`.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import numpy as np
import onnx
import typer

import fusewright as fw
from benchmarks import catalog, samples
from fusewright.cli.display import print_table
from fusewright.cli.text import paragraph, shape_text
from fusewright.verify.compare import output_error
from fusewright.verify.oracle import Oracle, OracleError

TOLERANCE = 1e-4
ALL_BUT_ZERO = 1e-6

Size = tuple[int, int, int]  # batch, height, width

# Ordinary sizes, odd and tiny ones, and a few that ocr_det and ocr_rec cannot take.
# fmt: off
SIZES = {
    "ocr_det": [
        (1, 640, 640), (1, 736, 1280), (1, 960, 544), (1, 320, 480), (2, 256, 256), (3, 96, 160),
        (1, 512, 32), (1, 32, 32), (4, 64, 96), (1, 224, 352), (1, 128, 128), (1, 63, 95), (1, 125, 190),
        (1, 4, 64), (1, 4, 640), (2, 64, 4), (1, 1, 1), (1, 3, 32), (1, 31, 29),
        (1, 64, 1024), (1, 48, 64), (1, 100, 100), (1, 640, 650),
    ],
    "ocr_rec": [
        (1, 48, 320), (1, 48, 640), (1, 48, 1280), (1, 48, 160), (6, 48, 320), (2, 48, 487), (3, 48, 96),
        (1, 48, 321), (1, 48, 333), (1, 48, 17), (1, 48, 8), (5, 48, 33), (1, 48, 2001), (1, 48, 5),
        (1, 32, 320), (2, 32, 100), (1, 40, 200), (1, 47, 255), (1, 64, 320), (1, 33, 64),
        (1, 96, 320), (1, 128, 64), (1, 8, 320),
    ],
    "ocr_cls": [
        (1, 48, 192), (6, 48, 192), (2, 48, 192), (16, 48, 192), (1, 48, 96), (1, 48, 320), (1, 48, 191),
        (3, 48, 77), (1, 48, 33), (1, 48, 17), (1, 48, 4), (1, 32, 100), (1, 64, 256), (2, 96, 96),
        (1, 47, 193), (1, 33, 65), (1, 224, 224), (5, 40, 120), (1, 80, 160), (1, 48, 1001),
        (1, 16, 192), (1, 48, 1), (1, 1, 1),
    ],
}
# fmt: on


def compare(engine: fw.Engine, oracle: Oracle, inputs: samples.Inputs) -> tuple[bool, str]:
    """Whether the two agree on these inputs, and how."""
    try:
        want = oracle.run(inputs)
    except OracleError:
        want = None
    try:
        got = engine.run(inputs)
        if want is None:
            return False, "accepted, though ONNX Runtime refuses"
        if all(is_all_but_zero(got[name]) and is_all_but_zero(want[name]) for name in want):
            # ONNX Runtime's sigmoid is only accurate to about 1e-7, so a relative error is noise here.
            return all(got[name].shape == want[name].shape for name in want), "both all but zero"
        error = output_error(got, want)
    except fw.Error as refusal:
        return want is None, paragraph(str(refusal))
    return error <= TOLERANCE, f"error {error:.1e}"


def is_all_but_zero(array: np.ndarray) -> bool:
    return bool(np.all(np.abs(array) <= ALL_BUT_ZERO))


def without_final_sigmoid(path: Path) -> bytes | None:
    """The model with its last node bypassed, if that is a sigmoid, whose saturation hides errors."""
    model = onnx.load(path)
    last = model.graph.node[-1]
    if last.op_type != "Sigmoid":
        return None
    last.op_type = "Identity"
    return model.SerializeToString()


def check(title: str, source: Path | bytes, sizes: list[Size], draw: Callable[..., samples.Inputs]) -> int:
    """Compiles once, prints a verdict per size, and returns the number of failures."""
    engine, oracle = fw.compile(source), Oracle(source)
    verdicts = {size: compare(engine, oracle, draw(*size)) for size in sizes}
    rows = ([shape_text(size), "ok" if agree else "FAILED", how] for size, (agree, how) in verdicts.items())
    print_table(title, ["batch, height, width", "verdict", "outcome"], rows)
    return sum(not agree for agree, _ in verdicts.values())


def main(names: Annotated[list[str] | None, typer.Argument(help=", ".join(SIZES))] = None) -> None:
    """Compile each OCR model once, and compare it with ONNX Runtime at many sizes."""
    if unknown := set(names or ()) - SIZES.keys():
        raise typer.BadParameter(f"{', '.join(unknown)}. Choose from {', '.join(SIZES)}.")
    failures = 0
    for name in names or SIZES:
        path = catalog.fetch(name)
        draw = samples.noise if name == "ocr_cls" else samples.text
        failures += check(name, path, SIZES[name], draw)
        if logits := without_final_sigmoid(path):
            failures += check(f"{name} without its final sigmoid", logits, SIZES[name], draw)
    print(f"Failures: {failures}")
    raise typer.Exit(1 if failures else 0)


if __name__ == "__main__":
    typer.run(main)
