"""State that is carried from call to call: a recurrent network's, or a decoder's keys and values."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any, NoReturn

import numpy as np

from fusewright.errors import InputError, UnsupportedError
from fusewright.runtime.blueprint import Outline
from fusewright.runtime.call import Array, NotFinite, UnmetSize
from fusewright.runtime.inputs import as_tensor, bind_sizes, check_names
from fusewright.runtime.interface import TensorSpec
from fusewright.runtime.program import Growth
from fusewright.runtime.runnable import Compiled, Runnable

#: The positions that a growing state has room for at first.
FIRST_ROOM = 256


class Stream:
    """Feeds some outputs of each call to the next. One thread at a time may use it.

    A call that fails leaves the state as it was.
    """

    def __init__(
        self,
        blueprint: Outline,
        carry: Mapping[str, str],
        executable_for: Callable[[Mapping[str, Any], bool], Runnable],
    ) -> None:
        self._carry, self._executable_for = dict(carry), executable_for
        self._specs, self._decisive = {spec.name: spec for spec in blueprint.inputs}, blueprint.decisive
        self._required = [spec for spec in blueprint.inputs if spec.name not in carry.values()]
        self._allowed = blueprint.optional.union(carry.values())
        self._state: dict[str, Any] = {}
        #: The arrays with room to spare of which the state that grows in place is a view.
        self._stores: dict[Growth, Array] = {}

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the outputs that are not carried.

        A carried input may be given, which sets it. Until then it has the value that the model stores for
        it, or else is zeros, or empty where it grows.
        """
        check_names(inputs, self._required, self._allowed)
        given = {**self._state, **inputs}
        unset = [name for name in self._carry.values() if name not in given and name in self._specs]
        given |= {name: self._initial(name, inputs, None) for name in unset if name in self._decisive}
        executable = self._executable_for(given, False)
        growths = executable.program.growths
        given |= {name: self._initial(name, inputs, growths.get(name)) for name in unset if name not in given}

        # Each call may need another program, so the state is kept in a form that none of them decides.
        in_place = {name: growth for name, growth in growths.items() if growth.store}
        ports, stores = dict(given), {}
        for name, growth in in_place.items():
            if name in inputs or (store := self._stores.get(growth)) is None:
                given[name] = value = _checked(given[name], name, executable.program)
                store = _with_room(value, growth.axis, value.shape[growth.axis] + FIRST_ROOM)
            ports[name], stores[growth] = np.empty((*given[name].shape, 0), store.dtype), store
        outputs = self._run(executable, given, ports, stores)
        state = {name: outputs.pop(output) for output, name in self._carry.items()}
        for name, growth in in_place.items():
            state[name] = stores[growth][tuple(map(slice, state[name].shape[:-1]))]
        self._state, self._stores = state, stores
        return outputs

    @property
    def state(self) -> dict[str, Any]:
        """A copy of each carried input, as the next call would get it."""
        return deepcopy(self._state)

    def reset(self) -> None:
        self._state, self._stores = {}, {}

    def __copy__(self) -> "Stream":
        """Two streams that shared a store would overwrite what each other has appended."""
        other = object.__new__(Stream)
        vars(other).update(vars(self), _state=self.state, _stores=deepcopy(self._stores))
        return other

    def __deepcopy__(self, memo: object) -> "Stream":
        return self.__copy__()

    def __reduce__(self) -> NoReturn:
        raise UnsupportedError(
            "a stream cannot be pickled; send its engine and its `state`, "
            "and give that state to the first call of a new stream"
        )

    def _run(
        self,
        executable: Runnable,
        given: Mapping[str, Any],
        ports: Mapping[str, Any],
        stores: dict[Growth, Array],
    ) -> dict[str, Any]:
        """Enlarges `stores` as needed. The program checks that each has room before it writes anything."""
        while True:
            try:
                return executable.run({**ports, **{growth.store: store for growth, store in stores.items()}})
            except NotFinite:
                executable = self._executable_for(given, True)
            except UnmetSize as unmet:
                shapes = {port.spec.name: port.spec.shape for port in executable.program.inputs}
                if all(shapes[growth.store][growth.axis] != unmet.dimension for growth in stores):
                    raise
                # The others of its size are likely to be as full, as the layers of a decoder are.
                room, needed = unmet.sizes
                full = [growth for growth, store in stores.items() if store.shape[growth.axis] == room]
                stores |= {growth: _with_room(stores[growth], growth.axis, 2 * needed) for growth in full}

    def _initial(self, name: str, inputs: Mapping[str, Any], growth: Growth | None) -> Array:
        """A size that no other input shares is taken to be 1."""
        spec = self._specs[name]
        # Whether a size grows is seen in the program, which cannot be chosen before its shape is.
        is_open = name in self._decisive and not all(isinstance(dim, int) for dim in spec.shape)
        if is_open or not spec.is_tensor:
            raise InputError(
                f"give input {name!r} in the first call: the model does not say what shape it has"
            )
        given = (spec for spec in self._specs.values() if spec.name in inputs and spec.is_tensor)
        sizes = {label: size for s in given for label, size in zip(s.shape, _shape(inputs[s.name], s))}
        shape = [dim if isinstance(dim, int) else sizes.get(dim, 1) for dim in spec.shape]
        if growth:
            shape[growth.axis] = 0
        return np.zeros(shape, spec.dtype)


def _shape(value: Any, spec: TensorSpec) -> tuple[int, ...]:
    """A tensor on a GPU tells its shape, but cannot be read as an array."""
    return tuple(value.shape) if hasattr(value, "shape") else as_tensor(value, spec).shape


def _checked(value: Any, name: str, program: Compiled) -> Array:
    """The value for an input that grows in place. The program only sees its store, and its shape."""
    port = next(port.spec for port in program.inputs if port.spec.name == name)
    spec = TensorSpec(name, port.dtype, port.shape[:-1])
    array = as_tensor(value, spec)
    bind_sizes([spec], [array.shape])
    return array


def _with_room(array: Array, axis: int, room: int) -> Array:
    larger = np.empty((*array.shape[:axis], room, *array.shape[axis + 1 :]), array.dtype)
    larger[tuple(map(slice, array.shape))] = array
    return larger
