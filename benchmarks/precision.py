"""`python -m benchmarks.precision [NAME...]`: times models in a narrower precision, and checks them.

The peers run in f32, except OpenVINO beside bf16. Neither the input that is timed nor the others that are
checked are among the samples. With "auto", it fails if one of them is outside the tolerance.
"""

import os
import statistics
import tempfile
from collections import Counter
from typing import Annotated

import typer

import fusewright as fw
from benchmarks import catalog
from fusewright.bench.comparison import compare_engines
from fusewright.bench.engines import OWN_F32, Job
from fusewright.cli import options
from fusewright.cli.display import print_table
from fusewright.runtime.cache.folder import Folder
from fusewright.runtime.precision import CPU_PRECISIONS, PrecisionRequest
from fusewright.tune.samples import error_of
from fusewright.verify.oracle import Oracle

SEARCHED, UNSEEN = 8, 8


def measure(
    name: str, precision: str, tolerance: float, threads: int | None
) -> tuple[list[float], list[str]]:
    """The error on unseen inputs and the ratios to the best peer and to f32, then a row for the table."""
    path, drawn = catalog.fetch(name), catalog.drawn(name, UNSEEN + SEARCHED)
    unseen, samples = drawn[:UNSEEN], drawn[UNSEEN:] if precision in ("auto", "int8") else None
    request = PrecisionRequest.checked(
        precision, tolerance if precision == "auto" else None, samples, CPU_PRECISIONS
    )
    job = Job(path, unseen[0], threads, cache=Folder.from_environment().path, precision=request)
    engines = compare_engines(job).engines
    ours, own = engines.pop("fusewright"), engines.pop(OWN_F32).relative_time.median
    best = min(each.relative_time.median for each in engines.values())

    engine, oracle = (
        fw.compile(path, threads=threads, **request.options),
        Oracle(path),
    )
    error = max(ours.error or 0, *(error_of(engine.run(inputs), oracle.run(inputs)) for inputs in unseen))
    layers = Counter(layer.precision for layer in engine.precision.layers)
    return [error, best, own], [
        *(name, f"{ours.seconds * 1e3:.3g}", f"{best:.2f}×", f"{own:.2f}×", f"{error:.1e}"),
        f"{ours.cold_seconds:.0f}",
        ", ".join(f"{count} {label}" for label, count in sorted(layers.items())),
    ]


def main(
    names: Annotated[
        list[str] | None, typer.Argument(help="By default the ten standard float models.")
    ] = None,
    precision: Annotated[str, typer.Option(help=", ".join(CPU_PRECISIONS))] = "auto",
    tolerance: float = 2e-3,
    threads: options.Threads = None,
) -> None:
    """Time models in a narrower precision beside the faster peer, and beside Fusewright's own f32."""
    with tempfile.TemporaryDirectory() as cache:
        os.environ["FUSEWRIGHT_CACHE_DIR"] = cache  # Through it, the plan that is checked is the one timed.
        chosen = catalog.select(names or catalog.FLOATS)
        figures, rows = zip(*(measure(name, precision, tolerance, threads) for name in chosen))
    errors, *ratios = zip(*figures)
    means = [
        "geometric mean",
        "",
        *(f"{statistics.geometric_mean(each):.2f}×" for each in ratios),
        "",
        "",
        "",
    ]
    headers = ["model", ">ms", ">best peer", ">own f32", ">unseen error", ">cold s", "layers"]
    print_table(f"precision {precision}", headers, [*rows, means])
    raise typer.Exit(precision == "auto" and max(errors) > tolerance)


if __name__ == "__main__":
    typer.run(main)
