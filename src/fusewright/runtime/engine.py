"""The compiled model that users hold."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from fusewright.errors import InputError, UnsupportedError
from fusewright.runtime.blueprint import Outline
from fusewright.runtime.call import NotFinite
from fusewright.runtime.inputs import check_names
from fusewright.runtime.interface import CacheReport, Step, StepProfile
from fusewright.runtime.machine import chosen_isa
from fusewright.runtime.pool import checked_threads
from fusewright.runtime.precision import PrecisionReport
from fusewright.runtime.runnable import Compiled, Runnable
from fusewright.runtime.stream import Stream

#: How many specialised programs an engine keeps.
MAX_VARIANTS = 32


class Engine:
    """A compiled model. It holds no state between calls, and may be called from several threads at once."""

    def __init__(
        self,
        blueprint: Outline,
        threads: int | None = None,
        seed: int | None = None,
        first: Mapping[str, Any] | None = None,
        recipe: Callable[[], tuple[Callable[..., Engine], tuple[Any, ...]]] | None = None,
    ) -> None:
        """With the inputs `first`, the program that they need is the one that is compiled at once.

        `recipe` gives a function and arguments that make the engine anew in any process.
        """
        self.inputs, self.outputs, self.threads = (
            blueprint.inputs,
            blueprint.outputs,
            checked_threads(threads),
        )
        self._blueprint, self._recipe = blueprint, recipe
        #: What keeps the model's files in place, if they are temporary.
        self._home: object = None
        #: All programs draw from it, so that none repeats what another has drawn.
        self._seeded = None if seed is None else np.random.default_rng(seed)
        self._names = {spec.name for spec in self.inputs}
        self._variants: dict[Hashable, Runnable] = {}
        #: By process: a child of `fork` lacks the thread that would release its parent's.
        self._building: dict[int, threading.Lock] = {}
        is_usual = not blueprint.decisive and blueprint.optional.isdisjoint(first or ())
        self._usual = self._variant({}, ()) if is_usual else None
        if first and not is_usual:
            self._executable(first)

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Returns a fresh array for each output, by name, in the model's order."""
        if self._usual and type(inputs) is dict and inputs.keys() == self._names:
            executable = self._usual
        else:
            executable = self._executable(inputs)
        try:
            return executable.run(inputs)
        except NotFinite:
            return self._variant(inputs, (), exact_places=True).run(inputs)

    def stream(self, carry: Mapping[str, str]) -> Stream:
        """Holds state between calls: `carry` names the input that an output becomes in the next call.

        State that each call appends to, such as a decoder's keys and values, grows in place.
        """
        outputs, inputs = [spec.name for spec in self.outputs], self._names | self._blueprint.optional
        for output, name in carry.items():
            if output not in outputs or name not in inputs or list(carry.values()).count(name) > 1:
                raise InputError(f"cannot carry {output!r} to {name!r}: map outputs to distinct inputs")
        pairs = tuple(carry.items())
        return Stream(
            self._blueprint, carry, lambda given, exact: self._variant(given, pairs, exact_places=exact)
        )

    def profile(self, inputs: Mapping[str, Any], repeat: int = 20) -> list[StepProfile]:
        """Runs `repeat` times, and returns the median time of each step."""
        try:
            return self._executable(inputs).profile(inputs, repeat)
        except NotFinite:
            return self._variant(inputs, (), exact_places=True).profile(inputs, repeat)

    @property
    def steps(self) -> tuple[Step, ...]:
        """The kernel launches and host steps, in order. Empty until the structure is decided."""
        return tuple(program.steps) if (program := self._program) else ()

    @property
    def decisive(self) -> frozenset[str]:
        """The inputs whose rank, shape or value decides the structure."""
        return frozenset(self._blueprint.decisive)

    @property
    def rewrites(self) -> Mapping[str, int]:
        """How often each rule fired."""
        return program.rewrites if (program := self._program) else {}

    @property
    def notes(self) -> tuple[str, ...]:
        """Why blocks that look like attention were not fused."""
        return tuple(program.notes) if (program := self._program) else ()

    @property
    def precision(self) -> PrecisionReport:
        """The precision of each layer, and the error that was measured."""
        return program.precision if (program := self._program) else PrecisionReport()

    @property
    def cache(self) -> CacheReport:
        """Whether the program came from the cache on disk, and if not, why."""
        return program.cache if (program := self._program) else CacheReport(reason="nothing is compiled yet")

    @property
    def isa(self) -> str:
        return program.isa if (program := self._program) else chosen_isa()

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the model and the options but no machine code, and so suits any processor."""
        if not self._recipe:
            raise UnsupportedError("only an engine that fw.compile has made can be pickled")
        return *self._recipe(), self._seeded and self._seeded.bit_generator.state

    def __setstate__(self, draws: dict[str, Any]) -> None:
        assert self._seeded
        self._seeded.bit_generator.state = draws

    @property
    def _program(self) -> Compiled | None:
        latest = self._usual or next(reversed(self._variants.values()), None)
        return latest.program if latest else None

    def _executable(self, inputs: Mapping[str, Any]) -> Runnable:
        check_names(inputs, self.inputs, self._blueprint.optional)
        return self._variant(inputs, ())

    def _variant(
        self, inputs: Mapping[str, Any], carry: tuple[tuple[str, str], ...], *, exact_places: bool = False
    ) -> Runnable:
        variant = self._blueprint.variant(inputs, carry, exact_places)
        if (executable := self._variants.get(variant.key)) is None:
            with self._building.setdefault(os.getpid(), threading.Lock()):
                if (executable := self._variants.get(variant.key)) is None:
                    executable = self._blueprint.load(variant, self.threads, self._seeded)
                    if refusal := executable.program.precision.refusal:
                        warnings.warn(f"The model runs in f32, or as it is stored: {refusal}.", stacklevel=2)
                    kept = [*self._variants.items(), (variant.key, executable)][-MAX_VARIANTS:]
                    self._variants = dict(kept)
        return executable
