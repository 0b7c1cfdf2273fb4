"""Finds the manual's pages, and the examples in them."""

from typing import NamedTuple

from benchmarks.pages import ROOT, parsed

PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md"))]
#: Diagrams, what an example prints, and lines for a container's image.
NOT_CODE = "", "text", "dockerfile"


class Example(NamedTuple):
    """A block of Python, or one line of a shell block."""

    language: str
    code: str
    line: int
    #: What it prints, if a text block right after it says so.
    printed: str | None = None


def examples(page):
    for block in parsed(page).walk():
        if block.type != "fence" or block.info in NOT_CODE:
            continue
        line, after = block.map[0] + 2, block.next_sibling
        if block.info == "python":
            is_output = after and after.type == "fence" and after.info == "text"
            yield Example("python", block.content, line, after.content if is_output else None)
        else:
            assert block.info == "sh", f"{page}:{line}: no test runs {block.info}"
            yield from (Example("sh", code, n) for n, code in enumerate(block.content.splitlines(), line))
