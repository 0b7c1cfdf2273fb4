"""Splits a graph into the arithmetic, for an engine, and the views and sizes that PyTorch makes of that.

An engine gives fresh contiguous arrays. Callers rely on more: on strides, and on which results share memory.
"""

import operator
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Node

from fusewright.errors import UnsupportedError

_ATEN = torch.ops.aten
_BY_STRIDES = (_ATEN.as_strided.default, _ATEN.as_strided_scatter.default, _ATEN.as_strided_copy.default)


@dataclass(frozen=True)
class Part:
    """A function from tensors and integers to tensors."""

    module: GraphModule
    #: For each input, what tracing knew of it. A size that may change is a `SymInt`.
    traced: Sequence[Any]
    #: The positions of the inputs that are parameters or buffers.
    weights: Sequence[int]


def partitioned(
    module: GraphModule,
    weights: Collection[Node],
    compiled: Callable[[Part], Callable[..., Sequence[Tensor]]],
) -> GraphModule:
    """A module like `module`, which calls `compiled(part)` for the arithmetic."""
    nodes = list(module.graph.nodes)
    outside = _needed(nodes, nodes[-1:], through=_is_free)
    results = [node for node in outside if not _is_free(node)]
    graph = Graph()
    copies = {node: graph.node_copy(node) for node in nodes if node.op == "placeholder"}
    if results:
        part, inputs = _extracted(module, results, weights)
        run = compiled(part)

        def fusewright(*arguments: Any) -> Sequence[Tensor]:
            return run(*arguments)

        call = graph.call_function(fusewright, tuple(copies[node] for node in inputs))
        for position, node in enumerate(results):
            copies[node] = graph.call_function(operator.getitem, (call, position))
            if order := _memory_order(node):
                back = sorted(range(len(order)), key=order.__getitem__)
                copies[node] = graph.call_method("permute", (copies[node], back))
    for node in outside:
        if node not in copies:
            copies[node] = graph.node_copy(node, copies.__getitem__)
    return GraphModule(module, graph)


def _extracted(
    module: GraphModule, results: Sequence[Node], weights: Collection[Node]
) -> tuple[Part, list[Node]]:
    """The part gives each result with its axes in the order that they have in memory."""
    inside = _needed(list(module.graph.nodes), results, through=lambda node: True)
    _refuse_strides(inside)
    # A size is read from a tensor that has it, so that the compiler knows the two to be equal.
    places = {
        size.node.expr: (node, axis)
        for node in module.graph.find_nodes(op="placeholder")
        if isinstance(_traced(node), Tensor)
        for axis, size in enumerate(_traced(node).shape)
        if isinstance(size, torch.SymInt)
    }
    given = [node for node in inside if node.op == "placeholder"]
    sizes = {
        n: places[x.node.expr]
        for n in given
        if isinstance(x := _traced(n), torch.SymInt) and x.node.expr in places
    }
    inputs = list(dict.fromkeys(sizes[node][0] if node in sizes else node for node in given))
    graph = Graph()
    copies = {node: graph.placeholder(node.name) for node in inputs}
    for node, (tensor, axis) in sizes.items():
        copies[node] = graph.call_function(_ATEN.sym_size.int, (copies[tensor], axis))
    for node in inside:
        if node not in copies:
            copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output(
        tuple(
            graph.call_function(_ATEN.permute.default, (copies[node], order))
            if (order := _memory_order(node))
            else copies[node]
            for node in results
        )
    )
    positions = [position for position, node in enumerate(inputs) if node in weights]
    return Part(GraphModule(module, graph), list(map(_traced, inputs)), positions), inputs


def _needed(nodes: Sequence[Node], roots: Iterable[Node], through: Callable[[Node], bool]) -> list[Node]:
    """In order, `roots` and what they read, looking behind only those nodes that `through` admits."""
    needed = set(roots)
    for node in reversed(nodes):
        if node in needed and through(node):
            needed.update(node.all_input_nodes)
    return [node for node in nodes if node in needed]


def _is_free(node: Node) -> bool:
    """Whether it computes no tensor's elements."""
    if node.target is operator.getitem:
        return _is_free(node.all_input_nodes[0])
    is_number = isinstance(_traced(node), int | float | torch.SymInt | torch.SymFloat | torch.SymBool)
    return node.op != "call_function" or is_number or getattr(node.target, "is_view", False)


def _memory_order(node: Node) -> list[int] | None:
    """The axes from the outermost in, unless the tensor is contiguous."""
    tensor = _traced(node)
    return None if tensor.is_contiguous() else list(tensor.dim_order())


def _refuse_strides(nodes: Iterable[Node]) -> None:
    """ONNX has no layouts, so the exporter takes every tensor to be contiguous."""
    for node in nodes:
        if node.target in _BY_STRIDES:
            tensor = _traced(node.all_input_nodes[0])
            if not tensor.is_contiguous() or tensor.storage_offset() != 0:
                raise UnsupportedError("as_strided needs a tensor that is no view of another; clone it first")


def _traced(node: Node) -> Any:
    return node.meta.get("val")
