"""The least time that a step could take on this machine, from the best rates of small kernels of our own."""

import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx.parser
from onnx import ModelProto, numpy_helper

from fusewright import api
from fusewright.progress import shown
from fusewright.runtime.interface import StepProfile

#: Rows, depth and columns of the products that find the peak. They stay in cache.
PRODUCT = 768, 384, 384
#: The traffic of the kernels that find the bandwidths: from what the nearest cache holds to what none does.
TRAFFIC = tuple(1 << power for power in range(16, 29, 2))
ROW = 1024
#: The best of many short runs counts, as a busy machine leaves few undisturbed.
RUNS = 30


@dataclass(frozen=True)
class Rates:
    #: Operations a second, for f32 and each narrower type.
    peaks: Mapping[str, float]
    #: Bytes a second, for a step that moves at least this many bytes.
    bandwidths: Mapping[int, float]

    def arithmetic_seconds(self, entry: StepProfile) -> float:
        return entry.flops / entry.step.saving / self.peaks[_multiplied(entry)]

    def traffic_seconds(self, entry: StepProfile) -> float:
        reached = (size for size in self.bandwidths if size <= entry.bytes)
        return entry.bytes / self.bandwidths[max(reached, default=min(self.bandwidths))]


def measure_rates(profile: Sequence[StepProfile], threads: int) -> Rates:
    """Measures those that the profile's steps need."""
    types = dict.fromkeys(["f32", *map(_multiplied, profile)])
    peaks = {name: _peak(name, threads) for name in shown(types, "Measuring the peak rate")}
    most = max([TRAFFIC[0], *(entry.bytes for entry in profile)])
    return Rates(peaks, _bandwidths([size for size in TRAFFIC if size <= most], threads))


def _multiplied(entry: StepProfile) -> str:
    """The type whose peak rate holds for a step."""
    narrow = re.match("bf16|i16|int8", entry.step.precision)
    return narrow[0] if narrow else "f32"


def _peak(precision: str, threads: int) -> float:
    rows, depth, columns = PRODUCT
    random = np.random.default_rng(0)
    model = _model(f"(float[{rows}, {depth}] x) => (float[{rows}, {columns}] y) {{ y = MatMul(x, w) }}")
    weights = random.standard_normal((depth, columns), np.float32)
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    inputs = {"x": random.standard_normal((rows, depth), np.float32)}
    samples = [inputs] if precision == "int8" else None
    # Where a narrow type is no faster, the product stays in f32, whose rate is then the peak.
    with warnings.catch_warnings(action="ignore"):
        engine = api.compile(model, threads=threads, precision=precision, samples=samples)
    return max(entry.flops / entry.seconds for entry in _timed(engine, inputs))


def _bandwidths(sizes: Sequence[int], threads: int) -> dict[int, float]:
    """Of a kernel that reads and writes and one that only reads, the faster counts."""
    graphs = {
        8: f"(float[N, {ROW}] x) => (float[N, {ROW}] y) {{ y = Neg(x) }}",
        4: f"(float[N, {ROW}] x) => (float[N, 1] y) <int64[1] last = {{1}}> {{ y = ReduceSum(x, last) }}",
    }
    engines = {
        per_element: api.compile(_model(text), threads=threads) for per_element, text in graphs.items()
    }
    rates = [
        max(
            entry.bytes / entry.seconds
            for per_element, engine in engines.items()
            for entry in _timed(engine, {"x": np.ones((size // per_element // ROW, ROW), np.float32)})
        )
        for size in shown(sizes, "Measuring the bandwidth")
    ]
    # Less data is never slower to move. If it seems so, that is the cost of a launch.
    return {size: max(rates[number:]) for number, size in enumerate(sizes)}


def _timed(engine: api.Engine, inputs: Mapping[str, np.ndarray]) -> list[StepProfile]:
    return [entry for _ in range(RUNS) for entry in engine.profile(inputs, repeat=1) if entry.seconds]


def _model(graph: str) -> ModelProto:
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> probe {graph}')
