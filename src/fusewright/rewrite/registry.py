"""Passes, and the registry that knows each by name."""

from collections.abc import Callable
from dataclasses import dataclass, field

from fusewright.rewrite.driver import Rewriter
from fusewright.rewrite.pattern import Pattern
from fusewright.rewrite.rule import Proposal, Rule

Sweep = Callable[[Rewriter], None]

PASSES: dict[str, "Pass"] = {}


@dataclass(eq=False)
class Pass:
    """A set of rules that run until none fires, or a sweep that keeps state as it walks the graph."""

    name: str
    summary: str
    rules: list[Rule] = field(default_factory=list)
    sweeps: list[Sweep] = field(default_factory=list)
    #: A pass that is made for one run is not listed.
    listed: bool = True

    def __post_init__(self) -> None:
        if self.listed:
            PASSES[self.name] = self

    def rule[RuleFunction: Callable[..., Proposal]](
        self, pattern: Pattern, max_growth: int | None = None
    ) -> Callable[[RuleFunction], RuleFunction]:
        def register(function: RuleFunction) -> RuleFunction:
            self.rules.append(Rule(pattern, function, max_growth=max_growth))
            return function

        return register

    def sweep(self, function: Sweep) -> Sweep:
        self.sweeps.append(function)
        return function

    def run(self, rewriter: Rewriter) -> None:
        for each in rewriter.inside_out():
            for sweep in self.sweeps:
                sweep(each)
            if self.rules:
                each.apply(self.rules)
