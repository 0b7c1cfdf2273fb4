"""Chooses the precision of each layer of an engine for the CPU."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from fusewright.cpu.backend import schedule_of
from fusewright.cpu.isa import Isa
from fusewright.cpu.kernels.kernel import Options
from fusewright.cpu.kernels.narrowing import Rounding
from fusewright.cpu.precisions import Choice, Plan, relative_times
from fusewright.errors import InputError
from fusewright.ir import Graph, Node
from fusewright.ir.types import F32, is_float
from fusewright.lowering.estimate import estimator
from fusewright.ops.convolution import Conv
from fusewright.ops.matmul import MatMul
from fusewright.passes.sensitive import Sensitivity
from fusewright.pipeline.compiling import Tuning
from fusewright.runtime.machine import available_isas
from fusewright.runtime.precision import LayerChoice, PrecisionReport, PrecisionRequest, Sample
from fusewright.tune.calibration import ranges
from fusewright.tune.cpu_trials import Trials
from fusewright.tune.samples import saturation
from fusewright.tune.search import Option, search

#: From the most accurate on.
SEARCHED = Rounding("i16"), Rounding("i16", winograd=True), Rounding("bf16"), Rounding("int8")
#: Of f32's estimated time. Below the first, a precision is timed; below the second, taken unseen.
PROMISING, FASTER = 1.15, 0.95
#: A precision is timed only if its estimate is below this much of a more accurate one's.
WORTH_ITS_ERROR = 0.9
#: A measured gain of less than this part of a layer's time may be noise.
NOISE = 0.04

NO_FASTER = "a narrower type is no faster"


def tuning_for(request: PrecisionRequest, threads: int) -> Tuning:
    return Tuning(lambda *subject: _Chooser(request, threads, *subject).choose(), request.samples)


class _Chooser:
    """`samples` are those of the request that the graph can run. Its layers are given distinct names."""

    def __init__(
        self, request: PrecisionRequest, threads: int, graph: Graph, isa: Isa, samples: Sequence[Sample]
    ) -> None:
        self._request, self._threads = request, threads
        self._graph, self._isa, self._samples = graph, isa, samples
        self._layers = _named_layers(graph)
        #: Why a layer stays in f32.
        self._reasons = dict.fromkeys(self._layers, "its weights are not stored, or not finite")
        self._sensitivity: Mapping[tuple[str, str], float] = {}

    def choose(self) -> tuple[Plan, PrecisionReport]:
        name = self._request.name
        if self._request.samples and not self._samples:
            self._reasons = dict.fromkeys(self._layers, "no sample runs it")
            return self._refused("no sample has the structure that these inputs give the model")
        choices = self._calibrated(self._choices())
        if not choices:
            reasons = Counter(self._reasons.values()).most_common()
            listed = "; ".join(f"for {count}, {reason}" for reason, count in reasons)
            return self._refused(f"no layer is narrowed on {self._isa.name} ({listed or 'none is in f32'})")
        if name == "auto":
            return self._search(choices)
        plan, error = dict(choices), None
        if self._samples and self._isa.name in available_isas():
            error = max(self._trials(choices).errors(dict.fromkeys(plan, name), range(len(self._samples))))
        return self._result(plan, error)

    def _choices(self) -> list[Choice]:
        is_auto = self._request.name == "auto"
        roundings = SEARCHED if is_auto else [Rounding(self._request.name)]
        kept = Sensitivity(self._graph).reasons
        choices: dict[Choice, None] = {}
        options = Options(self._isa, estimator(self._graph))
        for layer, times in relative_times(schedule_of(self._graph), options, roundings):
            if not times:
                continue
            self._reasons[layer] = kept.get(self._layers[layer], NO_FASTER)
            limit = PROMISING if is_auto else FASTER
            for rounding, time in times.items() if self._layers[layer] not in kept else ():
                # An instruction for bf16 spares the scaling, which may gain more than the estimate tells.
                is_native = is_auto and rounding.precision == "bf16" and "bf16" in self._isa.dots
                if time < (max(limit, 1) if is_native else limit):
                    choices[layer, rounding], limit = None, time * WORTH_ITS_ERROR
        return list(choices)

    def _calibrated(self, choices: Sequence[Choice]) -> list[Choice]:
        """Without the int8 choices whose data was not seen, as in a loop."""
        data = {
            layer: self._layers[layer].inputs[0]
            for layer, rounding in choices
            if rounding.precision == "int8"
        }
        found = ranges(self._graph, dict.fromkeys(data.values()), self._samples)
        calibrated = []
        for layer, rounding in choices:
            if rounding.precision != "int8":
                calibrated.append((layer, rounding))
            elif np.isfinite(ends := np.array(found.get(data[layer], (0, 0)))).all() and ends[0] < ends[1]:
                calibrated.append((layer, replace(rounding, low=float(ends[0]), high=float(ends[1]))))
            else:
                self._reasons[layer] = "the samples gave no range for its data"
        return calibrated

    def _search(self, choices: Sequence[Choice]) -> tuple[Plan, PrecisionReport]:
        if self._isa.name not in available_isas():
            raise InputError(
                f'precision "auto" runs the model, and this processor cannot run {self._isa.name}'
            )
        if not any(is_float(output.dtype) for output in self._graph.outputs):
            return self._refused("no output is a float, so no error can be measured")
        trials, tolerance = self._trials(choices), self._request.tolerance
        assert tolerance is not None
        if reason := saturation(trials.outputs):
            return self._refused(reason)
        seconds = trials.seconds()

        def gain(layer: str, label: str) -> float:
            return seconds.get((layer, "f32"), 0) * (1 - NOISE) - seconds.get((layer, label), np.inf)

        options = [Option(layer, r.label, gain(layer, r.label)) for layer, r in choices]
        faster = [option.layer for option in options if option.gain > 0]
        self._reasons |= dict.fromkeys(faster, "a narrower type would cost too much of the tolerance")
        outcome = search(options, trials.errors, len(self._samples), tolerance)
        self._sensitivity = outcome.sensitivity
        if not outcome.plan:
            return self._refused(
                f"no narrower plan stays within the tolerance {tolerance:g}" if faster else NO_FASTER
            )
        return self._result(
            {layer: r for layer, r in choices if outcome.plan.get(layer) == r.label}, outcome.error
        )

    def _trials(self, choices: Sequence[Choice]) -> Trials:
        return Trials(self._graph, self._isa, choices, self._samples, self._threads)

    def _refused(self, reason: str) -> tuple[Plan, PrecisionReport]:
        plan, report = self._result({}, None)
        return plan, replace(report, refusal=reason)

    def _result(self, plan: Plan, error: float | None) -> tuple[Plan, PrecisionReport]:
        layers = [
            LayerChoice(layer, plan[layer].label, error=self._sensitivity.get((layer, plan[layer].label)))
            if layer in plan
            else LayerChoice(layer, "f32", self._reasons[layer])
            for layer in self._layers
        ]
        return plan, PrecisionReport(self._request.name, self._request.tolerance, error, layers)


def _named_layers(graph: Graph) -> dict[str, Node]:
    """One node of a file may have become several products."""
    nodes = dict.fromkeys(filter(_is_dense_product, graph.all_nodes()))
    layers: dict[str, Node] = {}
    repeats: Counter[str] = Counter()
    for node in nodes:
        name = node.name = node.name or node.op.name
        while node.name in layers:
            repeats[name] += 1
            node.name = f"{name} ({repeats[name] + 1})"
        layers[node.name] = node
    return layers


def _is_dense_product(node: Node) -> bool:
    op = node.op
    is_dense = isinstance(op, MatMul) or (isinstance(op, Conv) and not op.is_depthwise(node.inputs[1]))
    return is_dense and node.output.dtype == F32
