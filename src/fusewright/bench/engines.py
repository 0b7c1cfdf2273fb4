"""How each engine loads a model. A loader imports its own engine, as part of the start being timed."""

import importlib.util
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from fusewright.formats.naming import Original
from fusewright.runtime.precision import PrecisionRequest

Tensors = Mapping[str, np.ndarray]
#: The engine that gives the right outputs of a model of another format: its framework, unoptimized.
ORACLE = "oracle"
#: A peer of Fusewright in a lower precision.
OWN_F32 = "fusewright f32"


@dataclass(frozen=True)
class Job:
    """What every engine is asked to do."""

    model: Path | Original
    inputs: Tensors
    threads: int | None = None
    shapes: Mapping[str, Sequence[int]] | None = None  # those that Fusewright pins
    cache: Path | None = None  # Fusewright's, in place of an empty one
    #: Fusewright's. The peers run in f32, but for OpenVINO beside bf16.
    precision: PrecisionRequest = field(default_factory=PrecisionRequest)
    #: The interpreter of each engine that has an environment of its own.
    interpreters: Mapping[str, Path] = field(default_factory=dict)
    #: How each engine loads the model, where that is not the usual way.
    loaders: Mapping[str, Callable[["Job"], "Loaded"]] = field(default_factory=dict)
    #: A model of another format as ONNX, for the engines that take nothing else.
    translation: Path | None = None

    @property
    def onnx(self) -> Path:
        path = self.translation or self.model
        assert isinstance(path, Path)
        return path


@dataclass(frozen=True)
class Loaded:
    """A model that is ready to run, and the thread count that the engine settled on, if it tells."""

    run: Callable[[Tensors], Tensors]
    threads: int | None
    #: Why the engine's cache has not served it, if it has one.
    cache_miss: Callable[[], str] = str


def _load_fusewright(job: Job) -> Loaded:
    from fusewright import api

    if job.cache:
        os.environ["FUSEWRIGHT_CACHE_DIR"] = str(job.cache)
    engine = api.compile(job.model, threads=job.threads, shapes=job.shapes, **job.precision.options)
    return Loaded(engine.run, engine.threads, lambda: engine.cache.reason)


def _load_onnxruntime(job: Job) -> Loaded:
    from fusewright.verify.oracle import Oracle

    return Loaded(Oracle(job.onnx, optimize=True, threads=job.threads).run, job.threads)


def _load_framework(job: Job, *, optimize: bool) -> Loaded:
    from fusewright.verify.oracle import FrameworkOracle

    assert isinstance(job.model, Original)
    return Loaded(FrameworkOracle(job.model, optimize=optimize, threads=job.threads).run, job.threads)


def _load_openvino(job: Job) -> Loaded:
    # Importing OpenVINO reports usage over the network, unless its telemetry package fails to import.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    core = openvino.Core()
    model = core.read_model(job.onnx)
    # A result is named after its ONNX output, whereas its tensor collects the names of all its aliases.
    names = [result.get_friendly_name().rpartition("/sink_port_")[0] for result in model.get_results()]
    model.reshape({name: openvino.PartialShape(list(array.shape)) for name, array in job.inputs.items()})
    # Unless told otherwise, it computes in bf16 on processors that have it.
    precision = "bf16" if job.precision.name == "bf16" else "f32"
    options = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": precision}
    if job.threads:
        options["INFERENCE_NUM_THREADS"] = str(job.threads)
    request = core.compile_model(model, "CPU", options).create_infer_request()

    def run(inputs: Tensors) -> Tensors:
        return dict(zip(names, request.infer(dict(inputs), share_inputs=True).values()))

    return Loaded(run, job.threads)


# Keyed by the name of the engine's Python package.
LOADERS = {"fusewright": _load_fusewright, "onnxruntime": _load_onnxruntime, "openvino": _load_openvino}


def load(engine: str, job: Job) -> Loaded:
    """An engine that is not among `LOADERS` is the model's own framework."""
    if engine == OWN_F32:
        return _load_fusewright(replace(job, precision=PrecisionRequest()))
    loader = job.loaders.get(engine) or LOADERS.get(engine)
    return loader(job) if loader else _load_framework(job, optimize=engine != ORACLE)


def installed_engines() -> list[str]:
    """The engines that can time an ONNX model here, Fusewright first."""
    return [name for name in LOADERS if importlib.util.find_spec(name)]
