"""Replaces composite operators by what they are made of."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from fusewright.errors import UnsupportedError
from fusewright.ir import Graph, Node, Op
from fusewright.ops.composite import Composite, Kept
from fusewright.ops.foreign import Imported
from fusewright.ops.primitives import is_primitive
from fusewright.ops.window import Windowed
from fusewright.rewrite import Pass, Proposal, Rewriter, Rule, op

inline_imported = Pass("inline_imported", "Expands the source's operators that mean several of ours.")
expose_layout = Pass(
    "expose_layout", "Decomposes the composites that a change of layout cannot pass through."
)
decompose = Pass("decompose", "Lowers every composite to primitives.")


@inline_imported.rule(op(Imported, name="composite"))
@decompose.rule(op(Composite, name="composite"))
def decompose_composite(node: Node, composite: Composite) -> Proposal:
    return composite.decompose(*node.inputs)


@expose_layout.rule(op(Composite, name="composite"))
def decompose_fixed_layout(node: Node, composite: Composite) -> Proposal:
    rank = node.inputs[0].rank if node.inputs else 0
    flexible = isinstance(composite, Windowed | Kept) or composite.permuted(tuple(range(rank)))
    return None if flexible else composite.decompose(*node.inputs)


@dataclass(frozen=True)
class Decomposition:
    """Like `decompose`, for the operators that are chosen by name."""

    #: None allows all. What an allowed operator is made of must be allowed too, to be lowered in turn.
    allow: Collection[str] | None = None
    #: These stay, even if they are allowed.
    deny: Collection[str] = ()
    #: Whether anything but primitives and denied operators being left is an error.
    strict: bool = False

    def run(self, rewriter: Rewriter) -> None:
        def decompose_chosen(node: Node, composite: Composite) -> Proposal:
            return decompose_composite(node, composite) if self._chooses(composite) else None

        for each in rewriter.inside_out():
            each.apply([Rule(op(Composite, name="composite"), decompose_chosen)])
        if self.strict and (
            left := Counter(name for name in leftovers(rewriter.graph) if name not in self.deny)
        ):
            listed = ", ".join(f"{name} ({count})" for name, count in sorted(left.items()))
            raise UnsupportedError(f"these operators were not lowered to primitives: {listed}")

    def _chooses(self, composite: Op) -> bool:
        return composite.name not in self.deny and (self.allow is None or composite.name in self.allow)


def leftovers(graph: Graph) -> Iterator[str]:
    """The operator's name of each node, at any depth, that is not a primitive."""
    return (node.op.name for node in graph.all_nodes() if not is_primitive(node.op))
