"""Reads the tables of the manual's pages."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

ROOT = Path(__file__).parents[1]


class Table(NamedTuple):
    heading: str
    #: Each from a column's title to the Markdown in its cell.
    rows: list[dict[str, str]]


def parsed(page: str) -> SyntaxTreeNode:
    return SyntaxTreeNode(MarkdownIt().enable("table").parse((ROOT / page).read_text("utf-8")))


def tables(page: str) -> Iterator[Table]:
    heading = ""
    for node in parsed(page).children:
        if node.type == "heading":
            heading = node[0].content
        elif node.type == "table":
            titles, *rows = ([cell[0].content for cell in row] for part in node for row in part)
            yield Table(heading, [dict(zip(titles, row)) for row in rows])
