"""One program that can run each layer in any of its precisions, to time them and to measure their errors."""

import math
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from fusewright.cpu.backend import compile_graph
from fusewright.cpu.isa import Isa
from fusewright.cpu.precisions import SWITCHES, Choice, switchable
from fusewright.errors import InputError
from fusewright.ir import Graph
from fusewright.pipeline.unsupported import stand_in
from fusewright.progress import shown
from fusewright.runtime.call import NotFinite
from fusewright.runtime.executable import Executable
from fusewright.runtime.precision import Sample
from fusewright.tune.samples import error_of, output_parts

#: Precisions take turns in rounds, so that a change in the machine's speed meets them all.
MIN_ROUNDS, MAX_ROUNDS = 3, 15
TURN_SECONDS, TIMING_SECONDS = 0.02, 4


class Trials:
    def __init__(
        self, graph: Graph, isa: Isa, choices: Sequence[Choice], samples: Sequence[Sample], threads: int
    ) -> None:
        self._choices, self._samples, self._parts = choices, samples, output_parts(graph)
        program = compile_graph(graph, isa, stand_in, revise=lambda schedule: switchable(schedule, choices))
        self._draws = np.random.default_rng(0)
        self._first_draw = self._draws.bit_generator.state
        self._executable = Executable(program, threads, self._draws)
        with _ordinary_numbers():
            #: In f32, for each sample.
            self.outputs = [self._run((), sample) for sample in samples]

    def errors(self, plan: Mapping[str, str], numbers: Sequence[int]) -> list[float]:
        """`plan` gives the label of a precision for some layers."""
        chosen = {(layer, rounding) for layer, rounding in self._choices if plan.get(layer) == rounding.label}
        try:
            return [
                error_of(self._run(chosen, self._samples[n]), self.outputs[n], self._parts) for n in numbers
            ]
        except NotFinite:
            return [math.inf] * len(numbers)

    def seconds(self) -> dict[tuple[str, str], float]:
        """The time of each layer in each precision, f32 included, on the first sample."""
        labels = dict.fromkeys(["f32", *(rounding.label for _, rounding in self._choices)])
        times: dict[tuple[str, str], list[float]] = defaultdict(list)
        began = time.perf_counter()
        self._run((), self._samples[0])
        once = time.perf_counter() - began
        repeat = max(int(TURN_SECONDS / once), 1)
        rounds = int(TIMING_SECONDS / (once * (repeat + 1) * len(labels)))
        for _ in shown(range(min(max(rounds, MIN_ROUNDS), MAX_ROUNDS)), "Timing each layer"):
            for label in labels:
                chosen = {choice for choice in self._choices if choice[1].label == label}
                for layer, seconds in self._profile(chosen, label, repeat).items():
                    times[layer, label].append(seconds)
        return {key: float(np.median(each)) for key, each in times.items()}

    def _profile(self, chosen: Collection[Choice], label: str, repeat: int) -> dict[str, float]:
        totals: dict[str, float] = defaultdict(float)
        # The errors of int8 layers may add up to take a later one out of its range.
        with suppress(NotFinite) if label == "int8" else _ordinary_numbers():
            for each in self._executable.profile(self._inputs(chosen, self._samples[0]), repeat):
                if each.step.precision == label:
                    totals[each.step.layer] += each.seconds
        return totals

    def _run(self, chosen: Collection[Choice], sample: Sample) -> dict[str, Any]:
        return self._executable.run(self._inputs(chosen, sample))

    def _inputs(self, chosen: Collection[Choice], sample: Sample) -> dict[str, Any]:
        self._draws.bit_generator.state = self._first_draw
        return {**sample, SWITCHES: np.array([choice in chosen for choice in self._choices], np.int64)}


@contextmanager
def _ordinary_numbers() -> Iterator[None]:
    try:
        yield
    except NotFinite:
        raise InputError("a sample holds or causes NaN or infinity; give ordinary inputs") from None
