"""The state of one call into a program: its context, its memory, and the callbacks that serve it.

A `Call` is used by one thread at a time, and again for later calls, so that a call whose shapes repeat
the last one's allocates nothing but its outputs.
"""

import ctypes
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate, islice
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import numpy.typing as npt

from fusewright.errors import InputError
from fusewright.runtime.abi import Context, Slot, Status
from fusewright.runtime.pages import allocate_pages
from fusewright.runtime.pool import function_address, python_function
from fusewright.runtime.program import Port, Program

Array = npt.NDArray[Any]

#: Slots lie this many bytes out of step with each other, so that their lines fall into different cache sets.
_STAGGER = 320
_ALIGNMENT = 64
_CAPACITY = int(Slot.CAPACITY)  # Looking an enum's member up is slow enough to show in a small call.
#: Where NumPy's C interface keeps an array's address: the first field after the object header.
_DATA_FIELD = object.__basicsize__
_word_at = ctypes.c_int64.from_address
_CALLS: WeakValueDictionary[int, "Call"] = WeakValueDictionary()


def address_of(array: Array) -> int:
    """Several times faster than `array.ctypes.data`."""
    return _word_at(id(array) + _DATA_FIELD).value


def slot_word(slot: int) -> int:
    return Context.SLOTS + slot * Slot.WORDS


class UnmetSize(InputError):
    """A check of generated code has failed."""

    sizes: tuple[int, int]
    #: See `Failure`.
    dimension: str


class NotFinite(Exception):
    """The run has met an infinity or a NaN in a kernel that would put it in the wrong places."""


class OverLimit(InputError):
    """The call would need more memory than the user allows."""


def checked_memory_limit(limit: int | None) -> int | None:
    if limit is not None and not (isinstance(limit, int | np.integer) and limit > 0):
        raise InputError(f"memory_limit must be None or a whole number of bytes, as in 2**30, not {limit!r}")
    return None if limit is None else int(limit)


def check_memory(needed: int, limit: int | None) -> None:
    if limit is not None and needed > limit:
        raise OverLimit(
            f"a call needs at least {needed:,} bytes, and memory_limit is {limit:,}; "
            "raise the limit, or use smaller inputs"
        )


class Call:
    def __init__(self, program: Program, template: Array, memory_limit: int | None = None) -> None:
        """`template` has the addresses that all calls of the program share."""
        self._program, self._limit = program, memory_limit
        self.context = allocate_pages(template.nbytes).view(np.int64)
        self.context[:] = template
        self.address = address_of(self.context)
        self.context[list(program.context_words)] = self.address
        self.words: Any = self.context.data.cast("B").cast("q")
        self.words[Context.HANDLE] = id(self)
        _CALLS[id(self)] = self
        #: Kept alive for as long as generated code may read them.
        self.inputs: Sequence[Any] = ()
        #: The shapes of the last call's inputs, once they have been checked.
        self.input_shapes: list[tuple[int, ...]] | None = None
        #: The name, shape, type and word of each output, if those shapes decide them.
        self.known_outputs: list[tuple[str, tuple[int, ...], np.dtype[Any], int]] | None = None
        #: The most elements that the inputs of any call have had.
        self.most_elements = 0
        self.objects: dict[int, Any] = {}
        self.error: BaseException | None = None
        self._outputs = {port.slot for port in program.outputs if port.in_memory}
        #: What holds the memory of the outputs, and of the slots that have outgrown the arena.
        self.held: dict[int, Array] = {}
        self._sizes = list(program.slot_bytes)
        self._arena = np.empty(0, np.uint8)
        self.pack_arena()

    @property
    def grown_bytes(self) -> int:
        """What the arena holds beyond the needs of every call."""
        return sum(self._sizes) - sum(self._program.slot_bytes)

    def begin(self) -> dict[str, Any]:
        """Allocates the outputs if their shapes are known. Otherwise generated code will ask for them."""
        outputs, words = {}, self.words
        if self.known_outputs is not None:
            for name, shape, dtype, word in self.known_outputs:
                array = outputs[name] = np.empty(shape, dtype)
                words[word], words[word + _CAPACITY] = address_of(array), array.nbytes
            return outputs
        for slot in self._outputs:
            words[slot_word(slot) + _CAPACITY] = 0
        given = zip(self._program.inputs, self.inputs)
        self.objects = {**self._program.constants, **{p.slot: x for p, x in given if not p.in_memory}}
        return outputs

    def collect(self, allocated: Mapping[str, Any], *, will_repeat: bool) -> dict[str, Any]:
        """The outputs of a run that has asked for memory, given those that `begin` has `allocated`."""
        words, outputs = iter(self.words[self._program.exchange_word :]), {}
        for port in self._program.outputs:
            shape = tuple(islice(words, len(port.spec.shape) * port.in_memory))
            outputs[port.spec.name] = self._take_output(port, shape, allocated.get(port.spec.name))
        if will_repeat:
            self.known_outputs = [
                (name, array.shape, array.dtype, slot_word(port.slot))
                for port, (name, array) in zip(self._program.outputs, outputs.items())
            ]
        self.objects = {}
        if self.held:
            self.pack_arena()
        return outputs

    def pack_arena(self) -> None:
        """Moves all slots into one block of memory. Between calls they hold nothing."""
        self.held.clear()
        del self._arena
        padded = [-(-size // _ALIGNMENT) * _ALIGNMENT + _STAGGER for size in self._sizes]
        self._arena = _allocated(sum(padded))
        for slot, start in zip(range(len(padded)), accumulate(padded, initial=address_of(self._arena))):
            self.point(slot, start, self._sizes[slot])

    def point(self, slot: int, address: int, capacity: int) -> None:
        word = slot_word(slot)
        self.words[word + Slot.ADDRESS], self.words[word + Slot.CAPACITY] = address, capacity

    def allocate(self, slot: int, size: int, keep: int) -> None:
        address, capacity = self.words[slot_word(slot) : slot_word(slot + 1)]
        room = sys.maxsize
        if self._limit is not None:
            others = (memory.nbytes for other, memory in self.held.items() if keep or other != slot)
            check_memory((taken := self._arena.nbytes + sum(others)) + size, self._limit)
            room = self._limit - taken
        if slot in self._outputs:
            memory = _allocated(size, lambda size: np.empty(size, np.uint8))
        else:  # Room to spare, for a size that has grown is likely to grow again.
            spare = capacity * 2 if keep else capacity * 5 // 4 if self._limit is None else 0
            size = self._sizes[slot] = max(size, min(spare, room))
            memory = _allocated(size)
        if keep:
            ctypes.memmove(address_of(memory), address, capacity)
        self.held[slot] = memory
        self.point(slot, address_of(memory), size)

    def host_step(self, number: int) -> None:
        step, start = self._program.host_steps[number], self._program.exchange_word
        words = iter(self.words[start:])
        operands = [self._operand(port, words) for port in step.operands]
        results, defined = step.function(operands, list(islice(words, step.size_count)))
        for port, result in zip(step.results, results):
            if not port.in_memory:
                self.objects[port.slot] = result
                continue
            if result.nbytes > self.words[slot_word(port.slot) + Slot.CAPACITY]:
                self.allocate(port.slot, result.nbytes, keep=False)
            ctypes.memmove(self.words[slot_word(port.slot)], address_of(result), result.nbytes)
        self.context[start : start + len(defined)] = defined

    def failure(self, status: int) -> BaseException:
        if status == Status.CALLBACK_FAILED:
            # Its traceback leads back here, and a cycle would keep the arena until the collector runs.
            raised, self.error = self.error, None
            return raised or KeyboardInterrupt()
        if status == Status.NOT_FINITE:
            return NotFinite()
        failure = self._program.failures[status - Status.FIRST_MESSAGE]
        sizes = self.words[Context.FIRST_SIZE], self.words[Context.SECOND_SIZE]
        shapes = ", ".join(
            f"{port.spec.name!r} {list(x.shape)}"
            for port, x in zip(self._program.inputs[:4], self.inputs)
            if hasattr(x, "shape")
        )
        error = UnmetSize(f"the model cannot take these inputs ({shapes}): {failure.message.format(*sizes)}")
        error.sizes, error.dimension = sizes, failure.dimension
        return error

    def _take_output(self, port: Port, shape: tuple[int, ...], allocated: Array | None) -> Any:
        if not port.in_memory:
            value = self.objects[port.slot]
            return value.copy() if isinstance(value, np.ndarray | list) else value
        memory = self.held.pop(port.slot, allocated)
        if memory is None or 0 in shape:
            return np.empty(shape, port.spec.dtype)
        return (
            memory
            if memory.shape == shape and memory.dtype == port.spec.dtype
            else np.ndarray(shape, port.spec.dtype, memory)
        )

    def _operand(self, port: Port, words: Any) -> Any:
        if not port.in_memory:
            return self.objects[port.slot]
        address, *shape = islice(words, 1 + len(port.spec.shape))
        array = np.empty(shape, port.spec.dtype)
        ctypes.memmove(address_of(array), address, math.prod(shape) * array.itemsize)
        return array


def _allocated(size: int, allocator: Callable[[int], Array] = allocate_pages) -> Array:
    try:
        return allocator(size)
    except (MemoryError, OSError, OverflowError, ValueError):
        raise InputError(
            f"these inputs need {size / 2**30:,.1f} GiB at once, which this machine cannot give"
        ) from None


def _callback(method: Callable[..., None], arity: int) -> Any:
    """Generated code marks the call as failed beforehand, so that no exception can pass for success."""

    def serve(handle: int, *arguments: int) -> int:
        call = _CALLS[handle]
        try:
            method(call, *arguments)
            call.words[Context.STATUS] = Status.OK
        except BaseException as error:
            call.error = error
        return 0

    return ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * (1 + arity))(serve)


_CALLBACKS = {Context.ALLOCATE: _callback(Call.allocate, 3), Context.HOST_STEP: _callback(Call.host_step, 1)}
#: The functions outside generated code that every context points to.
SERVICES: Mapping[Context, int] = {
    **{field: function_address(function) for field, function in _CALLBACKS.items()},
    Context.RELEASE_GIL: python_function("PyEval_SaveThread"),
    Context.ACQUIRE_GIL: python_function("PyEval_RestoreThread"),
    Context.CHECK_SIGNALS: python_function("PyErr_CheckSignals"),
}
