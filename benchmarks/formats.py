"""`python -m benchmarks.formats [NAME...]`: times models of other formats beside their own frameworks."""

import os
import statistics
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Annotated

import typer

import fusewright as fw
from benchmarks import samples, sources
from benchmarks.frameworks import paddle, tensorflow, torch_compile
from fusewright.bench.comparison import compare_engines
from fusewright.bench.engines import ORACLE, Job
from fusewright.bench.results import Comparison
from fusewright.cli import options
from fusewright.cli.display import print_json, print_table
from fusewright.cli.text import paragraph
from fusewright.formats.naming import TORCH, Original, identified
from fusewright.verify.inputs import generate_inputs

THREADS = 2
IMAGE_SIDE = 224


def saved_job(path: Path, python: Path) -> Job:
    """At batch 1, with the framework in the environment of `python`."""
    model, specs = identified(path), fw.load(path).inputs
    shapes = {
        spec.name: [
            size if isinstance(size, int) else IMAGE_SIDE if axis else 1
            for axis, size in enumerate(spec.shape)
        ]
        for spec in specs
    }
    interpreters = dict.fromkeys([model.format.framework, ORACLE], python)
    return Job(model, generate_inputs(specs, shapes), THREADS, interpreters=interpreters)


def paddle_job(name: str) -> Job:
    return saved_job(paddle.model(3, "vision", name), paddle.python(3))


def tensorflow_job(group: str, file_name: str) -> Job:
    return saved_job(tensorflow.model(group, file_name), tensorflow.python())


def torch_job(name: str) -> Job:
    """Both sides go through `torch.compile`. PyTorch's is Inductor, with the weights frozen."""
    ours = [each for each in metadata.requires("fusewright") if "extra ==" not in each]
    python = sources.environment("exporter", *sources.EXPORTER_REQUIREMENTS, *ours)
    batch = max(torch_compile.BATCHES)
    inputs = (
        samples.tokens(batch, 128) if name == "bert" else samples.normal(batch, 3, IMAGE_SIDE, IMAGE_SIDE)
    )
    loaders = {
        "fusewright": torch_compile.through_fusewright,
        TORCH.framework: torch_compile.through_inductor,
        ORACLE: torch_compile.eagerly,
    }
    return Job(
        Original(TORCH, name), inputs, THREADS, interpreters=dict.fromkeys(loaders, python), loaders=loaders
    )


JOBS: dict[str, Callable[[], Job]] = {
    "paddle/resnet50": partial(paddle_job, "resnet50"),
    "paddle/mobilenetv3": partial(paddle_job, "mobilenet_v3_large"),
    "tensorflow/resnet50": partial(tensorflow_job, "resnet50", "saved_model"),
    "tensorflow/mobilenetv3": partial(tensorflow_job, "mobilenetv3", "frozen.pb"),
    "tflite/resnet50": partial(tensorflow_job, "resnet50", "float.tflite"),
    "tflite/mobilenetv3": partial(tensorflow_job, "mobilenetv3", "float.tflite"),
    "torch/mobilenetv3": partial(torch_job, "mobilenetv3_large_100"),
    "torch/bert": partial(torch_job, "bert"),
}


def main(
    names: Annotated[list[str] | None, typer.Argument(help=f"Formats or models: {', '.join(JOBS)}.")] = None,
    as_json: options.Json = False,
) -> None:
    """Time models on two threads beside Paddle Inference, TensorFlow, LiteRT and Inductor."""
    if unknown := set(names or ()) - {*JOBS, *map(format_of, JOBS)}:
        raise typer.BadParameter(f"There is no {min(unknown)!r}. Choose from {', '.join(JOBS)}.")
    os.environ |= {
        "PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[1]), str(Path(fw.__file__).parents[1])]),
        "TORCHINDUCTOR_CACHE_DIR": str(sources.CACHE / "inductor"),
    }
    # Everything is made first, so that no export disturbs a timing.
    jobs = {name: job() for name, job in JOBS.items() if not names or {name, format_of(name)} & {*names}}
    comparisons = {}
    for name, job in jobs.items():
        typer.echo(f"Timing {name}", err=True)
        comparisons[name] = compare_engines(job, ["fusewright", job.model.format.framework], restart=False)
        for engine, note in comparisons[name].notes.items():
            typer.echo(f"Note on {engine}: {paragraph(note)}", err=True)
    timed = {name: comparison for name, comparison in comparisons.items() if len(comparison.engines) > 1}
    if as_json:
        print_json(
            {"models": {name: asdict(each) for name, each in timed.items()}, "geometric_mean": mean_of(timed)}
        )
    else:
        print_summary(timed)
    raise typer.Exit(int(len(timed) < len(jobs)))


def format_of(name: str) -> str:
    return name.partition("/")[0]


def mean_of(comparisons: dict[str, Comparison]) -> float:
    peers = (list(comparison.engines.values())[1] for comparison in comparisons.values())
    return statistics.geometric_mean([peer.relative_time.median for peer in peers] or [float("nan")])


def print_summary(comparisons: dict[str, Comparison]) -> None:
    rows = []
    for name, comparison in comparisons.items():
        (_, ours), (framework, peer) = comparison.engines.items()
        times = (f"{each.seconds * 1e3:.2f}" for each in (ours, peer))
        errors = ("see note" if each.error is None else f"{each.error:.1e}" for each in (ours, peer))
        rows.append([name, framework, *times, peer.relative_time, *errors])
    print_table(
        f"The framework's time over Fusewright's: {mean_of(comparisons):.2f}× in geometric mean",
        ["model", "framework", ">our ms", ">its ms", ">relative (quartiles)", ">our error", ">its error"],
        rows,
    )


if __name__ == "__main__":
    typer.run(main)
