"""Names in ONNX graphs. A nested graph sees those of the graphs around it, unless it defines them itself."""

from collections.abc import Callable, Iterable, Iterator

import onnx

from fusewright.formats.damage import Corrupt


def nested_graphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """`nodes` and those nested in them."""
    for node in nodes:
        yield node
        for graph in nested_graphs(node):
            yield from all_nodes(graph.node)


def check_names(model: onnx.ModelProto) -> None:
    """Protobuf hands out a name that is not UTF-8 as bytes."""
    names: list[object] = [
        entry.domain for owner in (model, *model.functions) for entry in owner.opset_import
    ]
    graphs = [model.graph]
    for node in all_nodes(node for owner in (model.graph, *model.functions) for node in owner.node):
        names += (node.name, node.op_type, node.domain, *node.input, *node.output)
        names += (attribute.name for attribute in node.attribute)
        graphs += nested_graphs(node)
    for graph in graphs:
        declared = (*graph.input, *graph.output, *graph.value_info)
        names += (item.name for item in (*declared, *graph.initializer))
        names += (dim.dim_param for item in declared for dim in item.type.tensor_type.shape.dim)
    if damaged := [name for name in names if isinstance(name, bytes)]:
        raise Corrupt(f"the name {damaged[0]!r} is not text; export or download the model again")


def defined_names(graph: onnx.GraphProto) -> list[str]:
    names = [item.name for item in graph.input] + [item.name for item in graph.initializer]
    names += [tensor.values.name for tensor in graph.sparse_initializer]
    return [*dict.fromkeys(names), *(name for node in graph.node for name in node.output if name)]


def captured_names(node: onnx.NodeProto) -> tuple[str, ...]:
    """The outer names that the node's nested graphs read."""
    captured: dict[str, None] = {}
    for graph in nested_graphs(node):
        own = {"", *defined_names(graph)}
        used = [name for inner in graph.node for name in (*inner.input, *captured_names(inner))]
        used += [item.name for item in graph.output]
        captured.update((name, None) for name in used if name not in own)
    return tuple(captured)


def rename(graph: onnx.GraphProto, outer: Callable[[str], str], own: Callable[[str], str]) -> None:
    """Changes the names that `graph` captures by `outer`, and those defined within it by `own`."""
    defined = {name: own(name) for name in defined_names(graph)}

    def renamed(name: str) -> str:
        return defined[name] if name in defined else name and outer(name)

    named: list[onnx.ValueInfoProto | onnx.TensorProto] = [*graph.input, *graph.output, *graph.initializer]
    named += [tensor.values for tensor in graph.sparse_initializer]
    named += [info for info in graph.value_info if info.name in defined]
    for item in named:
        item.name = renamed(item.name)
    for node in graph.node:
        node.input[:], node.output[:] = list(map(renamed, node.input)), list(map(renamed, node.output))
        for inner in nested_graphs(node):
            rename(inner, renamed, own)
