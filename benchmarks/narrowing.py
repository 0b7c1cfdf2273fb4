"""`python -m benchmarks.narrowing [NAME...]`: writes narrow files, and checks them on inputs not searched on.

Each must load in ONNX Runtime and stay within its tolerance of the source, with the runtime's optimizations
on, and with every node rounding. A model with a mask must give finite outputs where a row is fully masked.
"""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import fusewright as fw
from benchmarks import catalog, samples
from fusewright.cli.display import print_table
from fusewright.formats.onnx.writer import to_onnx
from fusewright.passes.rounding import with_explicit_rounding
from fusewright.pipeline.sources import read_source
from fusewright.tune.files import FORMATS
from fusewright.tune.samples import error_of
from fusewright.verify.oracle import Oracle

MODELS = ("minilm", "vit", "ocr_det", "ocr_rec", "ocr_cls")
SEARCHED, UNSEEN = 8, 4


def with_masked_row(inputs: samples.Inputs) -> samples.Inputs:
    doubled = {name: np.concatenate([x, x]) for name, x in inputs.items()}
    doubled["attention_mask"][1] = 0
    return doubled


def runners(path: Path, precision: str) -> Iterator[Oracle]:
    if precision != "bf16":
        yield from (Oracle(path, optimize=optimize) for optimize in (False, True))
    if precision != "int8":
        network = read_source(path)
        rounding = with_explicit_rounding(network.graph, FORMATS[precision].dtype)
        yield Oracle(to_onnx(replace(network, graph=rounding)).SerializeToString())


def check(name: str, precision: str, tolerance: float | None, path: Path) -> tuple[bool, list[str]]:
    source, inputs = catalog.fetch(name), catalog.drawn(name, SEARCHED + UNSEEN)
    options = {"precision": precision, "tolerance": tolerance, "samples": inputs[:SEARCHED]}
    report = fw.optimize(source, output=path, **options).report
    result, unseen = report.precision, inputs[SEARCHED:]
    if has_mask := "attention_mask" in unseen[0]:
        unseen.append(with_masked_row(unseen[0]))
    wanted = list(map(Oracle(source).run, unseen))
    answers = [list(map(runner.run, unseen)) for runner in runners(path, precision)]
    error = max(error_of(got, want) for each in answers for got, want in zip(each, wanted))
    is_finite = all(np.isfinite(x).all() for each in answers for x in each[-1].values())
    narrow = sum(layer.precision == precision for layer in result.layers)
    return bool(narrow and is_finite and error <= result.tolerance), [
        f"{narrow} of {len(result.layers)}",
        str(report.operators_after.get("Cast", 0)),
        f"{report.bytes_after / report.bytes_before:.2f}",
        *(f"{figure:.1e}" for figure in (result.tolerance, result.error or 0, error)),
        ("finite" if is_finite else "NOT FINITE") if has_mask else "",
    ]


def main(
    names: Annotated[list[str] | None, typer.Argument(help=f"By default {', '.join(MODELS)}.")] = None,
    precision: Annotated[str, typer.Option(help=", ".join(FORMATS))] = "f16",
    tolerance: float | None = None,
) -> None:
    """Write a narrow file of each model, and check it on other inputs than the search saw."""
    selected = catalog.select(names or MODELS)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "narrow.onnx")
        results = {name: check(name, precision, tolerance, path) for name in selected}
    headers = [
        "model",
        "verdict",
        ">layers",
        ">casts",
        ">size",
        ">tolerance",
        ">measured",
        ">unseen",
        "masked row",
    ]
    rows = ([name, "ok" if passes else "FAILED", *cells] for name, (passes, cells) in results.items())
    print_table(f"{precision} files", headers, rows)
    raise typer.Exit(0 if all(passes for passes, _ in results.values()) else 1)


if __name__ == "__main__":
    typer.run(main)
