"""Measures narrow files in ONNX Runtime, against the f32 file that they were made from."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from fusewright.errors import InputError
from fusewright.formats.network import Network
from fusewright.formats.onnx.writer import Draft
from fusewright.ir import Array, DType, Graph, Node
from fusewright.ir.types import BF16, is_float
from fusewright.ops.control import If
from fusewright.passes.rounding import with_explicit_rounding
from fusewright.pipeline.sources import open_source, read_source
from fusewright.tune.samples import error_of, output_parts, saturation
from fusewright.verify.harness import BEFORE_SQUASHING, CONDITION, Harness
from fusewright.verify.oracle import OracleError
from fusewright.verify.probes import FALLBACKS, RECIPES, Feed, Probes
from fusewright.verify.reference import load_into, tensors_of
from fusewright.verify.sandbox import Sandbox

MADE_UP_SAMPLES = 4
_UNMEASURED = "Pass --no-verify (verify=False) to convert without measuring."


class _SplitDraft(Draft):
    """With the weights in a file of their own, reading and changing the nodes copies none of them."""

    @property
    def fits_one_file(self) -> bool:
        return False


class FileMeter:
    """The error of a file is the larger of two: with every node rounding, and with the runtime's fusions.

    On a CPU, ONNX Runtime computes most f16 nodes in f32, and loads few in bf16. So for the first figure it
    runs a twin of the file in which the rounding is spelled out, and bf16 has no second figure.
    """

    def __init__(
        self, sandbox: Sandbox, path: Path, network: Network, samples: Sequence[Feed], probes: Probes
    ) -> None:
        """Files are written to `path`. Without `samples`, inputs are made up."""
        self._sandbox, self._path, self._network = sandbox, path, network
        #: Why ONNX Runtime first refused a narrow file.
        self.complaint = ""
        try:
            self._write(network)
            self._load(with_conditions=True)
            answers = [(feed, sandbox.run(feed)) for feed in samples] or self._made_up(probes)
        except OracleError as error:
            raise InputError(
                f"the error of a narrower model cannot be measured. {error} {_UNMEASURED}"
            ) from None
        self._feeds = [feed for feed, _ in answers]
        self._wanted = [_compared(outputs) for _, outputs in answers]
        self._parts = output_parts(network.graph)
        #: Why the samples prove nothing, if that is so.
        self.saturation = saturation([_delivered(outputs) for _, outputs in answers]) if samples else None
        #: The nodes that the samples are not known to run, each with the reason.
        self.unreached = dict(_unreached(network.graph, [outputs for _, outputs in answers]))

    @property
    def sample_count(self) -> int:
        return len(self._feeds)

    def errors(self, graph: Graph, dtype: DType, numbers: Sequence[int], *, fused_too: bool) -> list[float]:
        """Of `graph`, which holds `dtype`, on each of these samples."""
        self._write(replace(self._network, graph=graph))
        fused = self._measure(numbers, optimize=True) if fused_too and dtype != BF16 else [0.0] * len(numbers)
        if is_float(dtype):
            written = read_source(self._path)
            self._write(replace(written, graph=with_explicit_rounding(written.graph, dtype)))
        return list(map(max, fused, self._measure(numbers, optimize=False)))

    def _measure(self, numbers: Sequence[int], *, optimize: bool) -> list[float]:
        try:
            self._load(optimize=optimize)
            return [self._error(self._feeds[number], self._wanted[number]) for number in numbers]
        except OracleError as error:
            self.complaint = self.complaint or str(error)
            return [math.inf] * len(numbers)

    def _error(self, feed: Feed, want: Mapping[str, Array]) -> float:
        got = {name: x for name, x in tensors_of(self._sandbox.run(feed)).items() if name in want}
        return error_of(got, want, {name: parts for name, parts in self._parts.items() if name in want})

    def _write(self, network: Network) -> None:
        self._sandbox.release_files()
        for old in self._path.parent.glob(f"{self._path.name}*"):
            old.unlink()  # Not overwritten, since weights may still be mapped from it.
        _SplitDraft.of(network).save(self._path)

    def _load(self, *, optimize: bool = False, with_conditions: bool = False) -> None:
        file = Harness().fitted(open_source(self._path), with_conditions=with_conditions)
        load_into(self._sandbox, file, optimize=optimize)

    def _made_up(self, probes: Probes) -> list[tuple[Feed, dict[str, Array]]]:
        for recipe in () if probes.missing({}) else (RECIPES[0], *FALLBACKS):
            answers = []
            for feed in probes.feeds([recipe] * MADE_UP_SAMPLES):
                with suppress(OracleError):
                    answers.append((feed, self._sandbox.run(feed)))
            if not saturation([_compared(outputs) for _, outputs in answers]):
                return answers
        raise InputError(
            "no telling input could be made up to measure a narrower model on. "
            f"Give real ones with --samples FOLDER (samples= in Python). {_UNMEASURED}"
        )


def _delivered(outputs: Mapping[str, Array]) -> dict[str, Array]:
    return {name: x for name, x in tensors_of(outputs).items() if not name.endswith(BEFORE_SQUASHING)}


def _compared(outputs: Mapping[str, Array]) -> dict[str, Array]:
    """Where noise or a blank page saturates a final Sigmoid or Softmax, its input stands in for it."""
    tensors = tensors_of(outputs)
    for inner in [name for name in tensors if name.endswith(BEFORE_SQUASHING)]:
        outer = inner.removesuffix(BEFORE_SQUASHING)
        del tensors[outer if saturation([{outer: tensors[outer]}]) else inner]
    return tensors


def _unreached(graph: Graph, answers: Sequence[Mapping[str, Array]]) -> Iterable[tuple[Node, str]]:
    """Only the conditions of the main graph can be observed."""
    for node in graph.all_nodes():
        if isinstance(node.op, If):
            name = node.name + CONDITION
            taken = {bool(outputs[name]) for outputs in answers if name in outputs}
            reason = "no sample takes its branch" if taken else "no sample is known to take its branch"
            for truth, branch in zip((True, False), node.op.graphs):
                yield from ((inner, reason) for inner in branch.all_nodes() if truth not in taken)
