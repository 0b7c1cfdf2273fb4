"""Each step beside its floor, and sums over steps."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby

from fusewright.bench.floors import Rates
from fusewright.runtime.interface import Step, StepProfile


@dataclass(frozen=True)
class Row:
    number: int
    step: Step
    seconds: float
    floor: float
    #: What sets the floor: "arithmetic" or "memory". Empty if there is none.
    bound: str

    @property
    def excess(self) -> float:
        return self.seconds - self.floor

    @property
    def kind(self) -> str:
        return self.step.kind

    @property
    def is_fused(self) -> bool:
        return len(self.step.operators) > 1

    @property
    def precision(self) -> str:
        return self.step.precision

    @property
    def operators(self) -> str:
        runs = ((name, len(list(run))) for name, run in groupby(self.step.operators))
        return " + ".join(name if count == 1 else f"{count} {name}" for name, count in runs)

    @property
    def unfused(self) -> str:
        if self.step.kind == "host":
            return "it runs in Python, for want of a kernel"
        if self.step.operators == ("Copy",):
            return "it moves data that no view can reach in place"
        return self.step.unfused or "it needs a kernel to itself"


@dataclass(frozen=True)
class Total:
    label: str
    rows: Sequence[Row]

    @property
    def seconds(self) -> float:
        return sum(row.seconds for row in self.rows)

    @property
    def floor(self) -> float:
        return sum(row.floor for row in self.rows)


def rows_of(profile: Sequence[StepProfile], rates: Rates) -> list[Row]:
    """A step in a branch that was not taken has neither a time nor a floor."""
    rows = []
    for number, entry in enumerate(profile):
        floors = (rates.arithmetic_seconds(entry), "arithmetic"), (rates.traffic_seconds(entry), "memory")
        floor, bound = max(floors) if entry.seconds and entry.bytes else (0.0, "")
        rows.append(Row(number, entry.step, entry.seconds, floor, bound))
    return rows


def grouped(rows: Iterable[Row], attribute: str) -> list[Total]:
    """The rows that agree in an attribute, the slowest group first."""
    groups = defaultdict(list)
    for row in rows:
        groups[getattr(row, attribute)].append(row)
    return sorted((Total(*group) for group in groups.items()), key=lambda total: -total.seconds)
