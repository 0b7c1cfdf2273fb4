"""A model's answers to a few inputs, against which other models are judged."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

import numpy as np

from fusewright.errors import Error, InputError
from fusewright.formats.network import Network
from fusewright.formats.onnx.call import Source
from fusewright.formats.onnx.reader import read_file
from fusewright.formats.onnx.surgery import OnnxFile
from fusewright.formats.onnx.versions import schema_of
from fusewright.ir import Array, Node
from fusewright.ir.types import UNKNOWN
from fusewright.ops.foreign import Opaque
from fusewright.ops.window import to_channels_last
from fusewright.pipeline.sources import open_source
from fusewright.progress import stage
from fusewright.verify.compare import Distance, MismatchError, distance
from fusewright.verify.harness import BEFORE_SQUASHING, CONDITION, Harness, Hole, may_draw
from fusewright.verify.oracle import OracleError
from fusewright.verify.probes import FALLBACKS, RECIPES, Feed, Probes, Sample, Shapes
from fusewright.verify.sandbox import Sandbox
from fusewright.verify.sensitivity import nudged_inputs, nudged_weights
from fusewright.verify.verdict import Status, Trial, Verdict

#: A distance up to this always passes.
FLOOR = Distance(error=1e-4, peak=1e-3)
UNBOUNDED = Distance(np.inf, np.inf)
#: A larger one passes if it is within this many times what rounding does to the reference itself.
HEADROOM = 4
#: Rounding shows at random in a model with steps in it, such as a quantized one, so one draw may miss it.
MAX_NUDGES = 4
#: An output of a final Sigmoid or Softmax that stays below this is judged against this. ONNX Runtime's
#: Sigmoid is exact to about 1e-7 of 1, not of its result.
VANISHING = 1e-2
#: Where no limit is below this, the report says how little an agreement shows.
LENIENT = 1e-2
ENOUGH_CASES = 2
#: A few numbers may all fall on one side of a bend, so tiny inputs are drawn several times.
ENOUGH_NUMBERS, MAX_DRAWS = 256, 8
_REMEDY = "Give real inputs with --input NAME=FILE.npy (samples= in Python), or sizes with --test-shape."


@dataclass(eq=False)
class Case:
    feed: Feed
    want: dict[str, Array]
    tolerance: Distance = FLOOR
    conditions: dict[str, bool] = field(default_factory=dict)

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: array.shape for name, array in self.feed.items()}

    @property
    def is_telling(self) -> bool:
        """Not if the outputs hold no number, or rounding alone changes them beyond recognition."""
        holds_numbers = (x.dtype.kind != "f" or np.isfinite(x).any() for x in self.want.values() if x.size)
        return any(holds_numbers) and self.tolerance.error < 1


class Reference:
    def __init__(
        self,
        sandbox: Sandbox,
        file: OnnxFile,
        network: Network,
        samples: Sequence[Sample] = (),
        test_shapes: Shapes | None = None,
    ) -> None:
        """Runs `file`, of which `network` is the reading."""
        self._sandbox, self._harness = sandbox, Harness()
        self._load_check = LoadCheck(sandbox, file)
        self._cases: list[Case] = []
        self._notes: list[str] = []
        self._nudges, self._oracle = 0, Verdict.oracle
        try:
            network = self._load_around_holes(file, network)
        except Error as error:
            self._notes = [f"The first model cannot be run. {error}"]
            self._is_loadable = False
        else:
            self._is_loadable, self._is_harnessed = True, self._file is not file
            self._collect(Probes(network, test_shapes or {}), samples)

    @stage("Comparing with the source")
    def judge(self, other: Path | OnnxFile, channels_last: Collection[str] = ()) -> Verdict:
        """`channels_last` names the inputs and outputs that `other` has in that layout."""
        if not self._is_loadable:
            return self._agreement([])
        # The harness takes nodes out, which must load too.
        if self._is_harnessed and (refusal := self._load_check.judge(other)).status == Status.DIFFERENT:
            return refusal
        try:
            if self._is_harnessed:
                other = self._harness.fitted(open_source(other) if isinstance(other, Path) else other)
            self._load(other)
            answers = [self._sandbox.run(flipped(case.feed, channels_last)) for case in self._cases]
        except OracleError as error:
            return Verdict(Status.DIFFERENT, notes=[str(error)])
        trials = []
        for case, got in zip(self._cases, answers):
            try:
                trials.append(self._trial(case, got, channels_last))
            except MismatchError as mismatch:
                return Verdict(
                    Status.DIFFERENT,
                    notes=[f"With inputs of shapes {case.shapes}: {mismatch}"],
                    oracle=self._oracle,
                )
        return self._agreement([trial for trial in trials if trial])

    def _load(self, file: Path | OnnxFile) -> None:
        load_into(self._sandbox, file)

    def _load_around_holes(self, file: OnnxFile, network: Network) -> Network:
        """Returns the reading of what has been loaded."""
        try:
            self._file = self._harness.fitted(file, with_conditions=True)
            self._load(self._file)
            return network
        except OracleError:
            if not (holes := [node for node in network.graph.nodes() if _is_hole(node)]):
                raise
        self._harness = Harness({node.name: Hole.of(node) for node in holes})
        self._file = self._harness.fitted(file, with_conditions=True)
        self._load(self._file)
        self._notes += [f"{node.label} was not run: {_why_not(node)}." for node in holes]
        return read_file(self._file)

    @stage("Running the source")
    def _collect(self, probes: Probes, samples: Sequence[Sample]) -> None:
        for number, sample in enumerate(samples, 1):
            if not isinstance(sample, Mapping):
                raise InputError("samples must be a list of dictionaries, each from input names to arrays")
            if missing := probes.missing(sample):
                raise InputError(f"sample {number} lacks {', '.join(map(repr, missing))}")
            if refusal := self._add_cases(probes.feeds(RECIPES[:1], sample)):
                raise InputError(f"the model does not run on sample {number}. {refusal}")
        if missing := probes.missing({}):
            refusal = f"Nothing tells the shape or the contents of {', '.join(map(repr, missing))}."
        else:
            refusal = self._add_cases(probes.feeds(RECIPES))
            for seed in range(1, MAX_DRAWS):
                if 0 < sum(x.size for case in self._cases for x in case.feed.values()) < ENOUGH_NUMBERS:
                    self._add_cases(probes.feeds(RECIPES, seed=seed))
            for recipe in FALLBACKS:
                if sum(case.is_telling for case in self._cases) < ENOUGH_CASES:
                    self._add_cases(probes.feeds([recipe]))
        if refusal and not self._cases:
            self._notes.append(refusal)

    def _add_cases(self, feeds: Iterable[Feed]) -> str | None:
        """Returns the first complaint of the runtime."""
        refusal = None
        for feed in feeds:
            try:
                outputs = self._sandbox.run(feed)
            except OracleError as error:
                refusal = refusal or str(error)
                continue
            taken = {n.removesuffix(CONDITION): bool(x) for n, x in outputs.items() if n.endswith(CONDITION)}
            self._cases.append(case := Case(feed, tensors_of(outputs), conditions=taken))
            if may_draw(self._file.model) and self._change(case, feed).error:
                case.tolerance = UNBOUNDED
        return refusal

    def _change(self, case: Case, feed: Feed) -> Distance:
        """How far the loaded model's answer to `feed` is from the case's."""
        try:
            return _distance(self._sandbox.run(feed), case.want)
        except (MismatchError, OracleError):
            return UNBOUNDED

    def _trial(self, case: Case, got: Mapping[str, Array], channels_last: Collection[str]) -> Trial | None:
        """None if the case cannot tell. Raises `MismatchError` if it tells a difference."""
        # The change of layout may lie on either side of a last activation.
        got = {n: x for n, x in got.items() if n not in {name + BEFORE_SQUASHING for name in channels_last}}
        while True:
            try:
                found = _distance(got, flipped(case.want, channels_last))
                if not found.is_within(case.tolerance):
                    raise MismatchError(f"The outputs differ by {found}, beyond {case.tolerance}.")
                return Trial(case.shapes, found.error, case.tolerance.error) if case.is_telling else None
            except MismatchError:
                if case.tolerance.error >= 1:
                    return None
                if not self._nudge():
                    raise

    def _nudge(self) -> bool:
        """Widens the tolerances to what one more draw of rounding errors does. False if none is left."""
        if self._nudges == MAX_NUDGES:
            return False
        self._nudges += 1
        random = np.random.default_rng(self._nudges)
        self._load(nudged_weights(self._file, random))
        for case in self._cases:
            change = self._change(case, nudged_inputs(case.feed, random))
            case.tolerance = case.tolerance.widened(change, HEADROOM)
        return True

    def _agreement(self, trials: list[Trial]) -> Verdict:
        if not trials:
            unstable = "Its outputs hold no number, are random, or are swamped by rounding errors."
            reasons = [*self._notes, *[unstable] * bool(self._cases), *[_REMEDY] * self._is_loadable]
            return Verdict(Status.NOT_VERIFIED, notes=reasons)
        worst: dict[str, Trial] = {}
        for trial in trials:
            shapes = str(trial.shapes)
            worst[shapes] = max(trial, worst.get(shapes, trial), key=lambda each: each.error)
        taken = {name: set[bool]() for name in self._cases[0].conditions}
        for name, truth in (item for case in self._cases for item in case.conditions.items()):
            taken[name].add(truth)
        branches = {
            name: ["then"] * (True in seen) + ["else"] * (False in seen) for name, seen in taken.items()
        }
        status, notes = Status.PARTLY_VERIFIED if self._notes else Status.VERIFIED, list(self._notes)
        if (limit := min(trial.tolerance for trial in trials)) >= LENIENT:
            notes.append(
                f"Rounding alone moves the outputs so far that an error below {limit:.0%} would not show."
            )
        return Verdict(status, list(worst.values()), branches, notes, self._oracle)


@dataclass(frozen=True)
class LoadCheck:
    """Stands in for a `Reference` when nothing is to be compared: a file must load if its source does."""

    UNCHECKED: ClassVar = Verdict(Status.NOT_VERIFIED, notes=["Verification was turned off."])

    sandbox: Sandbox
    source: OnnxFile

    def judge(self, other: Path | OnnxFile, channels_last: Collection[str] = ()) -> Verdict:
        try:
            load_into(self.sandbox, other)
        except OracleError as error:
            with suppress(OracleError):
                load_into(self.sandbox, self.source)
                return Verdict(Status.DIFFERENT, notes=[str(error)])
        return self.UNCHECKED


def load_into(sandbox: Sandbox, file: Path | OnnxFile, *, optimize: bool = False) -> None:
    if isinstance(file, Path):
        sandbox.load(file, optimize=optimize)
    elif file.path and not file.is_edited:
        sandbox.load(file.path, optimize=optimize)
    else:
        sandbox.load(file.model.SerializeToString(), file.path and file.path.parent, optimize=optimize)


def _is_hole(node: Node) -> bool:
    if not isinstance(node.op, Opaque) or not isinstance(source := node.op.source, Source):
        return False
    is_standard = schema_of(source.node.op_type, source.opset, source.domain) is not None
    return not is_standard or any(value.type == UNKNOWN for value in (*node.inputs, *node.outputs))


def _why_not(node: Node) -> str:
    if any(value.type == UNKNOWN for value in node.inputs):
        return "the type of its input is unknown"
    return "ONNX Runtime cannot load the model with it, so its inputs were compared and its outputs made up"


def flipped(arrays: Mapping[str, Array], names: Collection[str]) -> dict[str, Array]:
    return {n: x.transpose(to_channels_last(x.ndim)).copy() if n in names else x for n, x in arrays.items()}


def tensors_of(outputs: Mapping[str, object]) -> dict[str, Array]:
    """What is to be compared, with sequences and maps as their tensors."""
    tensors: dict[str, Array] = {}
    for name, output in outputs.items():
        if isinstance(output, list | dict):
            items = output.items() if isinstance(output, dict) else enumerate(output)
            tensors |= tensors_of({f"{name}[{key}]": item for key, item in items})
        elif output is not None and not name.endswith(CONDITION):
            tensors[name] = np.asarray(output)
    return tensors


def _distance(got: Mapping[str, Array], want: Mapping[str, Array]) -> Distance:
    got, want = tensors_of(got), dict(want)
    for inner in [name for name in {*got, *want} if name.endswith(BEFORE_SQUASHING)]:
        outer = inner.removesuffix(BEFORE_SQUASHING)
        if inner in want and outer in got and np.all(want.get(outer, 1) < VANISHING):
            got[outer], want[outer] = got[outer] + VANISHING, want[outer] + VANISHING
        if inner not in got or inner not in want:
            got.pop(inner, None)
            want.pop(inner, None)
        else:  # A reshape may stand on either side of the activation.
            got[inner], want[inner] = got[inner].ravel(), want[inner].ravel()
    return distance(got, want)
