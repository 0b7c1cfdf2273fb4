"""Which variables an operation reads and assigns, through its nested blocks too."""

from collections.abc import Iterable
from dataclasses import replace

from fusewright.formats.paddle.call import OPERATORS
from fusewright.formats.paddle.program import Block, Operation


def results_of(operation: Operation) -> list[str]:
    if operator := OPERATORS.get(operation.kind):
        return operator.written_by(operation)
    return [name for names in operation.outputs.values() for name in names]


def operands_of(operation: Operation) -> list[str]:
    return [name for names in operation.inputs.values() for name in names]


def assigned_in(blocks: Iterable[Block]) -> list[str]:
    names = (name for block in blocks for each in block.all_operations() for name in results_of(each))
    return list(dict.fromkeys(filter(None, names)))


def pruned(block: Block, needed_after: set[str]) -> tuple[Block, set[str]]:
    """`block` without the operations that nothing depends on, and the variables that it needs before it."""
    needed, kept = {*needed_after, *block.results}, []
    for operation in reversed(block.operations):
        results, assigned = results_of(operation), assigned_in(operation.blocks)
        if needed.isdisjoint([*results, *assigned]):
            continue
        operation = replace(operation, unread=set(results) - needed)
        needed.difference_update(results)
        if operation.blocks:
            operation = _with_pruned_blocks(operation, assigned, needed)
        needed.update(operands_of(operation))
        kept.append(operation)
    return replace(block, operations=kept[::-1]), needed.difference(block.arguments)


def _with_pruned_blocks(operation: Operation, assigned: list[str], needed: set[str]) -> Operation:
    """Adds what the blocks need to `needed`."""
    while True:
        assigns = [name for name in assigned if name in needed]
        blocks, needs = zip(*(pruned(block, set(assigns)) for block in operation.blocks))
        needed.update(*needs)
        # A loop's next round needs what its body does.
        if operation.kind != "while" or len(needed.intersection(assigned)) == len(assigns):
            return replace(operation, blocks=blocks, assigns=assigns, captures=sorted(set().union(*needs)))
