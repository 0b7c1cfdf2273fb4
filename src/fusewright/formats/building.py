"""Makes a `Network` from the nodes of a format other than ONNX.

A reader declares the inputs, walks its nodes with producers first, and says what each one means:

    builder = Builder("paddle")
    x = builder.input("x", F32, ["batch", 3, None, None])
    y, = builder.read("relu_0", "relu", [x], ["y"], lambda step: maximum(x, 0))
    z, = builder.read("up_0", "nearest", [y], ["z"], lambda step: step.onnx("Resize", y, scales=twice))
    network = builder.network({"z": z})

A meaning is an expression in the operators of `fusewright.ops`, with weights as `constant(array)`. A shape
is `sizes(x.shape)`; arithmetic on such tensors folds, and `Step.as_sizes` gives the dimensions back.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from typing import Any

import onnx

from fusewright.errors import ModelError, UnsupportedError
from fusewright.formats.damage import Corrupt, distrusting_the_node
from fusewright.formats.network import Network
from fusewright.formats.onnx.call import Results, Source
from fusewright.formats.onnx.emitter import NoSpelling, spelled
from fusewright.formats.onnx.graphs import ModelFile, with_failures
from fusewright.formats.onnx.header import new_header
from fusewright.formats.onnx.operators.control import NO_LIMIT, as_scalar
from fusewright.formats.onnx.translation import Translator, check_dtypes
from fusewright.formats.reading import Reading
from fusewright.formats.refusals import Refusals
from fusewright.formats.unfolding import count_a_reading
from fusewright.ir import Array, Dim, DType, Graph, TensorType, Value, constant, dims
from fusewright.ir.limits import check_shape
from fusewright.ir.node import as_sequence
from fusewright.ir.requirements import blaming
from fusewright.ir.types import BOOL, I64, UNKNOWN
from fusewright.ops import control
from fusewright.ops.folding import fold_expression
from fusewright.ops.nesting import Captures, Fragment
from fusewright.ops.sizes import sizes

#: The opset whose operators `Step.onnx` applies, and in which a model is written unless the user chooses.
OPSET = 21

#: Gives a node's results. It raises `UnsupportedError("with …")` for a form that is not implemented.
type Meaning = Callable[[Step], Results]
#: Reads a branch with the builder that it is given, from what stands for the captures there.
type Arm = Callable[[Builder, list[Value]], Sequence[Value]]
#: The same for the body of a loop, from the iteration (an int64 scalar), the state and the captures.
type Body = Callable[[Builder, Value, list[Value], list[Value]], Sequence[Value]]


class _Skipped(Exception):
    """A nested graph holds an unsupported node, which has been noted."""


class Builder:
    """Reads the nodes of one graph. `producer` names the format in the ONNX that is written."""

    def __init__(self, producer: str) -> None:
        self._producer = producer
        self._inputs: dict[str, Value] = {}
        self._defaults: dict[str, Array] = {}
        self._labels: dict[str, Dim] = {}
        self._refusals = Refusals()
        self._translator = Translator(())

    def input(
        self, name: str, dtype: DType, shape: Iterable[int | str | None], default: Array | None = None
    ) -> Value:
        """Declares the next input. With a `default`, the caller may leave it out.

        A size that is None or negative is dynamic. So is a label, and equal labels must have equal sizes.
        """
        if name in self._inputs:
            raise ModelError(f"it has two inputs named {name!r}")
        declared = tuple(self._size(size, f"{name}[{axis}]") for axis, size in enumerate(shape))
        with blaming(f"the declaration of {name!r}"):
            check_shape(declared)
        self._inputs[name] = Value(TensorType(dtype, declared), name)
        if default is not None:
            self._defaults[name] = default
        return self._inputs[name]

    def read(
        self,
        name: str,
        kind: str,
        operands: Iterable[Value | None],
        outputs: Sequence[str],
        meaning: Meaning | None,
    ) -> Sequence[Value]:
        """The results of the node `name`, of the operator `kind`: those that `meaning` gives, folded.

        `outputs` names them. The meaning may give fewer, where nothing reads the rest, or more.

        A node that has no meaning, or whose meaning raises `UnsupportedError`, is noted for `network` to
        report. It gives a value of the type `UNKNOWN` for each of `outputs`, as does every node that has
        such a value among its `operands`, so the reader just carries on. Whatever else a meaning raises,
        be it an `IndexError`, becomes a `ModelError` that names the node.
        """
        count_a_reading()
        if meaning is None:
            self.refuse(name, kind)
        elif all(value is None or value.type != UNKNOWN for value in operands):
            step = Step(self, name, kind)
            try:
                with blaming(step.label), distrusting_the_node():
                    return step.finish(as_sequence(meaning(step)), outputs)
            except UnsupportedError as obstacle:
                self.refuse(name, kind, str(obstacle))
            except _Skipped:
                pass
        return [Value(UNKNOWN, output) for output in outputs]

    def refuse(self, name: str, kind: str, obstacle: str = "") -> None:
        """Notes an unsupported node. Noting it twice does no harm.

        The nested graphs of a node are not read once its operands are unknown. To have their operators
        listed even so, refuse all that have no meaning beforehand.
        """
        self._refusals.note(name, kind, obstacle)

    def network(self, outputs: Mapping[str, Value]) -> Network:
        """The finished model. Raises one `UnsupportedError` that lists all that was noted."""
        self._refusals.raise_any()
        if not outputs:
            raise ModelError("it has no outputs")
        graph = self._fragment(list(outputs.values())).graph(list(self._inputs.values()), outputs)
        return Network(graph, new_header(self._producer, OPSET, graph, self._labels), self._defaults)

    def _size(self, size: int | str | None, place: str) -> Dim:
        if size is not None and not isinstance(size, str) and size >= 0:
            return int(size)
        label = size if isinstance(size, str) else place
        return self._labels.setdefault(label, dims.symbol(label))

    def _nested(self, arguments: Iterable[Value]) -> Builder:
        inner = copy(self)
        inner._translator = Translator(arguments)
        return inner

    def _fragment(self, outputs: Sequence[Value]) -> Fragment:
        return self._translator.finish(_typed(outputs))


class Step(Reading):
    """One node, as its meaning sees it.

    From `Reading` it has `require` (demands on sizes, checked at run time if they cannot be proved),
    `known` (a parameter's contents), `as_sizes` and `count` (a tensor's elements as dimensions, even
    where only data can tell them), `shaped` and `normalized` (a negative axis).
    """

    def __init__(self, builder: Builder, name: str, kind: str) -> None:
        super().__init__(name)
        self.label = f"node {name!r} ({kind})"
        self._builder, self._translator = builder, builder._translator
        self._made: set[Value] = set()

    def onnx(self, op_type: str, /, *inputs: Value | None, **parameters: Any) -> Value:
        """The first result of an ONNX operator of `OPSET`. An input or parameter that is None is left out.

        Parameters go by their ONNX names, whether attributes or inputs. An input among them is a `Value`,
        or dimensions that become an int64 tensor: `step.onnx("Slice", x, starts=[1], ends=[height - 1])`.

        This is also the way to a result whose size depends on data (`NonZero`, `NonMaxSuppression`,
        `Range`…). That size is then in the result's shape, and usable like any other.
        """
        return self.onnx_many(1, op_type, *inputs, **parameters)[0]

    def onnx_many(self, count: int, op_type: str, /, *inputs: Value | None, **parameters: Any) -> list[Value]:
        """Like `onnx`, for the first `count` results."""
        try:
            node, slots = spelled(op_type, OPSET, inputs, parameters)
        except NoSpelling:
            types = ", ".join(str(value.dtype) for value in inputs if value)
            raise UnsupportedError(f"ONNX's {op_type} does not take these parameters on {types}") from None
        node.name = self.name
        node.input.extend(f"input{position}" if value else "" for position, value in enumerate(slots))
        node.output.extend(f"{self.name}:{position}" for position in range(count))
        source = Source(node, {"": OPSET}, _NO_FILE)
        return self._named(self._translator.translate(source, self._settle(filter(None, slots))))

    def branch(
        self, condition: Value, captures: Sequence[Value], then: Arm, otherwise: Arm
    ) -> Sequence[Value]:
        """The results of one of two nested graphs, as a boolean `condition` of one element decides.

        No `Value` belongs to two graphs. So each outer one that an arm uses, even a constant, must be among
        `captures`, and the arm makes its own constants anew on each call. Dimensions are visible everywhere.
        The arms may differ in the sizes of their results, but not in ranks or element types.
        """
        self.require.that(condition.dtype == BOOL, "a boolean condition")
        self.require.equal(condition.type.size, 1)
        condition, *captures = self._settle([condition, *captures])
        if condition.scalar is not None:
            return _typed((then if condition.scalar else otherwise)(self._builder, captures))
        captured = Captures(captures)

        def graph_of(arm: Arm) -> Graph | ModelError:
            inputs, inner = captured.enter()
            builder = self._builder._nested(inner)
            try:
                with blaming(self.label):
                    return builder._fragment(arm(builder, inner)).graph(inputs)
            except Corrupt:
                raise
            except ModelError as error:
                return error

        graphs = with_failures([graph_of(then), graph_of(otherwise)])
        return control.branch(condition, graphs[0], graphs[1], captured.operands, self.name)

    def loop(
        self,
        condition: Value,
        state: Sequence[Value],
        captures: Sequence[Value],
        body: Body,
        limit: Value | None = None,
    ) -> Sequence[Value]:
        """Repeats `body` while the condition holds, at most `limit` (int64) times.

        The body gives the next condition, the new state, and any number of rows. The results are the last
        state, and each row's values stacked. Sizes of the state may change, and `body` is then called
        again. `captures` are as for `branch`.
        """

        def fragment(iteration: Value, before: list[Value], inner: list[Value]) -> Fragment:
            builder = self._builder._nested(inner)
            proceed, *results = _typed(body(builder, iteration, before, inner))
            return builder._fragment([as_scalar(proceed), *results])

        limit, condition = self._settle(map(as_scalar, (limit or constant(NO_LIMIT, I64), condition)))
        return control.repeat(
            limit, condition, self._settle(state), self._settle(captures), fragment, self.name
        )

    def scan(
        self, count: Dim, state: Sequence[Value], captures: Sequence[Value], body: Body
    ) -> Sequence[Value]:
        """Like `loop`, `count` times, with a body that gives no condition."""
        return self.loop(
            constant(True),
            state,
            captures,
            lambda *arguments: [constant(True), *body(*arguments)],
            limit=sizes(count),
        )

    def finish(self, results: Sequence[Value], names: Sequence[str]) -> list[Value]:
        """Ends the step. Only its builder calls this."""
        results = self._settle(results)
        for value, name in zip(results, names):
            if value in self._made:
                value.name = name or value.name
        return results

    def _settle(self, values: Iterable[Value]) -> list[Value]:
        """Folds `values`, and records their new nodes and all that is required so far as this step's."""
        folded = [fold_expression(value) for value in values]
        roots = [*(node.outputs[0] for node in self.definers), *folded]
        check_dtypes(self._translator.new_nodes(roots))
        self._translator.keep(self, roots, self.require.unproved)
        return self._named(folded)

    def _named(self, values: Sequence[Value]) -> list[Value]:
        """A name also tells later folding that there is nothing left to do behind a value."""
        for value in values:
            if not value.name:
                value.name = self.name or "value"
                self._made.add(value)
        return list(values)


_NO_FILE = ModelFile(onnx.ModelProto(), None, specialise=False)


def _typed(values: Sequence[Value]) -> Sequence[Value]:
    if any(value.type == UNKNOWN for value in values):
        raise _Skipped
    return values
