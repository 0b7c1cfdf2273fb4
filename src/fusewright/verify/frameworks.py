"""Checks against the framework that a model comes from, which also tells whether it was read rightly."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from fusewright.formats.naming import Original, reading
from fusewright.formats.network import Network
from fusewright.formats.onnx.reader import read_onnx
from fusewright.formats.onnx.surgery import OnnxFile
from fusewright.ir import Array
from fusewright.verify.compare import Distance, MismatchError, distance
from fusewright.verify.oracle import FrameworkOracle, OracleError, require_framework
from fusewright.verify.probes import Feed, Sample, Shapes
from fusewright.verify.reference import HEADROOM, Case, Reference
from fusewright.verify.sandbox import Sandbox
from fusewright.verify.verdict import Trial, Verdict


def compare_files(first: OnnxFile, second: OnnxFile, samples: Sequence[Sample], shapes: Shapes) -> Verdict:
    with Sandbox() as sandbox:
        with reading(first.path):
            network = read_onnx(first.model, first.path)
        verdict = reference_for(sandbox, first, network, samples, shapes).judge(second)
    note = "The second model ran in ONNX Runtime, as Fusewright reads it."
    return replace(verdict, notes=[*verdict.notes, note]) if second.original else verdict


def reference_for(
    sandbox: Sandbox,
    file: OnnxFile,
    network: Network,
    samples: Sequence[Sample],
    shapes: Shapes,
    *,
    is_cut: bool = False,
) -> Reference:
    """`is_cut` tells that `file` is only a part of what it was made from."""
    if not file.original:
        return Reference(sandbox, file, network, samples, shapes)
    reference = FrameworkReference(sandbox, file, network, samples, shapes)
    reference.defer_to(file.original, is_cut=is_cut)
    return reference


class FrameworkReference(Reference):
    """Wants the outputs of the framework, where that can be asked.

    Its own file, our translation of the model, still gives the inner values and the effect of rounding.
    """

    _original: Original | None = None

    def defer_to(self, original: Original, *, is_cut: bool) -> None:
        framework = original.format.framework
        try:
            if is_cut:
                raise OracleError(f"{framework} cannot run a part of a model.")
            self._want_answers_of(original)
        except OracleError as obstacle:
            self._notes.append(
                f"The reference was the model as Fusewright reads it, in ONNX Runtime. {obstacle}"
            )
        else:
            self._original, self._oracle = original, framework

    def _want_answers_of(self, original: Original) -> None:
        #: The framework's outputs for each case that it takes.
        self._stated = dict(self._answers(original))
        self._translated = {case: case.want for case in self._stated}
        self._cases, self._has_spread = list(self._stated), False
        for case, stated in self._stated.items():
            case.want = _as_numbers(case.want | stated)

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
        return super()._trial(case, _as_numbers(got) if self._original else got, channels_last)

    def _change(self, case: Case, feed: Feed) -> Distance:
        """From the translation's own answer, so that a wrong reading cannot pass for rounding."""
        return super()._change(replace(case, want=self._translated[case]) if self._original else case, feed)

    def _nudge(self) -> bool:
        """First by how far the framework's own kernels are apart, which is far for a quantized model."""
        if not self._original or not self._original.format.other_kernels or self._has_spread:
            return super()._nudge()
        self._has_spread = True
        with suppress(OracleError):
            for case, other in self._answers(self._original, other_kernels=True):
                with suppress(MismatchError):
                    spread = distance(_as_numbers(other), _as_numbers(self._stated[case]))
                    case.tolerance = case.tolerance.widened(spread, HEADROOM)
        return True


def _as_numbers(outputs: Mapping[str, Array]) -> dict[str, Array]:
    """A quantized output may be a step away, which other integers may not."""
    return {
        n: x.astype(np.float32) if x.dtype in (np.int8, np.uint8, np.int16) else x for n, x in outputs.items()
    }
