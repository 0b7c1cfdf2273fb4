"""Replaces composite operators by what they are made of."""

from fusewright.ir import Node
from fusewright.ops.composite import Composite
from fusewright.ops.window import Windowed
from fusewright.rewrite import Pass, Proposal, op

expose_layout = Pass(
    "expose_layout", "Decomposes the composites that a change of layout cannot pass through."
)
decompose = Pass("decompose", "Lowers every composite to primitives.")


@expose_layout.rule(op(Composite, name="composite"))
def decompose_fixed_layout(node: Node, composite: Composite) -> Proposal:
    flexible = isinstance(composite, Windowed) or composite.permuted(tuple(range(node.inputs[0].rank)))
    return None if flexible else composite.decompose(*node.inputs)


@decompose.rule(op(Composite, name="composite"))
def decompose_composite(node: Node, composite: Composite) -> Proposal:
    return composite.decompose(*node.inputs)
