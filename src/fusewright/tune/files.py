"""Optimizes a model, then narrows those of its layers that the tolerance allows."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Self

from fusewright.errors import InputError
from fusewright.formats.network import Network
from fusewright.formats.onnx.external import size_on_disk
from fusewright.formats.onnx.surgery import OnnxFile
from fusewright.formats.onnx.versions import opsets_of
from fusewright.formats.onnx.writer import Draft
from fusewright.ir import DType, Graph, Node
from fusewright.ir.types import BF16, F16, U8
from fusewright.ops.movement import permute
from fusewright.ops.window import to_channels_last
from fusewright.passes.selection import Selection
from fusewright.pipeline.exporting import Options
from fusewright.runtime.precision import PrecisionReport, checked_samples, checked_tolerance
from fusewright.staging import staging
from fusewright.tune.file_layers import (
    Narrowing,
    gains_of,
    layer_choices,
    mixed_file,
    quantized_file,
    with_open_scans,
)
from fusewright.tune.file_meter import FileMeter
from fusewright.tune.search import Option, Outcome, search
from fusewright.verify.harness import may_draw
from fusewright.verify.optimizing import (
    Checks,
    Report,
    VerificationError,
    count_operators,
    optimize_file,
    scratch_file,
)
from fusewright.verify.oracle import OracleError
from fusewright.verify.probes import RECIPES, Feed, Probes
from fusewright.verify.reference import flipped, load_into
from fusewright.verify.sandbox import Sandbox


class Format(NamedTuple):
    dtype: DType
    #: Several times what the type usually costs, and far less than a model that it breaks.
    tolerance: float
    #: The oldest opset that can hold it, and the one to move to if none is chosen.
    oldest_opset: int
    best_opset: int
    #: What converts to it and back.
    operators: tuple[str, ...] = ("Cast",)


FORMATS = {
    "f16": Format(F16, 1e-2, 0, 0),
    "bf16": Format(BF16, 5e-2, 16, 22),  # Loops take it from 16 on, and convolutions from 22.
    "int8": Format(U8, 1e-1, 13, 13, ("QuantizeLinear", "DequantizeLinear")),  # Scales by channel
}
#: ONNX Runtime has no random operators in later ones.
_LAST_RANDOM_OPSET = 21
#: One sample in this many is kept out of calibration, so that the error includes what clipping does.
HELD_OUT = 4


@dataclass(frozen=True)
class FilePrecision:
    """See `fusewright.optimize`."""

    name: str
    #: None if nothing is measured.
    tolerance: float | None
    selection: Selection

    @classmethod
    def checked(
        cls, name: str, tolerance: Any, allow: Collection[str] | None, deny: Collection[str], checks: Checks
    ) -> Self:
        if name not in ("f32", *FORMATS):
            raise InputError(f"the precision of a file is one of f32, {', '.join(FORMATS)}, not {name!r}")
        if name == "f32" and (tolerance is not None or allow is not None or deny):
            raise InputError("a tolerance and lists of layers go with a precision below f32, such as f16")
        if isinstance(allow, str) or isinstance(deny, str):
            raise InputError('narrow and keep_f32 are lists of names, such as ["Conv"]')
        if tolerance is not None and not checks.verify:
            raise InputError("a tolerance cannot be met with verification off; leave out one of the two")
        if name == "int8" and not checks.samples:
            raise InputError(
                "int8 is calibrated on real inputs; give some with --samples FOLDER (samples= in Python)"
            )
        if tolerance is None and checks.verify and name in FORMATS:
            tolerance = FORMATS[name].tolerance
        return cls(name, None if tolerance is None else checked_tolerance(tolerance), Selection(allow, deny))


def optimize_to_precision(
    file: OnnxFile, options: Options, checks: Checks, request: FilePrecision, output: Path | None
) -> tuple[Network, Report]:
    if request.name not in FORMATS:
        return optimize_file(file, options, checks, output)
    if barred := [name for name in FORMATS[request.name].operators if not options.dialect.permits(name)]:
        raise InputError(
            f"{request.name} needs {' and '.join(barred)}, which --allow or --decompose rules out"
        )
    options = replace(options, opset=_opset(file, options.opset, request.name))
    checks = replace(checks, samples=checked_samples(checks.samples))  # They are gone through twice.
    with ExitStack() as cleanup:
        path = cleanup.enter_context(staging(output)) if output else None
        network, report = optimize_file(file, options, checks, None)
        opened = network if request.name == "int8" else with_open_scans(network)
        request.selection.check(opened.graph)
        probes = Probes(opened, _flipped_shapes(checks.test_shapes, options.channels_last))
        samples = [_completed(sample, probes, options.channels_last) for sample in checks.samples]
        meter = None
        if checks.verify:
            scratch, sandbox = cleanup.enter_context(scratch_file()), cleanup.enter_context(Sandbox())
            meter = FileMeter(sandbox, scratch, opened, samples, probes)
        graph, precision = _narrowed(opened, request, samples, meter)
        network = replace(network, graph=graph or network.graph)
        draft, size = Draft.of(network), None
        if path:
            draft.save(path)
            size = size_on_disk(draft.model, path)
            if not meter and request.name != "bf16":
                _check_loads(path, file)
    notes = [*report.verdict.notes, *_caveats(precision, meter, len(samples))]
    return network, replace(
        report,
        operators_after=count_operators(draft.model),
        bytes_after=size,
        verdict=replace(report.verdict, notes=notes),
        precision=precision,
    )


def _check_loads(path: Path, source: OnnxFile) -> None:
    """With the runtime's optimizations, which users have on, and which treat narrow nodes differently."""
    with Sandbox() as sandbox:
        try:
            load_into(sandbox, path, optimize=True)
        except OracleError as error:
            with suppress(OracleError):
                load_into(sandbox, source, optimize=True)
                raise VerificationError(
                    f"{error} Leave out --no-verify, or name layers in --keep-f32."
                ) from None


def _opset(file: OnnxFile, chosen: int | None, name: str) -> int | None:
    oldest, best = FORMATS[name].oldest_opset, FORMATS[name].best_opset
    if chosen is not None:
        if chosen < oldest:
            raise InputError(f"{name} needs opset {oldest} or later, not {chosen}")
        return chosen
    best = min(best, _LAST_RANDOM_OPSET) if may_draw(file.model) else best
    return best if opsets_of(file.model.opset_import).get("", best) < best else None


def _flipped_shapes(shapes: Mapping[str, Sequence[int]], names: Collection[str]) -> dict[str, Sequence[int]]:
    return {name: permute(s, to_channels_last(len(s))) if name in names else s for name, s in shapes.items()}


def _completed(sample: Mapping[str, Any], probes: Probes, channels_last: Collection[str]) -> Feed:
    """Samples fit the source. The inputs that they leave out are made up."""
    if missing := probes.missing(sample):
        raise InputError(f"a sample lacks {', '.join(map(repr, missing))}")
    return next(probes.feeds(RECIPES[:1], flipped(sample, channels_last)))


def _narrowed(
    network: Network, request: FilePrecision, samples: Sequence[Feed], meter: FileMeter | None
) -> tuple[Graph | None, PrecisionReport]:
    """No graph, if the model stays as it is."""
    name, dtype = request.name, FORMATS[request.name].dtype
    report = PrecisionReport(name, request.tolerance)
    if meter and meter.saturation:
        return None, replace(report, refusal=meter.saturation)
    if dtype == U8:
        seen = [sample for number, sample in enumerate(samples, 1) if number % HELD_OUT or not meter]
        narrowing = quantized_file(network, request.selection, seen)
    else:
        narrowing = mixed_file(network, dtype, request.selection)
    unreached = meter.unreached if meter else {}
    reasons = {node: reason or unreached.get(node, "") for node, reason in narrowing.layers.items()}
    free = [node for node, reason in reasons.items() if not reason]
    outcome = Outcome(dict.fromkeys(free, name), 0.0, {})
    if meter:
        outcome = _searched(narrowing, gains_of(network.graph, free), request, meter)
    layers = layer_choices(reasons, outcome, name)
    if not outcome.plan:
        refusal = f"no layer can be {name}" + " within the tolerance" * bool(free)
        return None, replace(report, layers=layers, refusal=refusal)
    graph = narrowing.converted(reasons.keys() - outcome.plan.keys())
    return graph, replace(report, layers=layers, error=outcome.error if meter else None)


def _searched(
    narrowing: Narrowing, gains: Mapping[Node, float], request: FilePrecision, meter: FileMeter
) -> Outcome[Node]:
    @cache  # The search may come back to a plan.
    def errors(narrow: frozenset[Node], numbers: tuple[int, ...]) -> list[float]:
        graph = narrowing.converted(narrowing.layers.keys() - narrow)
        # A plan is accepted on all samples. Fewer only rank the layers, which one figure is enough for.
        is_final = len(numbers) == meter.sample_count
        return meter.errors(graph, FORMATS[request.name].dtype, numbers, fused_too=is_final)

    options = (Option(node, request.name, gain) for node, gain in gains.items())
    return search(
        options,
        lambda plan, numbers: errors(frozenset(plan), tuple(numbers)),
        meter.sample_count,
        request.tolerance or 0.0,
    )


def _caveats(precision: PrecisionReport, meter: FileMeter | None, sample_count: int) -> list[str]:
    notes = [f"A narrower file was given up. {meter.complaint}"] if meter and meter.complaint else []
    if precision.error is None:
        return notes
    if not sample_count:
        notes.append(
            f"The error of {precision.requested} was measured on made-up inputs; --samples gives real ones."
        )
    if precision.requested == "int8" and sample_count < HELD_OUT:
        notes.append(
            "The error of int8 was measured on the very samples that set its ranges, and other inputs "
            f"may be clipped; give {HELD_OUT} or more."
        )
    if precision.requested == "bf16":
        notes.append(
            "ONNX Runtime cannot run bf16 on a CPU, so it ran the file as f32 rounded after each node."
        )
    return notes
