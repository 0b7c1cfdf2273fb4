"""Optimizes a model, checks the written file, and leaves out whichever rule makes it wrong."""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import onnx

from fusewright.errors import Error
from fusewright.formats.network import Network
from fusewright.formats.onnx.external import size_on_disk
from fusewright.formats.onnx.scopes import all_nodes
from fusewright.formats.onnx.surgery import OnnxFile, stored_inputs
from fusewright.formats.onnx.writer import Draft
from fusewright.pipeline.exporting import Export, Options
from fusewright.progress import stage
from fusewright.rewrite.driver import BrokenRule, Edit
from fusewright.runtime.precision import PrecisionReport
from fusewright.staging import staging
from fusewright.verify.bisection import first_wrong_edit
from fusewright.verify.frameworks import FrameworkReference
from fusewright.verify.probes import Sample, Shapes
from fusewright.verify.reference import LoadCheck, Reference
from fusewright.verify.sandbox import Sandbox
from fusewright.verify.verdict import Status, Verdict


class VerificationError(Error):
    """No model could be made that is known to be right. Nothing has been written."""


@dataclass(frozen=True)
class Checks:
    """See `fusewright.optimize`."""

    verify: bool = True
    required: bool = False
    samples: Sequence[Sample] = ()
    test_shapes: Shapes = field(default_factory=dict)


@dataclass(frozen=True)
class LeftOut:
    rule: str
    reason: str

    def __str__(self) -> str:
        return f"Left out the rule {self.rule}. {self.reason}"


@dataclass(frozen=True)
class Report:
    """What `optimize` did, and what it checked."""

    #: Nodes by ONNX operator, nested graphs included and Constant aside.
    operators_before: dict[str, int]
    operators_after: dict[str, int]
    #: With external data. None for a model that was in no file.
    bytes_before: int | None
    bytes_after: int | None
    #: How often each rule fired.
    rewrites: dict[str, int]
    left_out: list[LeftOut]
    #: Of the rewrites, in the source's own precision.
    verdict: Verdict
    #: What came of asking for less than that.
    precision: PrecisionReport = field(default_factory=PrecisionReport)
    #: The inputs that have a stored value. Nothing was folded into them, since a caller may give another.
    stored_inputs: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Attempt:
    network: Network
    edits: Sequence[Edit]
    operators: dict[str, int]
    size: int | None
    verdict: Verdict


@stage("Optimizing")
def optimize_file(
    file: OnnxFile, options: Options, checks: Checks, output: Path | None
) -> tuple[Network, Report]:
    size_before = _size_of(file)
    with ExitStack() as cleanup:
        path = cleanup.enter_context(staging(output) if output else scratch_file())
        # The sandbox starts up while the model is read, and ends before the files that it holds are moved.
        sandbox = cleanup.enter_context(Sandbox()) if checks.verify or output else None
        export = Export(file, options)
        judge: Reference | LoadCheck | None = LoadCheck(sandbox, export.source) if sandbox else None
        if sandbox and checks.verify:
            judge = reference = FrameworkReference(
                sandbox, export.source, export.network, checks.samples, checks.test_shapes
            )
            reference.consult(file.original, of_rewrites=True, is_cut=bool(options.inputs or options.outputs))

        def attempt(banned: Sequence[str], edit_count: int | None) -> _Attempt:
            with stage("Rewriting"):
                network, rewriter = export.rewritten(banned, edit_count)
            draft = Draft.of(network)
            size, verdict = None, LoadCheck.UNCHECKED
            if sandbox and judge:
                sandbox.release_files()
                draft.save(path)
                size, verdict = (
                    size_on_disk(draft.model, path),
                    judge.judge(path, options.channels_last),
                )
            return _Attempt(network, rewriter.edits, count_operators(draft.model), size, verdict)

        result, left_out = _first_right(attempt)
        if checks.required and result.verdict.status != Status.VERIFIED:
            raise VerificationError(
                " ".join([f"The model is {result.verdict.status}.", *result.verdict.notes])
            )
    operators, sizes = (count_operators(file.model), result.operators), (size_before, result.size)
    rewrites = dict(Counter(edit.rule for edit in result.edits))
    stored = stored_inputs(export.source.model)
    return result.network, Report(
        *operators, *sizes, rewrites, left_out, result.verdict, stored_inputs=stored
    )


def _first_right(attempt: Callable[[Sequence[str], int | None], _Attempt]) -> tuple[_Attempt, list[LeftOut]]:
    """A rule that is wrong once is left out everywhere: elsewhere, the inputs may just not show it."""
    left_out: list[LeftOut] = []
    while True:
        banned = [each.rule for each in left_out]
        try:
            result = attempt(banned, None)
        except BrokenRule as broken:
            left_out.append(LeftOut(broken.rule, f"The {broken}."))
            continue
        if result.verdict.status != Status.DIFFERENT:
            return result, left_out
        left_out.append(_culprit(result, partial(attempt, banned)))


@stage("Looking for the rule that is wrong")
def _culprit(wrong: _Attempt, attempt: Callable[[int], _Attempt]) -> LeftOut:
    verdicts = {len(wrong.edits): wrong.verdict}

    def is_wrong_after(count: int) -> bool:
        verdicts[count] = attempt(count).verdict
        return verdicts[count].status == Status.DIFFERENT

    if edit := first_wrong_edit(wrong.edits, is_wrong_after):
        return LeftOut(
            edit.rule, " ".join([f"It is wrong at node {edit.node!r}.", *verdicts[edit.number].notes])
        )
    problem = f"Even with no rewrite, the written model fails its check against {verdicts[0].oracle}."
    remedy = "If you chose an opset, try an older one. To have the model even so, turn verification off."
    raise VerificationError(" ".join([problem, *verdicts[0].notes, remedy]))


def _size_of(file: OnnxFile) -> int | None:
    if file.original:
        return sum(part.stat().st_size for part in file.original.files if part.is_file()) or None
    return size_on_disk(file.model, file.path) if file.path else None


def count_operators(model: onnx.ModelProto) -> dict[str, int]:
    counts = Counter(node.op_type for node in all_nodes(model.graph.node) if node.op_type != "Constant")
    return dict(counts.most_common())


@contextmanager
def scratch_file() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="fusewright-") as folder:
        yield Path(folder, "model.onnx")
