"""`python -m benchmarks.optimizers [NAME...]`: `fusewright optimize` beside other ONNX-to-ONNX optimizers."""

import importlib.metadata
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated

import onnx
import onnx.inliner
import typer

from benchmarks import catalog
from benchmarks.sources import NO_TELEMETRY, environment
from fusewright.bench.comparison import ROUNDS, SLICE_SECONDS
from fusewright.bench.engines import Job
from fusewright.bench.process import engine_process
from fusewright.bench.results import Ratio
from fusewright.bench.worker import Worker
from fusewright.cli import options
from fusewright.cli.display import print_json, print_table
from fusewright.verify.optimizing import count_operators

REQUIREMENTS = ["onnxslim==0.1.99", "onnxsim==0.8.1", "onnxscript==0.7.2", "onnxruntime"]
#: Some releases take most of a second to import, so all tools get the one that we have.
REQUIREMENTS += [f"ml_dtypes=={importlib.metadata.version('ml_dtypes')}"]
ONNXSCRIPT = """
import sys, onnx_ir, onnxscript.optimizer
onnx_ir.save(onnxscript.optimizer.optimize(onnx_ir.load(sys.argv[1])), sys.argv[2])
"""
#: The arguments to Python that come before the names of the two files.
PEERS = {"onnxslim": ["-m", "onnxslim"], "onnxsim": ["-m", "onnxsim"], "onnxscript": ["-c", ONNXSCRIPT]}
#: Our options.
OURS = {
    "default": [],
    "no-verify": ["--no-verify"],
    "opset 21": ["--opset", "21"],
    "opset 23": ["--opset", "23"],
    "onnxruntime": ["--target", "onnxruntime"],
}


@dataclass(frozen=True)
class Result:
    nodes: int
    bytes: int
    #: Of the whole process that wrote the file.
    seconds: float
    #: In ONNX Runtime, over the source's.
    latency: Ratio | None


Results = Mapping[str, Result]


def main(
    names: Annotated[list[str] | None, typer.Argument(help="Groups or models.")] = None,
    latency: Annotated[bool, typer.Option(help="Time each result in ONNX Runtime too.")] = True,
    threads: options.Threads = None,
    as_json: options.Json = False,
) -> None:
    """Compare node counts, optimizing time and the speed of the results."""
    peer_python = environment("optimizers", *REQUIREMENTS)
    commands = {name: [peer_python, *arguments] for name, arguments in PEERS.items()}
    commands |= {
        name: [sys.executable, "-m", "fusewright", "optimize", *flags] for name, flags in OURS.items()
    }
    models = {
        name: measure(name, commands, latency, threads) for name in catalog.select(names or ["standard"])
    }
    if as_json:
        tools = {name: {tool: asdict(r) for tool, r in results.items()} for name, results in models.items()}
        print_json({"models": tools, "geometric_means": geometric_means(models)})
        return
    print_figures("Nodes", models, lambda result: result.nodes)
    print_figures("Seconds to optimize", models, lambda result: f"{result.seconds:.1f}")
    if latency:
        print_figures("Time in ONNX Runtime, over the source's", models, lambda result: result.latency or "")
    means = geometric_means(models)
    print_table("Geometric means", ["ratio", ">mean"], ([name, f"{x:.2f}"] for name, x in means.items()))


def measure(name: str, commands: Mapping[str, list], latency: bool, threads: int | None) -> Results:
    source = catalog.fetch(name)
    with tempfile.TemporaryDirectory() as folder:
        paths, seconds = {"source": source}, {"source": 0.0}
        for tool, command in commands.items():
            path, started = Path(folder, f"{tool}.onnx"), time.perf_counter()
            run = subprocess.run([*command, source, path], capture_output=True, env=os.environ | NO_TELEMETRY)
            if run.returncode:
                typer.echo(f"{name}, {tool}: {run.stderr.decode().strip()}", err=True)
            else:
                paths[tool], seconds[tool] = path, time.perf_counter() - started
        timed = {
            tool: path for tool, path in paths.items() if tool != "no-verify"
        }  # It is the default's twin.
        ratios = relative_latencies(timed, catalog.inputs(name), threads) if latency else {}
        return {
            tool: Result(count_nodes(path), path.stat().st_size, seconds[tool], ratios.get(tool))
            for tool, path in paths.items()
        }


def count_nodes(path: Path) -> int:
    """Local functions count as inlined."""
    model = onnx.load(path)
    return sum(
        count_operators(onnx.inliner.inline_local_functions(model) if model.functions else model).values()
    )


def relative_latencies(paths: Mapping[str, Path], inputs: Mapping, threads: int | None) -> dict[str, Ratio]:
    """The files take turns in short slices, as the engines of `fusewright bench` do."""
    with ExitStack() as cleanup:
        processes = {tool: cleanup.enter_context(engine_process()) for tool in paths}
        for tool, process in processes.items():
            process.ask(Worker.load, "onnxruntime", Job(paths[tool], inputs, threads))
        times: dict[str, list[float]] = {tool: [] for tool in paths}
        for number in range(ROUNDS):
            for tool in list(paths)[:: -1 if number % 2 else 1]:
                times[tool].append(processes[tool].ask(Worker.time_slice, SLICE_SECONDS))
    return {tool: Ratio.of_pairs(times[tool], times["source"]) for tool in paths}


def geometric_means(models: Mapping[str, Results]) -> dict[str, float]:
    ratios: dict[str, list[float]] = {}
    for results in models.values():
        peers = [results[peer] for peer in PEERS if peer in results]
        newest = results.get("opset 23") or results["opset 21"]  # Random operators need the older one.
        found = {
            "nodes, over the best peer's": results["default"].nodes / min(peer.nodes for peer in peers),
            "nodes at opset 23, over the best peer's": newest.nodes / min(p.nodes for p in peers),
            "seconds unverified, over OnnxSlim's": results["no-verify"].seconds / results["onnxslim"].seconds,
            "seconds verified, over onnxsim's": results["default"].seconds / results["onnxsim"].seconds,
        }
        if ours := results["onnxruntime"].latency:
            best = min(peer.latency.median for peer in peers if peer.latency)
            found["speed with --target onnxruntime, over the best peer's"] = best / ours.median
        for title, ratio in found.items():
            ratios.setdefault(title, []).append(ratio)
    return {title: statistics.geometric_mean(values) for title, values in ratios.items()}


def print_figures(title: str, models: Mapping[str, Results], figure: Callable[[Result], object]) -> None:
    tools = ["source", *PEERS, *OURS]
    rows = (
        [name, *(figure(of[tool]) if tool in of else "failed" for tool in tools)]
        for name, of in models.items()
    )
    print_table(title, ["model", *(f">{tool}" for tool in tools)], rows)


if __name__ == "__main__":
    typer.run(main)
