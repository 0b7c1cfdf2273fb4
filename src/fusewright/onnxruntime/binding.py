"""I/O binding: inputs and outputs that are named once and used by many calls."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fusewright.onnxruntime.errors import InvalidArgument
from fusewright.onnxruntime.values import Array, ElementType, OrtValue, array_at, check_device, content_of
from fusewright.runtime.declarations import NodeArg

if TYPE_CHECKING:
    from fusewright.onnxruntime.session import InferenceSession


class IOBinding:
    """Inputs are read in place at each call. An output that has a buffer is copied into it."""

    def __init__(self, session: InferenceSession) -> None:
        self._known_inputs = _names([*session.get_inputs(), *session.get_overridable_initializers()])
        self._known_outputs = _names(session.get_outputs())
        self._inputs: dict[str, Any] = {}
        self._buffers: dict[str, Array | None] = {}
        self._results: dict[str, Any] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        _check_name("input", name, self._known_inputs)
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, content_of(ortvalue))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: ElementType,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        check_device(device_type)
        self.bind_cpu_input(name, array_at(buffer_ptr, element_type, shape))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: ElementType | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without `buffer_ptr`, each call makes a fresh array."""
        check_device(device_type)
        if buffer_ptr is None:
            self._bind_buffer(name, None)
        elif element_type is None or shape is None:
            raise InvalidArgument(f"the buffer of output {name!r} needs an element_type and a shape")
        else:
            self._bind_buffer(name, array_at(buffer_ptr, element_type, shape))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._bind_buffer(name, ortvalue.numpy())

    def get_outputs(self) -> list[OrtValue]:
        """The last call's outputs, in the order in which they were bound."""
        return list(map(OrtValue, self._results.values()))

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [None if result is None else result.copy() for result in self._results.values()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._buffers.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """Main memory is always up to date."""

    synchronize_outputs = synchronize_inputs

    def fill(self, run: Callable[[list[str], dict[str, Any]], list[Any]]) -> None:
        """Calls `run` with the bound outputs' names and the bound inputs, and stores what it returns."""
        if not self._buffers:
            raise InvalidArgument("no output is bound; call bind_output first")
        results = dict(zip(self._buffers, run(list(self._buffers), self._inputs)))
        buffers = {name: buffer for name, buffer in self._buffers.items() if buffer is not None}
        for name, buffer in buffers.items():
            result = np.asarray(results[name])
            if (result.dtype, result.shape) != (buffer.dtype, buffer.shape):
                raise InvalidArgument(
                    f"output {name!r} is {result.dtype}{list(result.shape)}, "
                    f"but its buffer is {buffer.dtype}{list(buffer.shape)}"
                )
            buffer[...] = result
        self._results = results | buffers

    def _bind_buffer(self, name: str, buffer: Array | None) -> None:
        _check_name("output", name, self._known_outputs)
        self._buffers[name] = self._results[name] = buffer


def _names(arguments: Sequence[NodeArg]) -> dict[str, None]:
    return dict.fromkeys(argument.name for argument in arguments)


def _check_name(role: str, name: str, known: dict[str, None]) -> None:
    if name not in known:
        raise InvalidArgument.unknown(role, name, known)
