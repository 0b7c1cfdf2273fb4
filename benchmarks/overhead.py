"""`python -m benchmarks.overhead`: what a call costs beyond its kernels, alone and in company."""

import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Annotated

import numpy as np
import onnx.parser
import typer

import fusewright as fw
from benchmarks import catalog
from fusewright.cli.display import print_table

ROUNDS = 9
SLICE_SECONDS = 0.1
MAX_CALL_SECONDS = 5e-6
MIN_THROUGHPUT = 2 / 3
#: What the clock of an idle process may show, as a share of one processor.
MAX_IDLE_LOAD = 0.002

Work = Callable[[], object]


def main(models: Annotated[list[str] | None, typer.Argument(help="Models of the catalog.")] = None) -> None:
    """Measure the cost of a call, throughput under contention, and idle load. Fails if a limit is missed."""
    seconds = one_node_call_seconds()
    rows = [("one-node model: µs per call", seconds * 1e6, seconds <= MAX_CALL_SECONDS)]
    for name in models or ["ocr_cls", "mobilenetv3"]:
        rows += [
            (f"{name}: {case}", x, x >= MIN_THROUGHPUT) for case, x in relative_throughputs(name).items()
        ]
    load = idle_load()
    rows.append(("idle engine: % of a processor", load * 100, load <= MAX_IDLE_LOAD))
    print_table(
        "Overhead (throughputs are relative to one engine with one caller)",
        ["case", ">measured", "limit"],
        ([case, f"{value:.2f}", "met" if is_met else "missed"] for case, value, is_met in rows),
    )
    raise typer.Exit(0 if all(is_met for *_, is_met in rows) else 1)


def one_node_call_seconds() -> float:
    text = '<ir_version: 10, opset_import: ["": 21]> g (float[1,8] x) => (float[1,8] y) { y = Relu(x) }'
    call = partial(fw.compile(onnx.parser.parse_model(text)).run, {"x": np.ones((1, 8), np.float32)})
    return 1 / statistics.median(rate(call) for _ in range(ROUNDS))


def relative_throughputs(name: str) -> dict[str, float]:
    """Each case is timed right after the usual one, since the machine's speed drifts."""
    path, inputs = catalog.fetch(name), catalog.inputs(name)
    engine = fw.compile(path)
    crowd = 2 * engine.threads
    first, second, crowded = (
        partial(each.run, inputs) for each in (engine, fw.compile(path), fw.compile(path, threads=crowd))
    )
    with ThreadPoolExecutor(crowd) as callers:
        cases = {
            "two engines in turn": lambda: 2 * rate(lambda: (first(), second())),
            f"threads={crowd}": lambda: rate(crowded),
            f"{crowd} callers at once": lambda: concurrent_rate(first, callers, crowd),
        }
        return {
            case: statistics.median(measure() / rate(first) for _ in range(ROUNDS))
            for case, measure in cases.items()
        }


def idle_load() -> float:
    engine = fw.compile(catalog.fetch("ocr_cls"))
    engine.run(catalog.inputs("ocr_cls"))
    time.sleep(0.01)
    started = time.process_time()
    time.sleep(1)
    return time.process_time() - started


def rate(work: Work) -> float:
    """Calls per second."""
    started = time.perf_counter()
    return calls_until(work, started + SLICE_SECONDS) / (time.perf_counter() - started)


def concurrent_rate(work: Work, callers: ThreadPoolExecutor, count: int) -> float:
    started = time.perf_counter()
    calls = sum(callers.map(calls_until, [work] * count, [started + SLICE_SECONDS] * count))
    return calls / (time.perf_counter() - started)


def calls_until(work: Work, deadline: float) -> int:
    calls = 0
    while time.perf_counter() < deadline:
        work()
        calls += 1
    return calls


if __name__ == "__main__":
    typer.run(main)
