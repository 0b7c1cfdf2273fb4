"""Plain text for a terminal."""

from collections.abc import Iterable

from fusewright.text import printable


def paragraph(text: str) -> str:
    """`text` on one printable line."""
    return printable(" ".join(text.split()))


def shape_text(shape: Iterable[int | str]) -> str:
    """A shape as in `[N, 3, 224, 224]`."""
    return f"[{', '.join(map(str, shape))}]"
