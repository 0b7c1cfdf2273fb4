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

from fusewright.bench.engines import ORACLE, OWN_F32, Job, Tensors, installed_engines
from fusewright.bench.process import EngineProcess, engine_process
from fusewright.bench.results import Comparison, Measurement, Ratio
from fusewright.bench.worker import Worker
from fusewright.errors import Error
from fusewright.formats.naming import Original, identified
from fusewright.formats.onnx.writer import save_onnx
from fusewright.pipeline.sources import read_source
from fusewright.progress import shown, stage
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
    restart: bool = True,
) -> Comparison:
    """Measures `engines` (by default all that are installed) against the first of them, the subject.

    The subject's failure is raised. A peer's failure becomes a note, and the others carry on. Without a
    `restart`, the warm start is not measured, and is given as the cold one.
    """
    job = replace(job, model=identified(job.model))
    framework = [job.model.format.framework] if isinstance(job.model, Original) else []
    own = [OWN_F32] * (job.precision.name != "f32")
    subject, *peers = engines = engines or [*installed_engines(), *framework, *own]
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
        job = replace(job, cache=job.cache or folder / "cache")
        if framework and not {"fusewright", *framework} >= {*engines}:
            job = replace(job, translation=folder / "model.onnx")
            save_onnx(read_source(job.model), job.onnx)
        with stage(f"Starting {subject}"):
            contestants[subject] = _start(subject, job, processes, restart)
        job = replace(job, threads=contestants[subject].threads)
        for name in peers:
            with dropping_failed_peer(name), stage(f"Starting {name}"):
                contestants[name] = _start(name, job, processes, restart)
        for name, contestant in contestants.items():
            if restart and (reason := contestant.process.ask(Worker.cache_miss)):
                notes[name] = f"The warm start compiled the model again: {reason}."
        for number in shown(range(rounds), "Timing the engines"):
            # Going back and forth spreads any advantage of going first.
            for name, contestant in list(contestants.items())[:: -1 if number % 2 else 1]:
                with dropping_failed_peer(name):
                    contestant.latencies.append(contestant.process.ask(Worker.time_slice, slice_seconds))
                    contestant.peak_bytes = contestant.process.ask(Worker.peak_memory)
        oracle, errors, unchecked = _check(job, {name: each.outputs for name, each in contestants.items()})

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
    return Comparison(job.threads, shapes, measurements, notes | unchecked, oracle)


def _start(engine: str, job: Job, processes: ExitStack, restart: bool) -> _Contestant:
    """A second process finds what the first has cached, and stays."""
    cold_seconds = None
    if restart:
        with ExitStack() as first:
            *_, cold_seconds = _first_result(engine, job, first)
    process, threads, outputs, seconds = _first_result(engine, job, processes)
    return _Contestant(process, threads, outputs, cold_seconds or seconds, seconds)


def _first_result(
    engine: str, job: Job, processes: ExitStack
) -> tuple[EngineProcess, int | None, Tensors, float]:
    started = time.perf_counter()
    process = processes.enter_context(engine_process(job.interpreters.get(engine)))
    threads = process.ask(Worker.load, engine, job)
    outputs = process.ask(Worker.run)
    return process, threads, outputs, time.perf_counter() - started


def _answer(job: Job) -> tuple[str, Tensors]:
    """The oracle's name and outputs. A translation stands in for a framework that cannot be asked."""
    if not isinstance(job.model, Original):
        return "ONNX Runtime", Oracle(job.model, threads=job.threads).run(job.inputs)
    try:
        with ExitStack() as process:
            return job.model.format.framework, _first_result(ORACLE, job, process)[2]
    except Error:
        if not job.translation:
            raise
    stand_in = Oracle(job.translation, threads=job.threads)
    return "the model as Fusewright reads it, in ONNX Runtime", stand_in.run(job.inputs)


@stage("Checking the outputs")
def _check(job: Job, outputs: dict[str, Tensors]) -> tuple[str | None, dict[str, float], dict[str, str]]:
    """The oracle, each engine's error, and the reason for each engine that has none."""
    try:
        oracle, want = _answer(job)
    except Error as error:
        return None, {}, dict.fromkeys(outputs, f"Outputs not checked. {error}")
    errors, reasons = {}, {}
    for name, got in outputs.items():
        try:
            errors[name] = output_error(got, want)
        except MismatchError as mismatch:
            reasons[name] = str(mismatch)
    return oracle, errors, reasons
