"""The driver: rules propose, and only this edits the graph."""

import copy
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count

from fusewright.ir import Graph, Node, Op, Value, dims
from fusewright.ir.graph import Return, producers, upstream
from fusewright.ir.node import as_sequence
from fusewright.rewrite.growth import growth_of
from fusewright.rewrite.rule import Proposal, Rule

#: No terminating set of rules comes near this many edits for each node.
EDITS_PER_NODE = 1000


class BrokenRule(AssertionError):
    """A rule has done what no correct one does."""

    def __init__(self, rule: str, offence: str) -> None:
        super().__init__(f"rule {rule} {offence}")
        self.rule = rule


@dataclass(frozen=True)
class Edit:
    number: int
    rule: str
    node: str


class Rewriter:
    """Applies proposals to a graph and those nested in it, and numbers them all in one sequence.

    The same graph and passes always give the same numbers, so a wrong result can be bisected by
    refusing some. `supports` is the target's veto on the nodes that a proposal would add. Rules that are
    `banned` never fire, and all edits together add at most `max_growth` bytes of constants.
    """

    def __init__(
        self,
        graph: Graph,
        supports: Callable[[Node], bool] = lambda node: True,
        refuse: Container[int] = (),
        *,
        banned: Container[str] = (),
        max_growth: int | None = None,
    ) -> None:
        self.graph, self.supports = graph, supports
        self.edits: list[Edit] = []
        #: What passes have to tell the user, such as why they left something alone.
        self.notes: list[str] = []
        self._numbers, self._refuse = count(1), refuse
        self._refused: set[tuple[str, Node]] = set()
        self._banned, self._max_growth = banned, max_growth
        self._growth: Counter[str] = Counter()
        #: For each graph and set of rules, how many edits there were when none of the rules fired.
        self._settled_at: dict[tuple[Graph, tuple[Rule, ...]], int] = {}

    @property
    def counts(self) -> Counter[str]:
        return Counter(edit.rule for edit in self.edits)

    def inside_out(self) -> Iterator["Rewriter"]:
        """A rewriter for each nested graph, then this one, then one for each graph that its edits nested."""
        earlier = _nested_graphs(self.graph)
        for graph in earlier:
            yield from self._within(graph).inside_out()
        edit_count = len(self.edits)
        yield self
        for graph in _nested_graphs(self.graph) if len(self.edits) > edit_count else ():
            if graph not in earlier:
                yield from self._within(graph).inside_out()

    def _within(self, graph: Graph) -> "Rewriter":
        inner = copy.copy(self)  # Shallow, so that the two share their edits and numbers.
        inner.graph = graph
        return inner

    def edit(
        self, rule: str, node: Node, proposal: Proposal, max_growth: int | None = None
    ) -> list[Node] | None:
        """Replaces the results of `node`. Returns the nodes that this adds, or None if it is not done."""
        if proposal is None or rule in self._banned or (rule, node) in self._refused:
            return None
        results = as_sequence(proposal)
        if list(results) == list(node.outputs):
            return None
        if not all(map(self.supports, upstream(producers(results), skip=lambda other: other.attached))):
            return None
        if len(results) != len(node.outputs) or not all(map(_could_replace, results, node.outputs)):
            raise BrokenRule(rule, f"would replace {list(node.outputs)} with {list(results)}")
        budgets = [(self._growth.total(), self._max_growth), (self._growth[rule], max_growth)]
        rooms = [limit - spent for spent, limit in budgets if limit is not None]
        growth = growth_of(node, results) if rooms else 0
        if growth > 0 and growth > min(rooms):
            return None
        if (number := next(self._numbers)) in self._refuse:
            self._refused.add((rule, node))  # Or it would come back under a later number.
            return None
        self.edits.append(Edit(number, rule, node.name))
        self._growth[rule] += growth
        return self.graph.replace(dict(zip(node.outputs, results)), node.name)

    def apply(self, rules: Sequence[Rule]) -> None:
        """Applies `rules` until none fires."""
        if self._settled_at.get(task := (self.graph, tuple(rules))) == len(self.edits):
            return
        candidates: dict[Op, list[Rule]] = {}
        limit = len(self.edits) + EDITS_PER_NODE * len(self.graph.nodes())
        # A sweep revisits the neighbours of its edits, so a second one seldom finds anything: only a
        # deep pattern whose inside has changed since it was tried.
        settled = False
        while not settled:
            settled, pending = True, dict.fromkeys(reversed(self.graph.nodes()))
            while pending:
                node, _ = pending.popitem()
                if not node.attached or isinstance(node.op, Return):
                    continue
                if (fitting := candidates.get(node.op)) is None:
                    fitting = candidates[node.op] = [rule for rule in rules if rule.may_match(node)]
                if not fitting or (touched := self._apply_first(fitting, node)) is None:
                    continue
                if len(self.edits) > limit:
                    raise BrokenRule(self.edits[-1].rule, f"does not settle at node {self.edits[-1].node!r}")
                pending.update(dict.fromkeys(touched))
                settled = False
        self._settled_at[task] = len(self.edits)

    def _apply_first(self, rules: Iterable[Rule], node: Node) -> list[Node] | None:
        """Returns the nodes to visit again, the most urgent last, or None if no rule fires."""
        for rule in rules:
            if rule.name in self._banned or (proposal := rule.propose(node)) is None:
                continue
            readers, operands = _readers(node.outputs), list(node.inputs)
            if (added := self.edit(rule.name, node, proposal, rule.max_growth)) is not None:
                if not rule.revisits:
                    self._refused.update((rule.name, new) for new in added)
                # An operand that lost a reader may now be fused into the one that is left.
                freed = _readers(value for value in operands if len(value.uses) == 1)
                return [*freed, *readers, *reversed(added)]
        return None


def _nested_graphs(graph: Graph) -> dict[Graph, None]:
    return {inner: None for node in graph.nodes() for inner in node.op.nested}


def _readers(values: Iterable[Value]) -> list[Node]:
    return [reader for value in values for reader, _ in value.uses]


def _could_replace(new: Value, old: Value) -> bool:
    if new.type == old.type:
        return True
    return (new.dtype, new.rank) == (old.dtype, old.rank) and not any(
        map(dims.provably_ne, new.shape, old.shape)
    )
