"""Collects the nodes that cannot be read, so that one error names them all."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from fusewright.errors import UnsupportedError


class Refusals:
    def __init__(self) -> None:
        #: The names of the nodes, by operator and obstacle.
        self._nodes: defaultdict[tuple[str, str], set[str]] = defaultdict(set)

    def note(self, name: str, kind: str, obstacle: str) -> None:
        self._nodes[kind, obstacle].add(name)

    def raise_any(self) -> None:
        if self._nodes:
            listed = "; ".join(_entry(*key, len(names)) for key, names in sorted(self._nodes.items()))
            raise UnsupportedError(
                f"it uses operators that Fusewright does not read: {listed}. Export the model without them"
            )


@contextmanager
def at_input(name: str) -> Iterator[None]:
    """Names the input whose element type a reader lacks."""
    try:
        yield
    except UnsupportedError as obstacle:
        raise UnsupportedError(
            f"it works {obstacle} at its input {name!r}; export it with numeric inputs"
        ) from None


def _entry(kind: str, obstacle: str, count: int) -> str:
    nodes = f"{count} node{'s' * (count > 1)}"
    return f"{kind} ({nodes}: {obstacle})" if obstacle else f"{kind} ({nodes})"
