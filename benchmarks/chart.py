"""`python -m benchmarks.chart`: prints the README's chart, from the standard models in the manual."""

from pathlib import Path

from jinja2 import StrictUndefined, Template

from benchmarks.pages import tables

PEERS = "ONNX Runtime", "OpenVINO"


def speedups() -> dict[str, list[float]]:
    """For each row of the table, each peer's time over Fusewright's."""
    rows = next(rows for heading, rows in tables("docs/performance.md") if heading == "Standard models")
    return {row["model"]: [float(row[peer].removesuffix("×")) for peer in PEERS] for row in rows}


def chart() -> str:
    source = Path(__file__).with_name("chart.svg.jinja").read_text("utf-8")
    template = Template(source, autoescape=True, trim_blocks=True, undefined=StrictUndefined)
    return template.render(peers=PEERS, speedups=speedups())


if __name__ == "__main__":
    print(chart())
