"""Checks against the framework that a model comes from, which also tells whether it was read rightly."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from fusewright.formats.naming import Original, reading
from fusewright.formats.onnx.reader import read_file
from fusewright.formats.onnx.surgery import OnnxFile
from fusewright.ir import Array
from fusewright.verify.compare import Distance, MismatchError, distance
from fusewright.verify.oracle import FrameworkOracle, OracleError, require_framework
from fusewright.verify.probes import Feed, Sample, Shapes
from fusewright.verify.reference import HEADROOM, Case, Reference
from fusewright.verify.sandbox import Sandbox
from fusewright.verify.verdict import Trial, Verdict

#: A framework sums in an order of its own, and a final sigmoid magnifies that at single elements.
FLOOR = Distance(error=1e-4, peak=1e-2)


def compare_files(first: OnnxFile, second: OnnxFile, samples: Sequence[Sample], shapes: Shapes) -> Verdict:
    with Sandbox() as sandbox:
        with reading(first.path):
            network = read_file(first)
        reference = FrameworkReference(sandbox, first, network, samples, shapes)
        reference.consult(first.original, of_rewrites=False)
        verdict = reference.judge(second)
    note = "The second model ran in ONNX Runtime, as Fusewright reads it."
    return replace(verdict, notes=[*verdict.notes, note]) if second.original else verdict


class FrameworkReference(Reference):
    """Wants the outputs of the framework, where there is one that can be asked.

    Its own file, our translation of the model, still gives the inner values and the effect of rounding.
    """

    _original: Original | None = None

    def consult(self, original: Original | None, *, of_rewrites: bool, is_cut: bool = False) -> None:
        """A judge `of_rewrites` also holds them to the translation, which is the stricter check."""
        if not original:
            return
        framework = original.format.framework
        try:
            if is_cut:
                raise OracleError(f"{framework} cannot run a part of a model.")
            self._stated = dict(self._answers(original))
        except OracleError as obstacle:
            self._notes.append(
                f"The reference was the model as Fusewright reads it, in ONNX Runtime. {obstacle}"
            )
            return
        self._original, self._oracle, self._is_of_rewrites = original, framework, of_rewrites
        self._lacks_spread = bool(original.format.other_kernels)
        #: Each case that the framework takes, with its outputs in place of the translation's.
        self._twins = {
            case: Case(case.feed, _as_numbers(case.want | stated), FLOOR.widened(case.tolerance, 1))
            for case, stated in self._stated.items()
        }

    def _answers(self, original: Original, other_kernels: bool = False) -> Iterator[tuple[Case, Feed]]:
        """Leaves out the cases that the framework refuses, but raises if those are all."""
        require_framework(original.format)
        if original.files:
            self._sandbox.load_original(original, other_kernels)
        oracle = self._sandbox if original.files else FrameworkOracle(original, other_kernels=other_kernels)
        refusals = []
        for case in self._cases:
            try:
                yield case, oracle.run(case.feed)
            except OracleError as refusal:
                refusals.append(refusal)
        if refusals and len(refusals) == len(self._cases):
            raise refusals[0]

    def _trial(self, case: Case, got: Mapping[str, Array], channels_last: Collection[str]) -> Trial | None:
        if not self._original:
            return super()._trial(case, got, channels_last)
        if self._is_of_rewrites:
            super()._trial(case, got, channels_last)
        twin = self._twins.get(case)
        return super()._trial(twin, _as_numbers(got), channels_last) if twin else None

    def _nudge(self) -> bool:
        if not self._original:
            return super()._nudge()
        if self._lacks_spread:
            self._widen_by_spread(self._original)
            return True
        has_nudged = super()._nudge()
        for case, twin in self._twins.items():
            twin.tolerance = twin.tolerance.widened(case.tolerance, 1)
        return has_nudged

    def _widen_by_spread(self, original: Original) -> None:
        """By how far the framework's own kernels are apart, which is far for a quantized model."""
        self._lacks_spread = False
        with suppress(OracleError):
            for case, other in self._answers(original, other_kernels=True):
                if twin := self._twins.get(case):
                    with suppress(MismatchError):
                        spread = distance(_as_numbers(other), _as_numbers(self._stated[case]))
                        twin.tolerance = twin.tolerance.widened(spread, HEADROOM)


def _as_numbers(outputs: Mapping[str, Array]) -> dict[str, Array]:
    """A quantized output may be a step away, which other integers may not."""
    return {
        n: x.astype(np.float32) if x.dtype in (np.int8, np.uint8, np.int16) else x for n, x in outputs.items()
    }
