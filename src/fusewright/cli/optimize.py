"""`fusewright optimize`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import fusewright as fw
from fusewright.cli import options, samples

if TYPE_CHECKING:
    from fusewright.verify.optimizing import Report


def _repeated(flag: str, metavar: str, help: str) -> Any:
    return Option(flag, metavar=metavar, help=f"{help} Repeatable.")


Names = list[str] | None


def optimize(
    source: Annotated[Path, Argument(metavar="IN", help="A model of any format.")],
    output: Annotated[
        Path, Argument(metavar="OUT", help="The ONNX file to write. It may be IN, if that is ONNX.")
    ],
    target: Annotated[str, Option(metavar="NAME", help="onnx, onnxruntime or primitives.")] = "onnx",
    opset: Annotated[int | None, Option(metavar="N", help="By default, the source's.")] = None,
    decompose: Annotated[Names, _repeated("--decompose", "OP", "Write this operator as its parts.")] = None,
    allow: Annotated[Names, _repeated("--allow", "OP,OP", "Use no other operators.")] = None,
    shapes: options.Shapes = None,
    inputs: Annotated[Names, _repeated("--from", "NAME", "Cut the graph: make this an input.")] = None,
    outputs: Annotated[Names, _repeated("--to", "NAME", "Cut the graph: make this an output.")] = None,
    channels_last: Annotated[
        Names, _repeated("--channels-last", "NAME", "Give this input or output that layout.")
    ] = None,
    freeze_weights: Annotated[
        bool, Option("--freeze-weights", help="Make constants of the inputs that have a stored value.")
    ] = False,
    keep: Annotated[Names, _repeated("--keep", "NAME", "Do not fuse this tensor away.")] = None,
    skip: Annotated[Names, _repeated("--skip", "PASS", "Leave out this pass or rule.")] = None,
    add: Annotated[Names, _repeated("--add", "PASS", "Run this optional pass too.")] = None,
    dump_after: Annotated[
        Names, _repeated("--dump-after", "PASS[=FILE]", "Write the graph as text, or to a .dot file.")
    ] = None,
    precision: samples.FilePrecision = "f32",
    tolerance: samples.Tolerance = None,
    narrow: Annotated[Names, _repeated("--narrow", "OP|NODE", "Narrow no other layers.")] = None,
    keep_f32: Annotated[Names, _repeated("--keep-f32", "OP|NODE", "Leave these in f32.")] = None,
    verify: Annotated[bool, Option(help="Compare the result with the source.")] = True,
    require_verified: Annotated[
        bool, Option("--require-verified", help="Fail unless all of the model could be checked.")
    ] = False,
    input_files: options.InputFiles = None,
    sample_folder: samples.Samples = None,
    test_shapes: options.TestShapes = None,
    trust: options.Trust = False,
    as_json: options.Json = False,
) -> None:
    """Write a smaller, faster ONNX model, and check that it gives the same answers."""
    from fusewright.cli.arrays import read_samples
    from fusewright.cli.display import print_json

    dumps = (text.partition("=") for text in dump_after or ())
    report = fw.optimize(
        source,
        output=output,
        trust=trust,
        target=target,
        opset=opset,
        decompose=_listed(decompose),
        allow=_listed(allow) if allow else None,
        shapes=options.parse_shapes(shapes),
        inputs=inputs or (),
        outputs=outputs or (),
        channels_last=channels_last or (),
        freeze_weights=freeze_weights,
        keep=keep or (),
        skip=_listed(skip),
        add=_listed(add),
        dump_after={name: file or f"{output}.{name}.txt" for name, _, file in dumps},
        precision=precision,
        tolerance=tolerance,
        narrow=narrow or None,
        keep_f32=keep_f32 or (),
        verify=verify,
        require_verified=require_verified,
        samples=[
            *read_samples(options.parse_input_files(input_files)),
            *samples.read_sample_folder(sample_folder),
        ],
        test_shapes=options.parse_shapes(test_shapes),
    ).report
    assert report
    if as_json:
        print_json(asdict(report))
    else:
        _print_report(report, f"Wrote {output}")


def _listed(texts: Iterable[str] | None) -> list[str]:
    return [name for text in texts or () for name in text.replace(",", " ").split()]


def _print_report(report: Report, title: str) -> None:
    from fusewright.cli.display import print_table
    from fusewright.cli.precision import print_precision
    from fusewright.cli.text import paragraph
    from fusewright.cli.verify import print_verdict

    counts = report.operators_before, report.operators_after
    sizes = report.bytes_before, report.bytes_after
    rows = [(name, *(side.get(name, 0) for side in counts)) for name in sorted({*counts[0], *counts[1]})]
    totals = ("all nodes", *(sum(side.values()) for side in counts)), ("bytes", *(f"{n:,}" for n in sizes))
    print_table(title, ["operator", ">before", ">after"], [*(r for r in rows if r[1] != r[2]), *totals])
    for each in report.left_out:
        print(paragraph(str(each)))
    if stored := report.stored_inputs:
        print(
            paragraph(
                f"Inputs with a stored value were not folded ({len(stored)}, such as {stored[0]!r}). "
                "If they are weights that no caller replaces, add --freeze-weights."
            )
        )
    if any(layer.precision != "f32" for layer in report.precision.layers):
        print("The rewrites, before any layer was narrowed:")
    print_verdict(report.verdict)
    if report.precision.requested != "f32":
        print()
        print_precision(report.precision)
