"""What is known of a model before its sizes are: the schedule, and what running each step takes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from fusewright.cuda.kernels.sequential import SCANS
from fusewright.cuda.weights import WeightLayout
from fusewright.ir import Expr, Graph, Node, Symbol, Value
from fusewright.ir.types import BOOL
from fusewright.lowering import lower
from fusewright.lowering.estimate import estimator
from fusewright.lowering.hosts import HostFunction, StandIn
from fusewright.lowering.lifetimes import slots_of
from fusewright.lowering.memory import Buffer, View
from fusewright.lowering.region import Attending, Bound, Contraction, Region, Taps, Window
from fusewright.lowering.schedule import Host, Schedule, Whole, describe, rewritten, timed_steps
from fusewright.lowering.terms import Checked, Term
from fusewright.lowering.wiring import wired
from fusewright.ops.sequential import Accumulate, Scatter
from fusewright.runtime.interface import CacheReport, Step, TensorSpec
from fusewright.runtime.precision import PrecisionReport
from fusewright.runtime.program import Growth, Port

_KINDS = {Contraction: "contraction", Window: "window", Attending: "attention"}


@dataclass(frozen=True)
class CudaProgram:
    isa: str
    schedule: Schedule
    slots: Mapping[Buffer, int]
    inputs: Sequence[Port]
    #: The steps that take time, and how each is shown to users.
    described: Mapping[Region | Whole | Host, Step]
    #: The sizes that the kernels of each step depend on.
    symbols: Mapping[Region | Whole, tuple[Symbol, ...]]
    hosts: Mapping[Host, HostFunction]
    #: The nodes that may be given an index out of range, and the code that reports each.
    fault_codes: Mapping[str, int]
    precision: PrecisionReport = field(default_factory=PrecisionReport)
    rewrites: Mapping[str, int] = field(default_factory=dict)
    notes: Sequence[str] = ()
    growths: Mapping[str, Growth] = field(default_factory=dict)
    cache: CacheReport = field(
        default=CacheReport(reason="for a GPU, only kernels and their timings are cached")
    )

    @property
    def steps(self) -> list[Step]:
        return list(self.described.values())


def supports(node: Node) -> bool:
    """Whether a kernel can run this node."""
    if isinstance(node.op, Accumulate):
        return lower.supports(node) and node.op.combine in SCANS and node.output.dtype != BOOL
    return lower.supports(node)


def compile_graph(graph: Graph, isa: str, stand_in: StandIn) -> CudaProgram:
    """Kernels are generated later, for the sizes of a run."""
    schedule = lower.lower(graph, supports)
    schedule = replace(schedule, steps=rewritten(schedule.steps, WeightLayout()))
    timed = timed_steps(schedule)
    origins = dict.fromkeys(origin for step in timed for origin in _index_readers(step))
    slots = slots_of(schedule, estimator(graph))
    return CudaProgram(
        isa=isa,
        schedule=schedule,
        slots=slots,
        inputs=[_port(name, place, slots) for name, place in schedule.inputs.items()],
        described=dict(zip(timed, wired([describe(step, _kind(step), "") for step in timed], schedule))),
        symbols={step: tuple(set(_symbols(step, set()))) for step in timed if not isinstance(step, Host)},
        hosts={step: HostFunction(step.node, stand_in) for step in timed if isinstance(step, Host)},
        fault_codes={origin: code for code, origin in enumerate(origins, start=1)},
    )


def _port(name: str, place: View | Value, slots: Mapping[Buffer, int]) -> Port:
    spec = TensorSpec(
        name, place.type.dtype, tuple(str(d) if isinstance(d, Expr) else d for d in place.shape)
    )
    return Port(spec, slots[place.buffer]) if isinstance(place, View) else Port(spec, -1, in_memory=False)


def _kind(step: Region | Whole | Host) -> str:
    if isinstance(step, Region):
        return next((name for kind, name in _KINDS.items() if isinstance(step.core, kind)), "map-reduce")
    return "host" if isinstance(step, Host) else "indexing"


def _index_readers(step: Region | Whole | Host) -> list[str]:
    if isinstance(step, Region):
        return [term.origin for term in step.terms if isinstance(term, Checked)]
    return [step.origin] if isinstance(step, Whole) and isinstance(step.op, Scatter) else []


def _symbols(part: object, seen: set[int]) -> Iterator[Symbol]:
    """Of every dimension within a step."""
    if isinstance(part, Expr):
        yield from part.symbols
    elif isinstance(part, tuple | Region | Whole | Term | View | Taps | Bound) and id(part) not in seen:
        seen.add(id(part))
        for inner in part if isinstance(part, tuple) else vars(part).values():
            yield from _symbols(inner, seen)
