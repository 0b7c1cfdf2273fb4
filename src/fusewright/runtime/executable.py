"""A program that is loaded and ready to run, from any number of threads."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from fusewright.runtime.abi import Context
from fusewright.runtime.call import SERVICES, Call, OverLimit, address_of, check_memory, slot_word
from fusewright.runtime.inputs import as_tensor, bind_sizes
from fusewright.runtime.interface import StepProfile
from fusewright.runtime.loader import MachineCode
from fusewright.runtime.pool import ThreadPool
from fusewright.runtime.program import Program

#: How many calls' memory is kept for reuse.
MAX_IDLE_CALLS = 8
#: An arena that has grown by more than this is kept only while the inputs stay about as large as they were.
LARGE_ARENA = 256 << 20


class Executable:
    def __init__(
        self,
        program: Program,
        threads: int,
        seeded: np.random.Generator | None = None,
        memory_limit: int | None = None,
    ) -> None:
        check_memory(sum(program.slot_bytes), memory_limit)
        self.program, self._threads, self._memory_limit = program, threads, memory_limit
        self._code, self._pool = MachineCode(program.objects), ThreadPool.shared(program.support)
        self._template = template = program.linked_template(self._code.address, address_of(program.weights))
        for field in (Context.LAUNCH, Context.RESERVE, Context.POLL):
            template[field] = self._pool.code.address(field.name.lower())
        template[list(SERVICES)] = list(SERVICES.values())
        template[[Context.POOL, Context.THREADS]] = self._pool.address, threads
        self._idle: list[Call] = []
        self._has_had_large_arena = False
        self._inputs = [
            (p.spec.name, p.spec.dtype, slot_word(p.slot) if p.in_memory else None) for p in program.inputs
        ]
        self._specs = {port.spec.name: port.spec for port in program.inputs}
        self._draws = any("RandomKey" in step.operators for step in program.steps)
        self._seeded = seeded
        self._is_plain = (
            program.shapes_follow_inputs
            and not program.host_steps
            and all(port.in_memory for port in (*program.inputs, *program.outputs))
        )

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """`inputs` has a value for each of the program's inputs."""
        try:
            return self._complete(self._prepare(inputs))
        except OverLimit:  # What earlier inputs have left in the arena must not count against these.
            pass
        return self._complete(self._prepare(inputs, is_fresh=True))

    def profile(self, inputs: Mapping[str, Any], repeat: int) -> list[StepProfile]:
        steps, start = self.program.steps, self.program.work_word
        ticks = np.zeros((max(repeat, 1) + 1, len(steps) + 1), np.int64)
        began = time.perf_counter(), self._pool.clock()
        for number, row in enumerate(ticks):
            call = self._prepare(inputs, is_fresh=number == 0)
            call.words[Context.TIMES] = address_of(row)
            self._complete(call)
        tick = (time.perf_counter() - began[0]) / (self._pool.clock() - began[1])
        work = call.context[start : start + 2 * len(steps)].reshape(-1, 2).tolist()
        return [
            StepProfile(step, t * tick, *w)
            for step, t, w in zip(steps, np.median(ticks[1:], axis=0).tolist(), work)
        ]

    def _prepare(self, inputs: Mapping[str, Any], is_fresh: bool = False) -> Call:
        """A call that points at these inputs."""
        arrays, shapes = [], []
        for name, dtype, word in self._inputs:
            array = inputs[name]
            is_ready = type(array) is np.ndarray and array.dtype == dtype and array.flags.c_contiguous
            if not (word and is_ready) and self._specs[name].is_tensor:
                array = as_tensor(array, self._specs[name])
            arrays.append(array)
            shapes.append(getattr(array, "shape", ()))
        try:
            call = self._new_call() if is_fresh else self._idle.pop()
        except IndexError:
            call = self._new_call()
        if shapes != call.input_shapes:
            call = self._reshaped(call, shapes)
        call.inputs, words = arrays, call.words
        for (_, _, word), array in zip(self._inputs, arrays):
            if word:
                words[word] = address_of(array)
        if self._draws:
            state = self._seeded.integers(1 << 63) if self._seeded else int.from_bytes(os.urandom(8)) >> 1
            words[Context.RANDOM_STATE] = int(state)
        return call

    def _new_call(self) -> Call:
        return Call(self.program, self._template, self._memory_limit)

    def _reshaped(self, call: Call, shapes: list[tuple[int, ...]]) -> Call:
        sizes = bind_sizes(list(self._specs.values()), shapes)
        elements = sum(map(math.prod, shapes))
        if _is_oversized(call, elements):
            call = self._new_call()
        call.context[self.program.sizes_word :][: len(sizes)] = sizes
        call.input_shapes, call.known_outputs = shapes, None
        call.most_elements = max(call.most_elements, elements)
        return call

    def _complete(self, call: Call) -> dict[str, Any]:
        """A call that fails is not used again, so nothing that it left half done can matter."""
        if self._pool.threads < self._threads:
            self._pool.grow(self._threads)
        outputs = call.begin()
        if status := self._pool.run(call.address):
            raise call.failure(status)
        call.inputs = ()
        if call.known_outputs is None or call.held:
            outputs = call.collect(outputs, will_repeat=self._is_plain)
            if call.grown_bytes > LARGE_ARENA:
                # Where values decide sizes, the next call's shapes will not tell whether it needs as much.
                if not self.program.shapes_follow_inputs:
                    return outputs
                self._has_had_large_arena = True
        if self._has_had_large_arena:
            self._drop_oversized(sum(map(math.prod, call.input_shapes or ())))
        if len(self._idle) < MAX_IDLE_CALLS:
            self._idle.append(call)
        return outputs

    def _drop_oversized(self, elements: int) -> None:
        """A call that lies under others may never be taken again, and so never be found too large."""
        for call in self._idle.copy():
            if _is_oversized(call, elements):
                with suppress(ValueError):  # Another thread has taken it.
                    self._idle.remove(call)


def _is_oversized(call: Call, elements: int) -> bool:
    return 4 * elements < call.most_elements and call.grown_bytes > LARGE_ARENA
