"""State that is carried from call to call: a recurrent network's, or a decoder's keys and values."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fusewright.errors import InputError
from fusewright.runtime.call import Array, NotFinite, UnmetSize
from fusewright.runtime.executable import Executable
from fusewright.runtime.inputs import as_tensor, bind_sizes, check_names
from fusewright.runtime.interface import TensorSpec
from fusewright.runtime.program import Growth

#: The positions that a growing state has room for at first.
FIRST_ROOM = 256


class Stream:
    """Feeds some outputs of each call to the next. One thread at a time may use it.

    A call that fails leaves the state as it was.
    """

    def __init__(
        self,
        inputs: Sequence[TensorSpec],
        optional: frozenset[str],
        carry: Mapping[str, str],
        executable_for: Callable[[Mapping[str, Any], bool], Executable],
    ) -> None:
        self._carry, self._executable_for = dict(carry), executable_for
        self._specs = {spec.name: spec for spec in inputs}
        self._required = [spec for spec in inputs if spec.name not in carry.values()]
        self._allowed = optional.union(carry.values())
        #: The program's own inputs that the stream supplies.
        self._held: dict[str, Any] = {}
        self._growths: Mapping[str, Growth] = {}

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the outputs that are not carried.

        A carried input may be given, which sets it. Until then it is zeros, or empty where it grows.
        """
        check_names(inputs, self._required, self._allowed)
        executable = self._executable_for({**self._held, **inputs}, False)
        self._growths = executable.program.growths
        held = dict(self._held)
        for name in self._carry.values():
            if name in inputs or name not in held:
                held |= self._holding(name, inputs[name] if name in inputs else self._initial(name, inputs))
        outputs = self._run(executable, inputs, held)
        self._held = held | {name: outputs.pop(output) for output, name in self._carry.items()}
        return outputs

    @property
    def state(self) -> dict[str, Any]:
        """A copy of each carried input, as the next call would get it."""
        state = {name: self._held[name] for name in self._carry.values() if name in self._held}
        for name, growth in self._growths.items():
            if growth.store and name in state:
                state[name] = self._held[growth.store][tuple(map(slice, state[name].shape[:-1]))]
        return {name: value.copy() for name, value in state.items()}

    def reset(self) -> None:
        self._held = {}

    def _run(self, executable: Executable, inputs: Mapping[str, Any], held: dict[str, Any]) -> dict[str, Any]:
        """The program checks that each store has room before it writes anything."""
        while True:
            try:
                return executable.run({**inputs, **held})
            except NotFinite:
                executable = self._executable_for({**held, **inputs}, True)
            except UnmetSize as unmet:
                stores = (growth for growth in self._growths.values() if growth.store)
                full = [g for g in stores if held[g.store].shape[g.axis] == unmet.sizes[0] < unmet.sizes[1]]
                if not full or "(Append)" not in str(unmet):
                    raise
                held |= {g.store: _with_room(held[g.store], g.axis, 2 * unmet.sizes[1]) for g in full}

    def _holding(self, name: str, value: Any) -> dict[str, Any]:
        spec = self._specs.get(name)
        value = as_tensor(value, spec).copy() if spec and spec.is_tensor else value
        if not (growth := self._growths.get(name)) or not growth.store:
            return {name: value}
        bind_sizes([self._specs[name]], [value.shape])
        store = _with_room(value, growth.axis, value.shape[growth.axis] + FIRST_ROOM)
        return {name: np.empty((*value.shape, 0), value.dtype), growth.store: store}

    def _initial(self, name: str, inputs: Mapping[str, Any]) -> Array:
        """A size that no other input shares is taken to be 1."""
        spec = self._specs.get(name)
        if spec is None or not spec.is_tensor:
            raise InputError(
                f"give input {name!r} in the first call: the model does not say what shape it has"
            )
        given = (spec for spec in self._specs.values() if spec.name in inputs and spec.is_tensor)
        sizes = {
            label: size for s in given for label, size in zip(s.shape, as_tensor(inputs[s.name], s).shape)
        }
        shape = [dim if isinstance(dim, int) else sizes.get(dim, 1) for dim in spec.shape]
        if name in self._growths:
            shape[self._growths[name].axis] = 0
        return np.zeros(shape, spec.dtype)


def _with_room(array: Array, axis: int, room: int) -> Array:
    larger = np.empty((*array.shape[:axis], room, *array.shape[axis + 1 :]), array.dtype)
    larger[tuple(map(slice, array.shape))] = array
    return larger
