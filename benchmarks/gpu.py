"""`python -m benchmarks.gpu [NAME...]`: times f16 models on a GPU, beside PyTorch and NVIDIA's engines.

The models are built with random weights, so it needs no network.
"""

import multiprocessing
import os
import statistics
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from dataclasses import asdict, dataclass
from functools import partial
from itertools import product
from pathlib import Path
from threading import Barrier
from typing import Annotated, Any

import torch
import typer
from torch._inductor.runtime.benchmarking import benchmarker

from benchmarks import gpu_engines
from benchmarks.gpu_models import MODELS, build
from fusewright.cli import options
from fusewright.cli.display import print_json, print_table
from fusewright.cuda.device import Gpu
from fusewright.errors import Error
from fusewright.pipeline.cuda import current_device
from fusewright.verify.compare import output_error

#: Each engine's time is the median of this many rounds, in which all engines take turns.
ROUNDS = 15
CALLS = 20


@dataclass(frozen=True)
class Result:
    seconds: float
    #: Against PyTorch in true f32.
    error: float


def main(
    names: Annotated[
        list[str] | None, typer.Argument(help=f"Of {', '.join(MODELS)}, or any of timm's.")
    ] = None,
    batches: Annotated[list[int], typer.Option("--batch")] = [1, 32],  # noqa: B006
    peers: Annotated[
        list[str] | None, typer.Option("--peer", help="By default, all that are installed.")
    ] = None,
    jobs: Annotated[
        int, typer.Option(min=1, help="How many cases compile at once. Each is timed alone.")
    ] = 8,
    rounds: Annotated[int, typer.Option(min=1)] = ROUNDS,
    as_json: options.Json = False,
) -> None:
    """Time each model at each batch size, with device events."""
    try:
        device = current_device()
    except Error as error:
        raise SystemExit(str(error)) from None
    offered = gpu_engines.installed()
    if unknown := set(peers or ()) - set(offered):
        raise typer.BadParameter(f"There is no peer {min(unknown)!r}. Choose from {', '.join(offered[1:])}.")
    engines = [name for name in offered if name in ("fusewright", *(peers or offered))]
    cases, results = list(product(names or MODELS, batches)), {}
    context = multiprocessing.get_context("spawn")
    for wave in (cases[first : first + jobs] for first in range(0, len(cases), jobs)):
        with context.Manager() as manager, ProcessPoolExecutor(len(wave), context) as pool:
            measuring = partial(measure, engines, rounds, manager.Barrier(len(wave)), manager.RLock())
            results |= zip(wave, pool.map(measuring, wave))
    means = {
        batch: {
            peer: statistics.geometric_mean(
                each[peer].seconds / each["fusewright"].seconds
                for (_, b), each in results.items()
                if b == batch
            )
            for peer in engines[1:]
        }
        for batch in batches
    }
    if as_json:
        listed = [
            {"model": name, "batch": batch, "engines": {engine: asdict(r) for engine, r in each.items()}}
            for (name, batch), each in results.items()
        ]
        print_json({"device": device.model, "cases": listed, "geometric_means": means})
        return
    rows = [
        [*case, *(f"{r.seconds * 1e3:.3f} ({r.error:.1e})" for r in each.values())]
        for case, each in results.items()
    ]
    rows += [
        ["geometric mean", b, "", *(f"{mean:.2f}×" for mean in each.values())] for b, each in means.items()
    ]
    headers = ["model", ">batch", *(f">{engine}" for engine in engines)]
    print_table(
        f"Milliseconds (and error) on {device.model}; means are a peer's time over ours", headers, rows
    )


@torch.no_grad()
def measure(
    engines: list[str], rounds: int, ready: Barrier, alone: AbstractContextManager[Any], case: tuple[str, int]
) -> dict[str, Result]:
    device = current_device()
    # Cases compile side by side, but neither compiler times a kernel while another case times one.
    Gpu.seconds = _holding(alone, Gpu.seconds)
    benchmarker.benchmark_gpu = _holding(alone, benchmarker.benchmark_gpu)
    with ExitStack() as cleanup:
        try:
            if device.place.type == "cuda":  # ONNX Runtime cannot be given the default stream.
                cleanup.enter_context(torch.cuda.stream(torch.cuda.Stream()))
            folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
            os.environ["FUSEWRIGHT_CACHE_DIR"] = str(folder / "cache")
            subject = gpu_engines.Subject.of(*build(*case), folder, device.place)
            calls = {name: gpu_engines.ENGINES[name](subject) for name in engines}
            want = {"y": subject.expected.numpy()}
            errors = {
                name: output_error({"y": _repeated(call).float().cpu().numpy()}, want)
                for name, call in calls.items()
            }
        finally:
            ready.wait()  # After a failure too, or the others would wait forever.
        with alone:
            times = [
                {
                    name: device.seconds(partial(_repeated, call, CALLS)) / CALLS
                    for name, call in calls.items()
                }
                for _ in range(rounds)
            ]
    return {name: Result(statistics.median(each[name] for each in times), errors[name]) for name in engines}


def _holding(lock: AbstractContextManager[Any], function: Callable[..., Any]) -> Callable[..., Any]:
    def locked(*arguments: Any, **keywords: Any) -> Any:
        with lock:
            return function(*arguments, **keywords)

    return locked


def _repeated(call: Callable[[], torch.Tensor], count: int = 4) -> torch.Tensor:
    for _ in range(count - 1):
        call()
    return call()


if __name__ == "__main__":
    typer.run(main)
