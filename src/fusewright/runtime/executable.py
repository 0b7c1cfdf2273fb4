"""A program that is loaded and ready to run, from any number of threads."""

import math
import secrets
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from fusewright.runtime.abi import Context, Slot
from fusewright.runtime.call import SERVICES, Array, Call, address_of, slot_word
from fusewright.runtime.inputs import as_tensor, bind_sizes
from fusewright.runtime.interface import StepProfile
from fusewright.runtime.loader import MachineCode
from fusewright.runtime.pool import ThreadPool
from fusewright.runtime.program import Program

#: How many calls' memory is kept for reuse.
MAX_IDLE_CALLS = 8
#: An arena above this is kept only while the inputs stay about as large as those that needed it.
LARGE_ARENA = 256 << 20


class Executable:
    def __init__(self, program: Program, threads: int, seed: int | None = None) -> None:
        self.program, self._threads = program, threads
        self._code, self._pool = MachineCode(program.objects), ThreadPool.shared(program.support)
        self._template = template = program.linked_template(self._code.address, address_of(program.weights))
        for field in (Context.LAUNCH, Context.RESERVE, Context.POLL):
            template[field] = self._pool.code.address(field.name.lower())
        template[list(SERVICES)] = list(SERVICES.values())
        template[[Context.POOL, Context.THREADS]] = self._pool.address, threads
        self._idle: list[Call] = []
        self._inputs = [
            (port.spec.name, port.spec.dtype, slot_word(port.slot), port) for port in program.inputs
        ]
        self._outputs = [
            (port.spec.name, port.spec.dtype, slot_word(port.slot), port) for port in program.outputs
        ]
        self._draws = any("RandomKey" in step.operators for step in program.steps)
        self._seeded = None if seed is None else np.random.default_rng(seed)
        self._is_plain = (
            program.shapes_follow_inputs
            and not program.host_steps
            and all(port.in_memory for port in (*program.inputs, *program.outputs))
        )

    def run(self, inputs: Mapping[str, Any], observer: Any = None) -> dict[str, Any]:
        """`inputs` has a value for each of the program's inputs."""
        try:
            call = self._idle.pop()
        except IndexError:
            call = Call(self.program, self._template)
        words = call.words
        arrays, shapes = [], []  # The arrays must outlive the call.
        for name, dtype, word, port in self._inputs:
            array = inputs[name]
            if not port.in_memory:
                array = call.objects[port.slot] = (
                    as_tensor(array, port.spec) if port.spec.is_tensor else array
                )
            else:
                if type(array) is not np.ndarray or array.dtype != dtype or not array.flags.c_contiguous:
                    array = as_tensor(array, port.spec)
                words[word] = address_of(array)
            arrays.append(array)
            shapes.append(getattr(array, "shape", ()))
        if shapes != call.input_shapes:
            call = self._reshaped(call, shapes, arrays)
            words = call.words
        if self._pool.threads < self._threads:
            self._pool.grow(self._threads)
        if self._draws:
            words[Context.RANDOM_STATE] = (
                int(self._seeded.integers(1 << 63)) if self._seeded else secrets.randbits(63)
            )
        if observer:
            observer(call)
        outputs = (
            self._repeat(call, arrays) if call.output_shapes is not None else self._discover(call, arrays)
        )
        if len(self._idle) < MAX_IDLE_CALLS:
            self._idle.append(call)
        return outputs

    def profile(self, inputs: Mapping[str, Any], repeat: int) -> list[StepProfile]:
        steps, start = self.program.steps, self.program.work_word
        ticks = np.zeros((max(repeat, 1) + 1, len(steps) + 1), np.int64)
        began = time.perf_counter(), self._pool.clock()
        for row in ticks:
            calls: list[Call] = []

            def observe(call: Call, row: Array = row, calls: list[Call] = calls) -> None:
                call.words[Context.TIMES] = address_of(row)
                calls.append(call)

            self.run(inputs, observe)
        tick = (time.perf_counter() - began[0]) / (self._pool.clock() - began[1])
        work = calls[0].context[start : start + 2 * len(steps)].reshape(-1, 2).tolist()
        return [
            StepProfile(step, t * tick, *w)
            for step, t, w in zip(steps, np.median(ticks[1:], axis=0).tolist(), work)
        ]

    def _reshaped(self, call: Call, shapes: list[tuple[int, ...]], arrays: list[Any]) -> Call:
        sizes = bind_sizes([port.spec for port in self.program.inputs], shapes)
        if call.arena_bytes > LARGE_ARENA and 4 * _elements(shapes) < call.most_elements:
            smaller = Call(self.program, self._template)
            smaller.objects = call.objects
            for *_, word, port in self._inputs:
                smaller.words[word] = call.words[word] if port.in_memory else smaller.words[word]
            call = smaller
        call.context[self.program.sizes_word :][: len(sizes)] = sizes
        call.input_shapes, call.output_shapes = shapes, None
        call.most_elements = max(call.most_elements, _elements(shapes))
        return call

    def _repeat(self, call: Call, arrays: list[Any]) -> dict[str, Any]:
        """The shapes are those of the last call, so nothing needs a callback."""
        assert call.output_shapes is not None
        outputs, words = {}, call.words
        for (name, dtype, word, _), shape in zip(self._outputs, call.output_shapes):
            array = outputs[name] = np.empty(shape, dtype)
            words[word], words[word + Slot.CAPACITY] = address_of(array), array.nbytes
        self._enter(call, arrays)
        if call.held:
            call.pack_arena()
        return outputs

    def _discover(self, call: Call, arrays: list[Any]) -> dict[str, Any]:
        for *_, word, port in self._outputs:
            if port.in_memory:
                call.words[word + Slot.CAPACITY] = 0
        call.objects.update(self.program.constants)
        self._enter(call, arrays)
        shapes = call.read_output_shapes()
        outputs = {
            port.spec.name: call.take_output(port, shape) for port, shape in zip(self.program.outputs, shapes)
        }
        call.objects.clear()
        call.output_shapes = shapes if self._is_plain else None
        if call.held:
            call.pack_arena()
        return outputs

    def _enter(self, call: Call, arrays: list[Any]) -> None:
        """A call that fails is not used again, so nothing that it left half done can matter."""
        if status := self._pool.run(call.address):
            raise call.failure(status, {name: array for (name, *_), array in zip(self._inputs, arrays)})


def _elements(shapes: list[tuple[int, ...]]) -> int:
    return sum(map(math.prod, shapes))
