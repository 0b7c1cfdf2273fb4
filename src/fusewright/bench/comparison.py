"""Times engines side by side.

A machine's speed can change by a factor of two within seconds, most of all a virtual one's. So all engines
stay loaded, take turns in short slices, and are compared slice by slice.
"""

import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from fusewright.bench.engines import Job, Tensors, installed_engines
from fusewright.bench.process import EngineProcess, engine_process
from fusewright.bench.results import Comparison, Measurement, Ratio
from fusewright.bench.worker import Worker
from fusewright.errors import Error
from fusewright.formats.naming import Original, identified
from fusewright.formats.onnx.writer import save_onnx
from fusewright.pipeline.sources import read_source
from fusewright.verify.compare import MismatchError, output_error
from fusewright.verify.oracle import Oracle

ROUNDS = 21
SLICE_SECONDS = 0.1


@dataclass
class _Contestant:
    process: EngineProcess
    threads: int | None
    outputs: Tensors
    cold_seconds: float
    warm_seconds: float
    latencies: list[float] = field(default_factory=list)
    peak_bytes: int = 0


def compare_engines(
    job: Job,
    engines: Sequence[str] | None = None,
    *,
    rounds: int = ROUNDS,
    slice_seconds: float = SLICE_SECONDS,
) -> Comparison:
    """Measures `engines` (by default all that are installed) against the first of them, the subject.

    A model of another format also runs in its framework, which is then the oracle. The subject's failure
    is raised. A peer's failure becomes a note, and the others carry on.
    """
    job = replace(job, model=identified(job.model))
    original = job.model if isinstance(job.model, Original) else None
    subject, *peers = engines or [*installed_engines(), *([original.format.framework] if original else [])]
    contestants: dict[str, _Contestant] = {}
    notes: dict[str, str] = {}

    @contextmanager
    def dropping_failed_peer(name: str) -> Iterator[None]:
        try:
            yield
        except Error as error:
            if name == subject:
                raise
            contestants.pop(name, None)
            notes[name] = str(error)

    with ExitStack() as processes:
        folder = Path(processes.enter_context(tempfile.TemporaryDirectory()))
        job = replace(job, cache=folder / "cache")
        if original and not (engines and original.format.framework in engines):
            job = replace(job, translation=folder / "model.onnx")
            save_onnx(read_source(original), job.onnx)
        contestants[subject] = _start(subject, job, processes)
        job = replace(job, threads=contestants[subject].threads)
        for name in peers:
            with dropping_failed_peer(name):
                contestants[name] = _start(name, job, processes)
        for name, contestant in contestants.items():
            if reason := contestant.process.ask(Worker.cache_miss):
                notes[name] = f"The warm start compiled the model again: {reason}."
        for number in range(rounds):
            # Going back and forth spreads any advantage of going first.
            for name, contestant in list(contestants.items())[:: -1 if number % 2 else 1]:
                with dropping_failed_peer(name):
                    contestant.latencies.append(contestant.process.ask(Worker.time_slice, slice_seconds))
                    contestant.peak_bytes = contestant.process.ask(Worker.peak_memory)
        judge = (
            original
            if original and (original.format.framework in contestants or not job.translation)
            else None
        )
        outputs = {name: contestant.outputs for name, contestant in contestants.items()}
        errors, unchecked = _check(job, judge, outputs)

    measurements = {
        name: Measurement(
            seconds=statistics.median(contestant.latencies),
            relative_time=Ratio.of_pairs(contestant.latencies, contestants[subject].latencies),
            error=errors.get(name),
            cold_seconds=contestant.cold_seconds,
            warm_seconds=contestant.warm_seconds,
            peak_bytes=contestant.peak_bytes,
        )
        for name, contestant in contestants.items()
    }
    shapes = {name: array.shape for name, array in job.inputs.items()}
    oracle = (
        judge.format.framework
        if judge
        else "ONNX Runtime" + ", on the model as Fusewright reads it" * bool(original)
    )
    return Comparison(job.threads, shapes, measurements, notes | unchecked, oracle)


def _start(engine: str, job: Job, processes: ExitStack) -> _Contestant:
    """Twice: the second process finds what the first has cached, and stays."""
    with ExitStack() as first:
        *_, cold_seconds = _first_result(engine, job, first)
    process, threads, outputs, warm_seconds = _first_result(engine, job, processes)
    return _Contestant(process, threads, outputs, cold_seconds, warm_seconds)


def _first_result(
    engine: str, job: Job, processes: ExitStack
) -> tuple[EngineProcess, int | None, Tensors, float]:
    started = time.perf_counter()
    process = processes.enter_context(engine_process(job.interpreters.get(engine)))
    threads = process.ask(Worker.load, engine, job)
    outputs = process.ask(Worker.run)
    return process, threads, outputs, time.perf_counter() - started


def _answer(job: Job, original: Original | None) -> Tensors:
    if not original:
        return Oracle(job.onnx, threads=job.threads).run(job.inputs)
    with engine_process(job.interpreters.get(original.format.framework)) as process:
        return process.ask(Worker.answer, original, job)


def _check(
    job: Job, original: Original | None, outputs: dict[str, Tensors]
) -> tuple[dict[str, float], dict[str, str]]:
    """Each engine's error, and the reason for each engine that has none."""
    try:
        want = _answer(job, original)
    except Error as error:
        return {}, dict.fromkeys(outputs, f"Outputs not checked. {error}")
    errors, reasons = {}, {}
    for name, got in outputs.items():
        try:
            errors[name] = output_error(got, want)
        except MismatchError as mismatch:
            reasons[name] = str(mismatch)
    return errors, reasons
