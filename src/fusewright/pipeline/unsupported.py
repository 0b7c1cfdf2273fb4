"""Operators without a meaning of ours: each runs in ONNX's reference, or is refused."""

from collections import Counter

from fusewright.errors import UnsupportedError
from fusewright.ir import Graph, Op
from fusewright.lowering.hosts import HostCallable
from fusewright.ops.foreign import Opaque


def stand_in(op: Op) -> HostCallable | None:
    if not isinstance(op, Opaque):
        return None
    from fusewright.formats.onnx.host import host_function  # ONNX's reference is slow to import.

    return host_function(op)


def refuse_unsupported(graph: Graph, *, undecided_too: bool) -> None:
    opaque = (node.op for node in graph.all_nodes() if isinstance(node.op, Opaque))
    certain = (
        op for op in opaque if undecided_too or (op.reason and not op.undecided and not op.awaits_shapes)
    )
    missing = Counter((op.name, op.reason) for op in certain if stand_in(op) is None)
    if missing:
        listed = (
            f"{name} ({count} node{'s' * (count > 1)}: {reason or 'an operand has an unknown type'})"
            for (name, reason), count in missing.items()
        )
        raise UnsupportedError(
            f"the model uses operators that Fusewright cannot run: {'; '.join(listed)}. "
            "Export it with standard ONNX operators only"
        )
