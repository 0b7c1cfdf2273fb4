"""Compares saved models with their frameworks' recorded outputs, both compiled and written as ONNX."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

import fusewright as fw
from benchmarks.frameworks.recording import Recording
from fusewright.verify.compare import output_error
from fusewright.verify.oracle import import_onnxruntime

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Case:
    name: str
    model: Path
    #: Files of `Recording`. One compilation and one ONNX file must serve them all.
    recordings: Sequence[Path]
    #: Whether a Transpose that touches no input or output of the written model fails the case.
    forbids_transposes: bool = False


@dataclass(frozen=True)
class Outcome:
    #: The error of each route, and its limit, on the recording where it is nearest to that.
    compiled: tuple[float, float]
    written: tuple[float, float]
    nodes: int
    inner_transposes: int
    steps: int

    @property
    def is_within_limits(self) -> bool:
        return all(error <= limit for error, limit in (self.compiled, self.written))


def check(case: Case) -> Outcome:
    recordings = [Recording.load(path) for path in case.recordings]
    engine = fw.compile(case.model)
    written = fw.optimize(case.model, verify=False).to_onnx()
    return Outcome(
        worst(engine.run, recordings),
        worst(onnx_runner(written), recordings),
        len(written.graph.node),
        inner_transposes(written.graph),
        len(engine.steps),
    )


def worst(run: Callable[[Arrays], Arrays], recordings: Iterable[Recording]) -> tuple[float, float]:
    """The error and the limit of the recording with the least room between them."""
    pairs = ((output_error(run(each.inputs), each.outputs), each.limit) for each in recordings)
    return max(pairs, key=lambda pair: pair[0] - pair[1])


def onnx_runner(model: onnx.ModelProto) -> Callable[[Arrays], Arrays]:
    """ONNX Runtime without its rewrites, some of whose integer kernels saturate."""
    runtime = import_onnxruntime()
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = runtime.InferenceSession(model.SerializeToString(), options)
    names = [output.name for output in model.graph.output]
    return lambda inputs: dict(zip(names, session.run(names, inputs)))


def inner_transposes(graph: onnx.GraphProto) -> int:
    border = {info.name for info in (*graph.input, *graph.output)}
    return sum(n.op_type == "Transpose" and border.isdisjoint([*n.input, *n.output]) for n in graph.node)


def sweep(cases: Iterable[Case]) -> bool:
    """Prints a Markdown table with a row for each case, and returns whether all passed."""
    print("| model | compiled | as ONNX | limit | nodes | inner transposes | steps | verdict |")
    print("|---|---:|---:|---:|---:|---:|---:|---|")
    verdicts = []
    for case in cases:
        try:
            outcome = check(case)
        except fw.Error as error:
            verdicts.append(False)
            print(f"| {case.name} | | | | | | | FAILED: {error} |", flush=True)
            continue
        verdicts.append(
            outcome.is_within_limits and not (case.forbids_transposes and outcome.inner_transposes)
        )
        figures = (
            f"{figure:.1e}" for figure in (outcome.compiled[0], outcome.written[0], outcome.compiled[1])
        )
        counts = map(str, (outcome.nodes, outcome.inner_transposes, outcome.steps))
        cells = [case.name, *figures, *counts, "passed" if verdicts[-1] else "FAILED"]
        print(f"| {' | '.join(cells)} |", flush=True)
    return all(verdicts)
