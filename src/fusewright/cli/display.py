"""Reports on standard output, as tables or as JSON."""

import json
import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from fusewright.text import printable

_UNLIMITED_WIDTH = 10_000  # in a file or a pipe, each row stays on one line for grep


def print_json(report: object) -> None:
    """Prints the whole report of a command."""
    print(json.dumps(report, indent=2))


def print_table(title: str, headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints cells as text, never as markup. A header that starts with `>` aligns its column to the right."""
    columns = [
        Column(header.removeprefix(">"), justify="right" if header[0] == ">" else "left", overflow="fold")
        for header in headers
    ]
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else _UNLIMITED_WIDTH)
    console.print(Text(printable(title), style="bold"), table, "", sep="\n")
