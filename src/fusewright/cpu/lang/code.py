"""The text of a function while it is being written."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count

from fusewright.cpu.isa import Isa


@dataclass
class Scope:
    conditional: bool = False
    lines: list[str] = field(default_factory=list)
    #: The name of each pure instruction that stands here.
    names: dict[str, str] = field(default_factory=dict)


class Code:
    """Nested scopes of instructions.

    A pure instruction goes to the outermost scope in which its operands exist, and only once. That does
    the work of loop-invariant code motion and of common subexpressions, so LLVM's optimizer need not run.
    """

    def __init__(self, isa: Isa, *, hoists: bool = True) -> None:
        self.isa, self._hoists = isa, hoists
        self.scopes = [Scope()]
        self.allocations: list[str] = []
        self._serial = count()

    @property
    def depth(self) -> int:
        return len(self.scopes) - 1

    def fresh(self, prefix: str) -> str:
        return f"{prefix}{next(self._serial)}"

    def line(self, text: str) -> None:
        self.scopes[-1].lines.append(text)

    def effect(self, instruction: str) -> tuple[str, int]:
        """Emits an instruction here and now. Returns the name and the depth of its result."""
        name = self.fresh("%v")
        self.line(f"{name} = {instruction}")
        return name, self.depth

    def pure(self, instruction: str, depth: int) -> tuple[str, int]:
        """Emits an instruction that cannot fail, whose operands exist from `depth` on."""
        for known in range(depth, len(self.scopes)):
            if instruction in self.scopes[known].names:
                return self.scopes[known].names[instruction], known
        depth = depth if self._hoists else self.depth
        name = self.scopes[depth].names[instruction] = self.fresh("%v")
        self.scopes[depth].lines.append(f"{name} = {instruction}")
        return name, depth

    def innermost_condition(self) -> int:
        """The depth that a read must stay within."""
        return max((depth for depth, scope in enumerate(self.scopes) if scope.conditional), default=0)

    def allocate(self, size: int, kind: str = "") -> str:
        name = self.fresh("%m")
        self.allocations.append(f"{name} = alloca {kind or f'[{size} x i8], align 64'}")
        return name

    @contextmanager
    def scope(self, *, conditional: bool = False) -> Iterator[None]:
        """What is hoisted out of the block lands before it, since its own lines join their parent's last."""
        self.scopes.append(Scope(conditional))
        yield
        inner = self.scopes.pop()
        self.scopes[-1].lines += inner.lines
