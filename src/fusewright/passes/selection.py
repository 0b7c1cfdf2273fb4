"""Which layers may have a narrower type, and why the others may not."""

from collections.abc import Collection
from dataclasses import dataclass

from fusewright.errors import InputError
from fusewright.ir import Graph, Node
from fusewright.ir.types import F32
from fusewright.ops.foreign import Imported
from fusewright.ops.indexing import Gather
from fusewright.passes.sensitive import is_layer

#: A stored tensor of fewer elements is not worth an error.
LARGE_TABLE = 1 << 14
RECURRENT = ("LSTM", "GRU", "RNN")

EXCLUDED = "it was excluded"


@dataclass(frozen=True)
class Selection:
    """Each entry is the name of an operator or of a node."""

    #: The only layers to narrow. None stands for all.
    allow: Collection[str] | None = None
    #: The nodes to leave in f32, be they layers or not.
    deny: Collection[str] = ()

    def excludes(self, node: Node) -> bool:
        names = {node.name, node.op.name}
        is_passed_over = self.allow is not None and gains(node) and names.isdisjoint(self.allow)
        return is_passed_over or not names.isdisjoint(self.deny)

    def check(self, graph: Graph) -> None:
        """A misspelt name would narrow what the user meant to keep."""
        known = {name for node in graph.all_nodes() for name in (node.name, node.op.name)}
        if unknown := [name for name in (*(self.allow or ()), *self.deny) if name not in known]:
            operators = ", ".join(sorted({node.op.name for node in graph.all_nodes()}))
            raise InputError(
                f"{unknown[0]!r} is no node of the optimized model, nor one of its operators: {operators}"
            )
        layers = [node for node in graph.all_nodes() if gains(node)]
        named = {name for node in layers for name in (node.name, node.op.name)}
        if others := [name for name in self.allow or () if name not in named]:
            kinds = ", ".join(sorted({node.op.name for node in layers})) or "none"
            raise InputError(f"{others[0]!r} is no layer, so it cannot be narrowed; the model's are: {kinds}")


def gains(node: Node) -> bool:
    """Whether it is in f32 and would be faster or smaller in less: a product, or a lookup in a table."""
    if not node.outputs or node.outputs[0].dtype != F32:
        return False
    if isinstance(node.op, Gather):
        return (table := node.inputs[0].array) is not None and table.size >= LARGE_TABLE
    return is_layer(node) or (isinstance(node.op, Imported) and node.op.name in ("Einsum", *RECURRENT))
