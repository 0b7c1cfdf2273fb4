"""What an edit would do to the size of the file."""

from collections.abc import Sequence

from fusewright.ir import Node, Value
from fusewright.ir.graph import producers, upstream


def growth_of(node: Node, results: Sequence[Value]) -> int:
    """The bytes of the constants that replacing `node` with `results` adds, less those that it frees."""
    added = upstream(producers(results), skip=lambda other: other.attached)
    read = {*results, *(value for other in added for value in other.inputs)}
    gone, freed, pending = {node}, set(), list(node.inputs)
    while pending:
        value = pending.pop()
        if value in read or not all(reader in gone for reader, _ in value.uses):
            continue
        freed.add(value)
        if (producer := value.producer) and producer not in gone and _is_unread(producer, freed):
            gone.add(producer)
            pending += producer.inputs
    return sum(_bytes_of(value) for value in read if not value.uses) - sum(map(_bytes_of, freed))


def _is_unread(node: Node, freed: set[Value]) -> bool:
    return all(value in freed or not value.uses for value in node.outputs)


def _bytes_of(value: Value) -> int:
    return 0 if value.array is None else value.array.nbytes
