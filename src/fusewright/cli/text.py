"""Plain text for a terminal. Names in a model are written by strangers, and must not control it."""

from collections.abc import Iterable


def printable(text: str) -> str:
    """`text` with its control characters spelled as escapes."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def paragraph(text: str) -> str:
    """`text` on one printable line."""
    return printable(" ".join(text.split()))


def shape_text(shape: Iterable[int | str]) -> str:
    """A shape as in `[N, 3, 224, 224]`."""
    return f"[{', '.join(map(str, shape))}]"
