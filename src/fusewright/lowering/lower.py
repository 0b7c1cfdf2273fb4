"""Walks a graph of primitives in order, and emits its schedule."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from fusewright.ir import Dim, Graph, Node, Relation, Requirement, Symbol, TensorType, Value, dims
from fusewright.lowering import control
from fusewright.lowering.building import build_region
from fusewright.lowering.fusion import FUSIBLE, Fusion, Group
from fusewright.lowering.memory import Buffer, View
from fusewright.lowering.placement import choose_homes, parts_of
from fusewright.lowering.region import Region
from fusewright.lowering.schedule import Assign, Check, Host, Read, Reserve, Schedule, Step, Stop, Whole
from fusewright.ops.composite import Kept
from fusewright.ops.control import Fail, If, Loop
from fusewright.ops.indexing import Gather, GatherElements
from fusewright.ops.movement import Concat, Expand, Reshape, Slice, Transpose
from fusewright.ops.primitives import PRIMITIVE_DTYPES, is_primitive
from fusewright.ops.sequential import Scatter
from fusewright.ops.sizes import NameSizes, ReadSizes
from fusewright.ops.state import Append
from fusewright.ops.transformer import Attention

Supports = Callable[[Node], bool]


def supports(node: Node) -> bool:
    """Whether generated code can run this node."""
    return (is_primitive(node.op) or isinstance(node.op, Attention | Append | Kept)) and all(
        value.dtype in PRIMITIVE_DTYPES for value in (*node.inputs, *node.outputs)
    )


def lower(graph: Graph, supports: Supports) -> Schedule:
    """A node that the back end does not support becomes a host step."""
    inputs = {value: _storage(value) for value in graph.inputs}
    outputs = list(map(_storage, graph.outputs))
    known = {symbol for value in graph.inputs for dim in value.shape for symbol in dims.symbols_of(dim)}
    block = Block(supports, known, {place.buffer for place in inputs.values() if isinstance(place, View)})
    results = block.run(graph, inputs, outputs)
    stored = [block.store(value, place) for value, place in zip(results, outputs)]
    names = (value.name for value in graph.inputs)
    return Schedule(dict(zip(names, inputs.values())), dict(zip(graph.output_names, stored)), block.steps)


def is_storable(type: TensorType) -> bool:
    """Strings, elements wider than any register word, and values of unknown type exist only in Python."""
    return not type.dtype.hasobject and 0 < type.dtype.itemsize <= 8


def _storage(value: Value) -> View | Value:
    return View.allocate(value.type) if is_storable(value.type) else value


class Block:
    """The steps of one graph, and what is known to hold after the last of them."""

    def __init__(self, supports: Supports, known: set[Symbol], reserved: set[Buffer]) -> None:
        self.steps: list[Step] = []
        self.known, self.reserved = known, reserved
        self._supports = supports
        self._places: dict[Value, View | Value] = {}
        self._copies: dict[Value, View] = {}
        self._homes: dict[Value, View] = {}
        self._unchecked: dict[Requirement, str] = {}
        self._fusion = Fusion(())

    def nested(self) -> Block:
        return Block(self._supports, set(self.known), set(self.reserved))

    def run(
        self, graph: Graph, inputs: Mapping[Value, View | Value], wanted: Sequence[View | Value | None]
    ) -> Sequence[Value]:
        """Computes the graph's outputs, in the `wanted` places where that is possible."""
        nodes = graph.nodes()
        native = [node for node in nodes if self._supports(node)]
        self._places.update(inputs)
        self._fusion = Fusion([node for node in native if isinstance(node.op, FUSIBLE)])
        pairs = zip(reversed(graph.outputs), reversed(wanted))
        self._homes = choose_homes(
            native, {v: p for v, p in pairs if isinstance(p, View) and p.shape == v.shape}
        )
        self._unchecked = dict(graph.requirements)
        self._check_requirements()
        for node in nodes:
            if self._supports(node):
                self._lower(node)
            else:
                self._host(node)
            self.define(node.op.defines)
        return graph.outputs

    def define(self, symbols: Iterable[Symbol]) -> None:
        if new := set(symbols) - self.known:
            self.known |= new
            self._check_requirements()

    def place(self, value: Value) -> View | Value:
        return self.view(value) if is_storable(value.type) else self._places.get(value, value)

    def view(self, value: Value) -> View:
        if value not in self._places:
            if value.producer:
                self._compute(Group([value.producer]))
            else:
                self._places[value] = View.of_constant(value.data)
        view = self._places[value]
        assert isinstance(view, View)
        return view

    def bind(self, values: Iterable[Value], views: Iterable[View | Value]) -> None:
        self._places.update(zip(values, views))

    def contiguous(self, value: Value) -> View:
        if (view := self.view(value)).is_contiguous:
            return view
        if value not in self._copies:
            self._copies[value] = self.copy(view, self.home(value, contiguous=True), value.name)
        return self._copies[value]

    def home(self, value: Value, *, contiguous: bool = False) -> View:
        """Where to write the value."""
        home = self._homes.get(value)
        usable = (
            home
            and home.symbols <= self.known
            and (home.is_contiguous if contiguous else home.has_contiguous_rows)
        )
        return home if home and usable else View.allocate(value.type)

    def store(self, value: Value, destination: View | Value) -> View | Value:
        if isinstance(destination, View):
            return self.copy(self.view(value), destination, value.name)
        return self.place(value)

    def copy(self, source: View, destination: View, name: str) -> View:
        """The two shapes are equal, however they are spelled."""
        source = replace(source, shape=destination.shape)
        if source != destination:
            self.write(Region.copy(source, destination, name), destination)
        return destination

    def write(self, step: Step, destination: View) -> None:
        if destination.buffer not in self.reserved:
            self.reserved.add(destination.buffer)
            self.steps.append(Reserve(destination.buffer, destination.buffer.size))
        self.steps.append(step)

    def read(self, value: Value, symbols: tuple[Symbol, ...]) -> None:
        self.steps.append(Read(symbols, self.contiguous(value)))

    def _lower(self, node: Node) -> None:
        match node.op:
            case Transpose(order=order):
                self._places[node.output] = self.view(node.inputs[0]).transposed(order)
            case Slice(spans=spans):
                self._places[node.output] = self.view(node.inputs[0]).sliced(spans)
            case Expand(shape=shape):
                self._places[node.output] = self.view(node.inputs[0]).expanded(shape)
            case Reshape(shape=shape):
                reshaped = self.view(node.inputs[0]).reshaped(shape) or self.contiguous(
                    node.inputs[0]
                ).reshaped(shape)
                assert reshaped
                self._places[node.output] = reshaped
            case Concat(axis=axis):
                whole = self._places[node.output] = self.home(node.output)
                for part, destination in zip(node.inputs, parts_of(whole, axis, node.inputs)):
                    self.copy(self.view(part), destination, node.name)
            case Append(axis=axis, start=start):
                store, *parts = node.inputs
                whole = self._places[node.output] = self.view(store).narrowed(
                    axis, 0, node.output.shape[axis]
                )
                for part, destination in zip(parts, parts_of(whole, axis, parts, start)):
                    self.copy(self.view(part), destination, node.name)
            case ReadSizes(symbols=symbols):
                self.read(node.inputs[0], symbols)
                self._places[node.output] = self.view(node.inputs[0])
            case NameSizes(symbols=symbols, shape=shape):
                source = node.inputs[-1]
                self.steps.append(Assign(control.sizes_named(symbols, [shape], [source.shape])))
                self._places[node.output] = replace(self.view(source), shape=shape)
            case If() as op:
                control.lower_if(self, node, op)
            case Loop() as op:
                control.lower_loop(self, node, op)
            case Fail(message=message):
                self.steps.append(Stop(message))
                self.bind(node.outputs, (View.allocate(value.type) for value in node.outputs))
            case op if not isinstance(op, FUSIBLE):
                self._whole(node)
            case _:
                self._check_indices(node)
                if self._fusion.is_root(node):
                    self._compute(self._fusion.groups[node])

    def _compute(self, group: Group) -> None:
        value = group.nodes[0].output
        destination = self.home(value)
        self.write(build_region(group, destination, self, self._fusion.is_repeated), destination)
        self._places[value] = destination

    def _whole(self, node: Node) -> None:
        operands, destination = list(map(self.view, node.inputs)), self.home(node.output)
        if isinstance(node.op, Scatter):
            self._check_indices(node)
            self.copy(operands.pop(0), destination, node.name)
        self.write(Whole(node.op, tuple(operands), destination, node.name), destination)
        self._places[node.output] = destination

    def _check_requirements(self) -> None:
        """Each is checked as soon as its sizes are known."""
        for requirement, origin in list(self._unchecked.items()):
            if dims.symbols_of(requirement.left) | dims.symbols_of(requirement.right) <= self.known:
                self.steps.append(Check(requirement, origin))
                del self._unchecked[requirement]

    def _check_indices(self, node: Node) -> None:
        """A kernel replaces a bad index by 0, so there must be an element there."""
        if isinstance(node.op, Gather | GatherElements | Scatter):
            used: Dim = dims.minimum(node.inputs[1].type.size, 1)
            requirement = Requirement(Relation.AT_LEAST, node.inputs[0].shape[node.op.axis], used)
            if not requirement.holds():
                self.steps.append(Check(requirement, node.label))

    def _host(self, node: Node) -> None:
        operands = (
            self.contiguous(v) if is_storable(v.type) and v.array is None else self._places.get(v, v)
            for v in node.inputs
        )
        results = tuple(map(_storage, node.outputs))
        self.steps.append(Host(node, tuple(operands), results))
        self.reserved.update(result.buffer for result in results if isinstance(result, View))
        self.bind(node.outputs, results)
