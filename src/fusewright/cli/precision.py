"""Prints what came of asking for a narrower precision."""

from collections import Counter

from fusewright.cli.display import print_table
from fusewright.cli.text import paragraph
from fusewright.runtime.precision import PrecisionReport

#: Of the layers that share a reason. The report's JSON has them all.
NAMES_SHOWN = 3


def print_precision(report: PrecisionReport) -> None:
    if report.requested == "f32":
        return
    rows = []
    for choice, count in Counter((layer.precision, layer.reason) for layer in report.layers).items():
        names = [layer.name for layer in report.layers if (layer.precision, layer.reason) == choice]
        rows.append([count, *choice, ", ".join([*names[:NAMES_SHOWN], *["…"] * (count > NAMES_SHOWN)])])
    if rows:
        print_table("Precision", [">layers", "type", "because", "such as"], rows)
    print(paragraph(conclusion(report)))


def conclusion(report: PrecisionReport) -> str:
    if report.refusal:
        return f"The model stays in f32: {report.refusal}."
    if report.error is None:
        return f"The error of {report.requested} was not measured."
    limit = "" if report.tolerance is None else f", within the tolerance of {report.tolerance:.1e}"
    return f"The error against f32 is {report.error:.1e}{limit}."
