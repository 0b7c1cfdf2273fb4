"""What a graph does with each input, which decides the values that are legal and those that are telling."""

from dataclasses import dataclass, field

from fusewright.ir import Dim, Graph, Node, Value
from fusewright.ir.graph import producers, upstream
from fusewright.ir.types import is_float
from fusewright.ops.control import Control
from fusewright.ops.elementwise import Cast, equal
from fusewright.ops.folding import SMALL
from fusewright.ops.foreign import Foreign
from fusewright.ops.indexing import Gather, GatherElements
from fusewright.ops.movement import Concat, Movement, Split


@dataclass
class Role:
    #: The sizes of the axes that it indexes.
    indexed: list[Dim] = field(default_factory=list)
    #: The constants that it is compared with.
    landmarks: list[int] = field(default_factory=list)
    is_mask: bool = False
    decides_sizes: bool = False
    #: The sizes along which something is appended to it. They may well be 0, as for an empty cache.
    growing: list[Dim] = field(default_factory=list)


def roles_of(graph: Graph) -> dict[str, Role]:
    definers = list(graph.definitions.values())
    causes = {v for node in upstream(producers(v for d in definers for v in d.inputs)) for v in node.inputs}
    causes.update(value for node in definers for value in node.inputs)
    roles = {}
    for value in graph.inputs:
        is_parameter = value.rank <= 1 and (not isinstance(size := value.type.size, int) or size <= SMALL)
        roles[value.name] = role = Role(decides_sizes=is_parameter and value in causes)
        joins = (node.op for node in value.readers if node.inputs[0] is value)
        role.growing = [value.shape[join.axis] for join in joins if isinstance(join, Concat)]
        pending, seen = [] if is_float(value.dtype) else [value], set()
        while pending:
            if (carrier := pending.pop()) not in seen:
                seen.add(carrier)
                pending += [later for use in carrier.uses for later in _observe(role, *use)]
    return roles


def _observe(role: Role, node: Node, position: int) -> list[Value]:
    """Notes what `node` does with its operand, and returns the values that hold the same numbers."""
    op = node.op
    if isinstance(op, Gather | GatherElements) and position == 1:
        role.indexed.append(node.inputs[0].shape[op.axis])
    elif isinstance(op, Foreign) and op.name.startswith(("Gather", "Scatter")) and position == 1:
        role.indexed += node.inputs[0].shape
    elif op == equal and (landmark := node.inputs[1 - position].scalar) is not None:
        role.landmarks.append(landmark)
    elif isinstance(op, Cast) and op.to.kind not in "iu":
        role.is_mask = True
    elif isinstance(op, Control) and position >= op.first_capture:
        return [op.captured(inner)[position - op.first_capture] for inner in op.graphs]
    elif isinstance(op, Movement | Split | Cast):
        return list(node.outputs)
    return []
