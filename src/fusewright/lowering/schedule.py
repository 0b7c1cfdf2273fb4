"""A schedule: the steps of one run, in order. Besides regions, they manage sizes, memory and control."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from fusewright.ir import Dim, Node, Op, Requirement, Symbol, Value
from fusewright.lowering.memory import Buffer, View
from fusewright.lowering.region import Contraction, Region
from fusewright.runtime import interface


@dataclass(frozen=True)
class Reserve:
    """From here on the buffer holds `size` elements. With `keep`, growing it keeps what it held."""

    buffer: Buffer
    size: Dim
    keep: bool = False


@dataclass(frozen=True)
class Check:
    requirement: Requirement
    origin: str


@dataclass(frozen=True, eq=False)
class Assign:
    """Gives symbols their values, all at once."""

    sizes: Mapping[Symbol, Dim]


@dataclass(frozen=True)
class Read:
    """Gives symbols the values of the integers in a contiguous view."""

    symbols: tuple[Symbol, ...]
    source: View


@dataclass(frozen=True)
class Stop:
    message: str


@dataclass(frozen=True, eq=False)
class Whole:
    """A primitive that needs a kernel to itself. A `Scatter` finds its data already in `output`."""

    op: Op
    operands: tuple[View, ...]
    output: View
    name: str

    @property
    def origin(self) -> str:
        """The node to blame for an index out of range."""
        return f"node {self.name!r} ({self.op.name})"


@dataclass(frozen=True, eq=False)
class Host:
    """A node that runs in Python. A value that no buffer can hold stands for itself and stays there."""

    node: Node
    operands: tuple[View | Value, ...]
    #: Contiguous. Their buffers are reserved, and the symbols that the node defines assigned, by the step.
    results: tuple[View | Value, ...]


@dataclass(frozen=True, eq=False)
class Branch:
    condition: Dim
    then: Sequence[Step]
    otherwise: Sequence[Step]


@dataclass(frozen=True, eq=False)
class While:
    """Repeats while `condition`, whose symbols the body assigns anew, is above zero."""

    condition: Dim
    body: Sequence[Step]


type Step = Region | Whole | Host | Reserve | Check | Assign | Read | Stop | Branch | While


@dataclass(frozen=True)
class Schedule:
    """Inputs and outputs are contiguous, and each output has a buffer to itself."""

    inputs: Mapping[str, View | Value]
    outputs: Mapping[str, View | Value]
    steps: Sequence[Step]


def timed_steps(schedule: Schedule) -> list[Region | Whole | Host]:
    """The kernels and the host steps, which are all that users are shown."""
    return [step for step in flattened(schedule.steps) if isinstance(step, Region | Whole | Host)]


def blocks_of(step: Step) -> Sequence[Sequence[Step]]:
    if isinstance(step, Branch):
        return step.then, step.otherwise
    return (step.body,) if isinstance(step, While) else ()


def flattened(steps: Sequence[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        for block in blocks_of(step):
            yield from flattened(block)


def rewritten(steps: Sequence[Step], rewrite: Callable[[Step], Sequence[Step]]) -> list[Step]:
    """Replaces each step, in nested blocks too."""
    result: list[Step] = []
    for step in steps:
        if isinstance(step, Branch):
            result.append(
                Branch(step.condition, rewritten(step.then, rewrite), rewritten(step.otherwise, rewrite))
            )
        elif isinstance(step, While):
            result.append(While(step.condition, rewritten(step.body, rewrite)))
        else:
            result += rewrite(step)
    return result


def buffers_of(step: Step) -> list[Buffer]:
    """What a step itself reads or writes."""
    views: Sequence[View | Value] = ()
    match step:
        case Reserve():
            return [step.buffer]
        case Region():
            views = (*step.inputs, step.output)
        case Whole():
            views = (*step.operands, step.output)
        case Host():
            views = step.operands + step.results
        case Read():
            views = (step.source,)
    return [view.buffer for view in views if isinstance(view, View)]


def describe(step: Region | Whole | Host, kind: str, kernel: str) -> interface.Step:
    if isinstance(step, Host):
        return interface.Step(step.node.name, kind, (step.node.op.name,), "", kernel)
    if isinstance(step, Whole):
        return interface.Step(step.name, kind, (step.op.name,), str(step.output.type), kernel)
    taps = f" over {'×'.join(str(taps.count) for taps in step.core.taps)}" if step.core else ""
    product = (step.core.layer, step.core.precision) if isinstance(step.core, Contraction) else ()
    return interface.Step(step.name, kind, step.operators, f"{step.output.type}{taps}", kernel, *product)
