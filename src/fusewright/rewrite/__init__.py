"""Pattern matching, and the driver that applies rewrites."""

from fusewright.rewrite.driver import Rewriter
from fusewright.rewrite.pattern import Pattern, const, number, op, scaled, var
from fusewright.rewrite.registry import PASSES, Pass
from fusewright.rewrite.rule import Proposal, Rule, rule

__all__ = [
    "PASSES",
    "Pass",
    "Pattern",
    "Proposal",
    "Rewriter",
    "Rule",
    "const",
    "number",
    "op",
    "rule",
    "scaled",
    "var",
]
