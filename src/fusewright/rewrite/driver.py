"""The driver: rules propose, and only this edits the graph."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass

from fusewright.ir import Graph, Node, Op, Value, dims
from fusewright.ir.graph import Return, producers, upstream
from fusewright.ir.node import as_sequence
from fusewright.rewrite.rule import Proposal, Rule

#: No terminating set of rules comes near this many edits for each node.
EDITS_PER_NODE = 1000


@dataclass(frozen=True)
class Edit:
    number: int
    rule: str
    node: str


class Rewriter:
    """Applies proposals to one graph, and numbers them.

    The same graph and passes always give the same numbers, so a wrong result can be bisected by
    refusing some. `supports` is the target's veto on the nodes that a proposal would add.
    """

    def __init__(
        self, graph: Graph, supports: Callable[[Node], bool] = lambda node: True, refuse: Container[int] = ()
    ) -> None:
        self.graph, self.supports = graph, supports
        self.edits: list[Edit] = []
        self._refuse, self._proposals = refuse, 0

    @property
    def counts(self) -> Counter[str]:
        return Counter(edit.rule for edit in self.edits)

    def edit(self, rule: str, node: Node, proposal: Proposal) -> list[Node] | None:
        """Replaces the results of `node`. Returns the nodes that this adds, or None if it is not done."""
        if proposal is None:
            return None
        results = as_sequence(proposal)
        if list(results) == list(node.outputs):
            return None
        if not all(map(self.supports, upstream(producers(results), skip=lambda other: other.attached))):
            return None
        if len(results) != len(node.outputs) or not all(map(_could_replace, results, node.outputs)):
            raise AssertionError(f"rule {rule} would replace {list(node.outputs)} with {list(results)}")
        self._proposals += 1
        if self._proposals in self._refuse:
            return None
        self.edits.append(Edit(self._proposals, rule, node.name))
        return self.graph.replace(dict(zip(node.outputs, results)), node.name)

    def apply(self, rules: Sequence[Rule]) -> None:
        """Applies `rules` until none fires. After one sweep, only what an edit touched is revisited."""
        candidates: dict[Op, list[Rule]] = {}
        pending = dict.fromkeys(reversed(self.graph.nodes()))
        limit = len(self.edits) + EDITS_PER_NODE * len(pending)
        while pending:
            node, _ = pending.popitem()
            if not node.attached or isinstance(node.op, Return):
                continue
            if node.op not in candidates:
                candidates[node.op] = [rule for rule in rules if rule.may_match(node)]
            for rule in candidates[node.op]:
                if (proposal := rule.propose(node)) is None:
                    continue
                readers, operands = _readers(node.outputs), list(node.inputs)
                if (added := self.edit(rule.name, node, proposal)) is not None:
                    # An operand that lost a reader may now be fused into the one that is left.
                    freed = _readers(value for value in operands if len(value.uses) == 1)
                    pending.update(dict.fromkeys([*freed, *readers, *reversed(added)]))
                    if len(self.edits) > limit:
                        raise AssertionError(f"rewriting does not settle; the last rule was {rule.name}")
                    break


def _readers(values: Iterable[Value]) -> list[Node]:
    return [reader for value in values for reader, _ in value.uses]


def _could_replace(new: Value, old: Value) -> bool:
    if new.type == old.type:
        return True
    return (new.dtype, new.rank) == (old.dtype, old.rank) and not any(
        map(dims.provably_ne, new.shape, old.shape)
    )
