"""`python -m benchmarks [NAME...]`: times real models in Fusewright and its peers."""

import statistics
from dataclasses import asdict
from typing import Annotated

import typer

from benchmarks import catalog
from fusewright.bench.comparison import compare_engines
from fusewright.bench.engines import Job, installed_engines
from fusewright.bench.results import Comparison
from fusewright.cli import options
from fusewright.cli.display import print_json, print_table
from fusewright.cli.text import paragraph
from fusewright.cli.timings import print_comparison
from fusewright.errors import Error

CHOICES = ", ".join([*catalog.GROUPS, *catalog.MODELS])
NAMES_HELP = f"Groups or models: {CHOICES}. Other input sizes are written as in minilm:32x64."


def main(
    names: Annotated[list[str] | None, typer.Argument(help=NAMES_HELP)] = None,
    threads: options.Threads = None,
    as_json: options.Json = False,
) -> None:
    """Time models (by default, the standard group) in Fusewright, ONNX Runtime and OpenVINO."""
    # Everything is fetched first, so that no export disturbs a timing.
    paths = {name: catalog.fetch(name) for name in catalog.select(names or ["standard"])}
    comparisons, failures = {}, {}
    for name, path in paths.items():
        try:
            comparisons[name] = compare_engines(Job(path, catalog.inputs(name), threads))
        except Error as error:
            failures[name] = paragraph(str(error))
            typer.echo(f"{name}: {failures[name]}\n", err=True)
        else:
            if not as_json:
                print_comparison(name, comparisons[name])
    if as_json:
        models = {name: asdict(comparison) for name, comparison in comparisons.items()}
        print_json({"models": models, "geometric_means": geometric_means(comparisons), "failures": failures})
    elif len(comparisons) > 1:
        print_summary(comparisons)
    raise typer.Exit(1 if failures else 0)


def geometric_means(comparisons: dict[str, Comparison]) -> dict[str, float]:
    """Each peer's time relative to Fusewright's, over the models that both ran."""
    means = {}
    for peer in installed_engines()[1:]:
        results = [each.engines[peer] for each in comparisons.values() if peer in each.engines]
        if results:
            means[peer] = statistics.geometric_mean(result.relative_time.median for result in results)
    return means


def print_summary(comparisons: dict[str, Comparison]) -> None:
    """One row per model, and the geometric means."""
    means = geometric_means(comparisons)
    rows = []
    for name, comparison in comparisons.items():
        engines = comparison.engines
        ratios = [engines[peer].relative_time if peer in engines else "failed" for peer in means]
        rows.append([name, f"{engines['fusewright'].seconds * 1e3:.3f}", *ratios])
    rows.append(["geometric mean", "", *(f"{mean:.2f}×" for mean in means.values())])
    print_table(
        "Each peer's time over Fusewright's (above 1, Fusewright is faster)",
        ["model", ">fusewright ms", *(f">{peer}" for peer in means)],
        rows,
    )
    print_starts(comparisons)


def print_starts(comparisons: dict[str, Comparison]) -> None:
    """Seconds to the first result and peak memory, beside ONNX Runtime's."""
    pairs = {
        name: (each.engines["fusewright"], each.engines["onnxruntime"])
        for name, each in comparisons.items()
        if "onnxruntime" in each.engines
    }
    rows = [
        [
            name,
            *(f"{seconds:.2f}" for seconds in (ours.cold_seconds, ours.warm_seconds, peer.warm_seconds)),
            *(f"{each.peak_bytes / 1e6:.0f}" for each in (ours, peer)),
        ]
        for name, (ours, peer) in pairs.items()
    ]
    if rows:
        mean = statistics.geometric_mean(
            peer.warm_seconds / ours.warm_seconds for ours, peer in pairs.values()
        )
        print_table(
            f"Starts (ONNX Runtime's takes {mean:.2f}× as long as a warm one, in geometric mean)",
            ["model", ">cold s", ">warm s", ">onnxruntime s", ">peak MB", ">onnxruntime MB"],
            rows,
        )


if __name__ == "__main__":
    typer.run(main)
