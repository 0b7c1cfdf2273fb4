"""Turns the dataflow form of control, which frozen graphs have, back into `While` and `If` nodes.

There a loop is a *frame*: each variable passes an Enter, a Merge, a Switch, and then a NextIteration or an
Exit. A conditional sends its operands through Switches, and a Merge takes the result of the side that ran.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

from fusewright.formats.tensorflow.graphs import Function, Nodes, Operation, Port, in_order, reached

DATAFLOW = ("Enter", "Exit", "LoopCond", "Merge", "NextIteration", "Switch")

#: A condition, and the outcome under which a tensor is computed.
type Guard = tuple[Port, int]


def structure(nodes: Nodes) -> None:
    """Changes `nodes`. The functions of the new nodes are parts of the same graph."""
    _structure_loops(nodes)
    if merges := [node for node in nodes.values() if node.kind == "Merge"]:
        guards = _Guards(nodes, merges)
        nodes.update({merge.name: _conditional(merge, nodes, guards) for merge in merges})
    _bypass([node for node in nodes.values() if node.kind == "Switch"], nodes)


def _bypass(switches: Iterable[Operation], nodes: Nodes) -> None:
    """Both results of a Switch are its operand, wherever they are computed at all."""
    nodes.update((each.name, Operation(each.name, "IdentityN", [each.inputs[0]] * 2)) for each in switches)


def _structure_loops(nodes: Nodes) -> None:
    def source(node: Operation, position: int = 0) -> Operation:
        return nodes[node.inputs[position].node]

    enters, exits, conditions, switches = defaultdict(list), defaultdict(list), {}, []
    merges = {port.node: node for node in nodes.values() if node.kind == "Merge" for port in node.inputs}
    for node in nodes.values():
        if node.kind == "Enter":
            enters[node.attributes["frame_name"]].append(node)
        elif node.kind == "Exit":
            exits[source(source(node)).name].append(node)
        elif node.kind == "Switch" and source(node, 1).kind == "LoopCond":
            conditions[source(node).name] = source(node, 1).inputs[0]
            switches.append(node)
    _bypass(switches, nodes)
    for frame, entering in enters.items():
        variables = [_variable(enter, merges.get(enter.name), nodes) for enter in entering]
        before, after = zip(*variables)
        condition = next(conditions[port.node] for port in before if port.node in conditions)
        functions = {"cond": Function(nodes, before, [condition]), "body": Function(nodes, before, after)}
        name = f"{frame}:loop"  # No node of a file has a colon in its name.
        nodes[name] = Operation(name, "While", [enter.inputs[0] for enter in entering], functions)
        for number, port in enumerate(before):
            nodes[port.node] = Operation(port.node, "Placeholder")
            nodes.update(
                (out.name, Operation(out.name, "Identity", [Port(name, number)])) for out in exits[port.node]
            )


def _variable(enter: Operation, merge: Operation | None, nodes: Nodes) -> tuple[Port, Port]:
    """Where a variable of a loop is before the body, and where after."""
    if merge is None or enter.attributes.get("is_constant"):
        return Port(enter.name), Port(enter.name)
    (following,) = (nodes[port.node] for port in merge.inputs if port.node != enter.name)
    return Port(merge.name), following.inputs[0]


class _Guards:
    """Under which conditions each tensor before some `merges` is computed."""

    def __init__(self, nodes: Nodes, merges: Iterable[Operation]) -> None:
        self._nodes = nodes
        self._of_node: dict[str, frozenset[Guard]] = {}
        for name in in_order((merge.name for merge in merges), lambda name: nodes[name].sources):
            node = nodes[name]
            data = [self[port] for port in node.inputs]
            common = [frozenset.intersection(*data)] if node.kind == "Merge" else data
            self._of_node[name] = frozenset().union(*common, *(self._of_node[each] for each in node.controls))

    def __getitem__(self, port: Port) -> frozenset[Guard]:
        node = self._nodes[port.node]
        own = {(self._unwrapped(node.inputs[1]), port.number)} if node.kind == "Switch" else set()
        return self._of_node[port.node] | own

    def _unwrapped(self, port: Port) -> Port:
        while self._nodes[port.node].kind == "Identity":
            port = self._nodes[port.node].inputs[0]
        return port


def _conditional(merge: Operation, nodes: Nodes, guards: _Guards) -> Operation:
    """A Merge that no one condition decides stays, and is reported as unsupported."""
    first, *others = merge.inputs
    opposed = [
        (test, side) for test, side in guards[first] if others and (test, 1 - side) in guards[others[0]]
    ]
    if len(others) != 1 or len(opposed) != 1:
        return merge
    ((condition, side),) = opposed
    results = {side: first, 1 - side: others[0]}
    operands = list(
        dict.fromkeys(
            port for side in results for port in _entering(results[side], (condition, side), nodes, guards)
        )
    )
    functions: Mapping[str, Function] = {
        name: Function(nodes, operands, [results[side]])
        for side, name in enumerate(("else_branch", "then_branch"))
    }
    return replace(merge, kind="If", inputs=[condition, *operands], attributes=functions)


def _entering(result: Port, guard: Guard, nodes: Nodes, guards: _Guards) -> list[Port]:
    """What one side of a conditional reads from outside."""
    ports = reached([result], lambda port: nodes[port.node].inputs if guard in guards[port] else ())
    return [port for port in ports if guard not in guards[port]]
