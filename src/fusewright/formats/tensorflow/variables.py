"""Finds the stored value of each variable of a SavedModel, by following its restoring nodes."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path

from fusewright.errors import ModelError, UnsupportedError
from fusewright.formats.damage import has_shape
from fusewright.formats.tensorflow.bundle import REMEDY, Bundle
from fusewright.formats.tensorflow.graphs import CALLS, Library, Nodes, Operation, Port, in_order
from fusewright.formats.tensorflow.messages import Attributes
from fusewright.ir import Array

VARIABLES = ("VarHandleOp", "VariableV2", "Variable")
_ASSIGNMENTS = ("Assign", "AssignVariableOp")
#: TensorFlow runs the restoring nodes when it serves as the oracle, so they may do nothing else.
_RESTORING = (
    *(*VARIABLES, *_ASSIGNMENTS, *CALLS),
    *("Const", "Identity", "NoOp", "Placeholder", "PlaceholderWithDefault", "RestoreV2"),
)

#: The node that a tensor comes from, its port there, and the nodes around it.
Origin = tuple[Operation, int, Nodes]
#: The assigning node, the variable's node, and where the value comes from.
Assignment = tuple[Operation, Operation, Origin]


def changed_variables(operations: list[Operation], nodes: Nodes, library: Library) -> dict[Operation, str]:
    """The variable of each assignment that `operations` make outside of loops and branches.

    Keras advances the seeds of its dropout so, even where no output depends on them.
    """
    controls = [each for each in operations + library.called_by(operations) if each.kind not in CALLS]
    nested = set(library.called_by(controls))
    found = [(node, variable) for node, variable, _ in _assignments(operations, nodes, library, {})]
    targets = Counter(node for node, _ in found)
    return {
        node: identity_of(variable)
        for node, variable in found
        if variable.kind in VARIABLES and node not in nested and targets[node] == 1
    }


def stored_values(
    nodes: Nodes, library: Library, restorer: str, prefix: Path
) -> Callable[[Operation], Array]:
    """Gives the value of a variable's node. The weights are read only when one is asked for."""
    restoring = nodes.behind([restorer] if restorer else [])
    if others := {each.kind for each in restoring + library.called_by(restoring)}.difference(_RESTORING):
        raise UnsupportedError(
            f"it restores its weights with {', '.join(sorted(others))}; export it with plain variables only"
        )
    keys = dict(_stored_keys(_assignments(restoring, nodes, library, {})))
    bundle = cache(lambda: Bundle(prefix))

    def value_of(variable: Operation) -> Array:
        if identity_of(variable) not in keys:
            raise UnsupportedError("with no whole stored value")
        array = bundle()[keys[identity_of(variable)]]
        dtype, shape = variable.attributes["dtype"], variable.attributes["shape"]
        if array.dtype != dtype or not (shape is None or has_shape(array, shape)):
            raise ModelError(
                f"its variable {variable.name!r} is {dtype}{shape}, but the stored one is "
                f"{array.dtype}{list(array.shape)}, so the weights belong to another model; {REMEDY}"
            )
        return array

    return value_of


def identity_of(variable: Operation) -> str:
    return str(variable.attributes.get("shared_name") or variable.name)


def _assignments(
    operations: list[Operation], nodes: Nodes, library: Library, arguments: Mapping[str, Origin]
) -> Iterator[Assignment]:
    """Those among `operations`, and in the functions that they call outright."""

    def origin(port: Port) -> Origin:
        chain = in_order(
            [port], lambda each: nodes[each.node].inputs if nodes[each.node].kind == "Identity" else ()
        )
        return arguments.get(chain[0].node) or (nodes[chain[0].node], chain[0].number, nodes)

    for operation in operations:
        if operation.kind in CALLS:
            function = library[operation.attributes["f"]]
            given = {inner.node: origin(outer) for inner, outer in zip(function.arguments, operation.inputs)}
            yield from _assignments(list(function.nodes.values()), function.nodes, library, given)
        elif operation.kind in _ASSIGNMENTS:
            (variable, _, _), source = map(origin, operation.inputs)
            yield operation, variable, source


def _stored_keys(assignments: Iterable[Assignment]) -> Iterator[tuple[str, bytes]]:
    """Each variable that is assigned a whole stored tensor, with that tensor's key."""
    for _, variable, (source, number, around) in assignments:
        if source.kind == "RestoreV2":
            keys, slices = (_texts(around[port.node]) for port in source.inputs[1:])
            if not any(slices[number : number + 1]):
                yield identity_of(variable), keys[number]


def _texts(constant: Operation) -> list[bytes]:
    if constant.kind != "Const" or not isinstance(constant.attributes, Attributes):
        raise UnsupportedError("it computes the names of its weights; export it with plain variables only")
    return list(constant.attributes.messages["value"].tensor.texts)
