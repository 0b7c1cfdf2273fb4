"""`fusewright verify`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit

import fusewright as fw
from fusewright.cli import options
from fusewright.cli.text import paragraph, shapes_text

if TYPE_CHECKING:
    from fusewright.verify.verdict import Verdict

EXIT_STATUS = {"different": 1, "not verified": 3}


def verify(
    reference: Annotated[Path, Argument(metavar="A", help="The model that is taken to be right.")],
    other: Annotated[Path, Argument(metavar="B", help="The model to check.")],
    input_files: options.InputFiles = None,
    test_shapes: options.TestShapes = None,
    trust: options.Trust = False,
    as_json: options.Json = False,
) -> None:
    """Compare two models' outputs.

    A runs in its own framework if that is installed, and otherwise, like B, in ONNX Runtime.
    The exit status is 1 if they differ, and 3 if they could not be compared.
    """
    from fusewright.cli.arrays import read_samples
    from fusewright.cli.display import print_json

    samples = read_samples(options.parse_input_files(input_files))
    verdict = fw.compare(
        reference, other, samples=samples, test_shapes=options.parse_shapes(test_shapes), trust=trust
    )
    if as_json:
        print_json(asdict(verdict))
    else:
        print_verdict(verdict)
    raise Exit(EXIT_STATUS.get(verdict.status, 0))


def print_verdict(verdict: Verdict) -> None:
    from fusewright.cli.display import print_table

    rows = [[shapes_text(t.shapes), f"{t.error:.1e}", f"{t.tolerance:.1e}"] for t in verdict.trials]
    if rows:
        print_table(f"Checked against {verdict.oracle}", ["inputs", ">error", ">allowed"], rows)
    for name, taken in verdict.branches.items():
        print(paragraph(f"Branches taken at {name}: {' and '.join(taken)}."))
    print(paragraph(" ".join([f"{verdict.status.capitalize()}.", *verdict.notes])))
