"""A rule is a pattern and a function that proposes what to put in its place."""

import inspect
from collections.abc import Callable, Sequence

from fusewright.ir import Node, Value
from fusewright.rewrite.pattern import Pattern, is_kind

type Proposal = Value | Sequence[Value] | None


class Rule:
    """The function takes, by name, whichever of the pattern's names it needs; `root` is the matched
    value and `node` its producer. It returns the new results, or None to decline."""

    def __init__(
        self,
        pattern: Pattern,
        function: Callable[..., Proposal],
        *,
        revisits: bool = True,
        max_growth: int | None = None,
    ) -> None:
        self.name = function.__name__
        #: Whether it is tried on the nodes that it has made itself.
        self.revisits = revisits
        #: How many bytes of constants all of its edits together may add.
        self.max_growth = max_growth
        self._pattern, self._function = pattern, function
        self._parameters = frozenset(inspect.signature(function).parameters)

    def may_match(self, node: Node) -> bool:
        """Judged by the operator alone."""
        return any(is_kind(node.op, root) for root in self._pattern.roots)

    def propose(self, node: Node) -> Proposal:
        for match in self._pattern.matches(node):
            names = {"root": node.outputs[0], "node": node, **match.names}
            proposal = self._function(**{name: names[name] for name in self._parameters & names.keys()})
            if proposal is not None:
                return proposal
        return None


def rule(pattern: Pattern) -> Callable[[Callable[..., Proposal]], Rule]:
    """Makes a function a rule for `optimize` and `compile`. It is never tried on its own results."""
    return lambda function: Rule(pattern, function, revisits=False)
