"""Redirects the libraries that import ONNX Runtime themselves.

The real package stays in place, because clients also use its tools, such as `onnxruntime.quantization`.
Only the names through which a model is run are replaced, there and in every module that has copied them.
"""

import inspect
import sys
import threading
from collections.abc import Iterable, Mapping
from functools import partial
from types import ModuleType
from typing import Any, Self

from fusewright import api
from fusewright.errors import InputError
from fusewright.onnxruntime import binding, providers, session, values
from fusewright.verify.oracle import import_onnxruntime

#: Where ONNX Runtime defines the originals. Its existing sessions and our oracle depend on these modules.
_IMPLEMENTATION = "onnxruntime.capi"

_lock = threading.Lock()
_active: list["Patch"] = []
#: Each replaced object of ONNX Runtime, with its stand-in.
_replaced: list[tuple[object, object]] = []


class Patch:
    """In force from its creation until `undo`, or until the end of the `with` block that it heads."""

    def __init__(self, compile_options: Mapping[str, Any]) -> None:
        self.compile_options = compile_options
        ort = import_onnxruntime()
        with _lock:
            if not _active:
                _replaced[:] = [(getattr(ort, name), stand_in) for name, stand_in in _STAND_INS.items()]
                _rebind(_replaced)
            _active.append(self)

    def undo(self) -> None:
        """Sessions that exist keep their engine."""
        with _lock:
            if self in _active:
                _active.remove(self)
                if not _active:
                    _rebind((stand_in, original) for original, stand_in in _replaced)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.undo()


def patch_onnxruntime(**compile_options: Any) -> Patch:
    """From now on, `onnxruntime.InferenceSession` compiles with Fusewright, given these options of `compile`.

    As a context manager, it lasts until the end of the block. The latest patch's options apply.
    """
    try:
        inspect.signature(api.compile).bind("model", **compile_options)
    except TypeError as error:
        raise InputError(f"patch_onnxruntime takes the options of fw.compile, but {error}") from None
    return Patch(compile_options)


class _StandIn(type):
    """A class that stands in counts every instance of its base as its own."""

    def __instancecheck__(cls, instance: object) -> bool:
        return type.__instancecheck__(cls.__mro__[1] if cls in _STAND_INS.values() else cls, instance)


class InferenceSession(session.InferenceSession, metaclass=_StandIn):
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        for latest in _active[-1:]:
            keywords.setdefault("compile_options", latest.compile_options)
        super().__init__(*arguments, **keywords)


# Each differs from what `fusewright.onnxruntime` exports, so that undoing leaves direct imports alone.
_STAND_INS: Mapping[str, object] = {
    "InferenceSession": InferenceSession,
    "IOBinding": _StandIn("IOBinding", (binding.IOBinding,), {}),
    "OrtValue": _StandIn("OrtValue", (values.OrtValue,), {}),
    "get_available_providers": partial(providers.get_available_providers),
    "get_device": partial(providers.get_device),
}


def _rebind(pairs: Iterable[tuple[object, object]]) -> None:
    """Makes each global variable that holds the first of a pair hold the second."""
    replacements = {id(old): new for old, new in pairs}
    for name, module in sys.modules.copy().items():
        if name == __name__ or name.startswith(_IMPLEMENTATION) or not issubclass(type(module), ModuleType):
            continue
        variables = object.__getattribute__(module, "__dict__")  # `vars` would load a lazy module.
        for variable, value in variables.copy().items():
            if id(value) in replacements:
                variables[variable] = replacements[id(value)]
