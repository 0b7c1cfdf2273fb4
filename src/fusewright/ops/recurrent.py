"""Recurrent layers, one direction at a time. Gates are in ONNX's order: i, o, f, c and z, r, h."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fusewright.ir import Dim, Value, constant
from fusewright.ir.types import I64
from fusewright.ops.activations import clip
from fusewright.ops.arrays import added, chunks, flip, take
from fusewright.ops.control import scan
from fusewright.ops.elementwise import cast, where
from fusewright.ops.indexing import Gather
from fusewright.ops.matmul import matmul
from fusewright.ops.movement import narrow, squeeze, transpose, unsqueeze
from fusewright.ops.nesting import Fragment
from fusewright.ops.sizes import Iota, sizes


@dataclass(frozen=True)
class Cell:
    """One step of a layer. Its first weights are the recurrent ones, as `[gates · hidden, hidden]`."""

    activations: Sequence[Callable[[Value], Value]]
    #: Bounds the inputs of the gates.
    limit: float | None

    def step(self, projected: Value, state: Sequence[Value], weights: Sequence[Value]) -> list[Value]:
        """The new state, which starts with the output. `projected` is the input's share of each gate."""
        raise NotImplementedError

    def gate(self, activation: int, x: Value) -> Value:
        return self.activations[activation](x if self.limit is None else clip(x, -self.limit, self.limit))


@dataclass(frozen=True)
class PlainCell(Cell):
    def step(self, projected: Value, state: Sequence[Value], weights: Sequence[Value]) -> list[Value]:
        return [self.gate(0, project(state[0], weights[0]) + projected)]


@dataclass(frozen=True)
class LstmCell(Cell):
    """Its optional second weights are the peepholes."""

    couples_gates: bool

    def step(self, projected: Value, state: Sequence[Value], weights: Sequence[Value]) -> list[Value]:
        hidden, memory = state
        to_input, to_output, to_forget, to_candidate = chunks(project(hidden, weights[0]) + projected, -1, 4)
        peepholes = chunks(weights[1], 0, 3) if len(weights) > 1 else None

        def gate(number: int, x: Value, seen: Value) -> Value:
            return self.gate(0, x + peepholes[number] * seen if peepholes else x)

        admit = gate(0, to_input, memory)
        keep = 1 - admit if self.couples_gates else gate(2, to_forget, memory)
        memory = self.remembered(keep * memory + admit * self.gate(1, to_candidate))
        return [gate(1, to_output, memory) * self.activations[2](memory), memory]

    def remembered(self, memory: Value) -> Value:
        """What is kept of the new memory."""
        return memory


@dataclass(frozen=True)
class GruCell(Cell):
    """Its optional second weights are a bias that the reset gate scales, if that comes after the product."""

    resets_after_product: bool

    def step(self, projected: Value, state: Sequence[Value], weights: Sequence[Value]) -> list[Value]:
        (hidden,), (recurrent, *bias) = state, weights
        size = hidden.shape[-1]
        to_update, to_reset, to_candidate = chunks(projected, -1, 3)
        if self.resets_after_product:
            from_update, from_reset, from_candidate = chunks(project(hidden, recurrent), -1, 3)
            recalled = self.gate(0, from_reset + to_reset) * added(from_candidate, *bias)
        else:
            from_update, from_reset = chunks(project(hidden, narrow(recurrent, 0, 0, 2 * size)), -1, 2)
            recalled = project(
                self.gate(0, from_reset + to_reset) * hidden, narrow(recurrent, 0, 2 * size, size)
            )
        update = self.gate(0, from_update + to_update)
        return [(1 - update) * self.gate(1, recalled + to_candidate) + update * hidden]


@dataclass(frozen=True)
class Recurrence:
    cell: Cell
    backward: bool
    name: str

    def run(
        self, projected: Value, state: Sequence[Value], weights: Sequence[Value], lengths: Value | None
    ) -> tuple[Value, Sequence[Value]]:
        """The output of every step and the last state. `projected` is `[steps, batch, gates · hidden]`."""
        count = projected.shape[0]
        limits = [unsqueeze(at_most(cast(lengths, I64), count), 1)] if lengths else []
        if count == 1:
            *state, output = self._step(constant(0, I64), squeeze(projected, 0), state, weights, limits)
            outputs = unsqueeze(output, 0)
        else:

            def step(iteration: Value, before: list[Value], captures: list[Value]) -> Fragment:
                time = (count - 1) - iteration if self.backward else iteration
                rows, *others = captures
                return Fragment(
                    self._step(time, take(rows, time), before, others[: len(weights)], others[len(weights) :])
                )

            *state, outputs = scan(count, state, [projected, *weights, *limits], step, self.name)
            outputs = flip(outputs, 0) if self.backward else outputs
        # As in ONNX Runtime, an empty sequence ends in zeros, not in its initial state.
        return outputs, [where(limits[0] > 0, part, 0) for part in state] if limits else state

    def _step(
        self,
        time: Value,
        row: Value,
        state: Sequence[Value],
        weights: Sequence[Value],
        limits: Sequence[Value],
    ) -> list[Value]:
        """The new state, then the output. A sequence that has ended keeps its state and gives zeros."""
        after = self.cell.step(row, state, weights)
        if not limits:
            return [*after, after[0]]
        is_running = time < limits[0]
        return [
            *(where(is_running, new, old) for new, old in zip(after, state)),
            where(is_running, after[0], 0),
        ]


def at_most(lengths: Value, count: Dim) -> Value:
    """`lengths` again. Each is looked up among the legal ones, so that any other fails the run."""
    return Gather(0)(Iota(count + 1, 0, 1)(), where(lengths < 0, sizes(count + 1), lengths))


def project(x: Value, weights: Value) -> Value:
    """`x` times weights that have a row for each output."""
    return matmul(x, transpose(weights, (1, 0)))
