"""Plain text for a terminal."""

from collections.abc import Iterable, Mapping, Sequence

from fusewright.text import printable


def paragraph(text: str) -> str:
    """`text` on one printable line."""
    return printable(" ".join(text.split()))


def shape_text(shape: Iterable[int | str]) -> str:
    """A shape as in `[N, 3, 224, 224]`."""
    return f"[{', '.join(map(str, shape))}]"


def shapes_text(shapes: Mapping[str, Sequence[int]]) -> str:
    """Each shape once, with its inputs. A decoder has dozens that share one."""
    sharing: dict[str, list[str]] = {}
    for name, shape in shapes.items():
        sharing.setdefault(shape_text(shape), []).append(name)
    return ", ".join(f"{_some_of(names)} {shape}" for shape, names in sharing.items())


def _some_of(names: Sequence[str]) -> str:
    return " and ".join(names) if len(names) <= 2 else f"{names[0]} and {len(names) - 1} more"
