"""An oracle in a child process, with caps on time and memory: a model or a made-up input may crash it."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np

from fusewright.errors import Error
from fusewright.formats.naming import Original
from fusewright.verify.child import ChildEnded, child_process, serve
from fusewright.verify.oracle import FrameworkOracle, Oracle, OracleError, import_onnxruntime
from fusewright.verify.processes import cap_memory

MAX_SECONDS = 600
MEMORY_SHARE = 0.8


class _Session:
    _oracle: Oracle | FrameworkOracle | None = None

    def unload(self) -> None:
        self._oracle = None

    def load(self, model: Path | bytes, data_folder: Path | None, optimize: bool) -> None:
        self.unload()  # Two models need not fit into memory together.
        self._oracle = Oracle(model, optimize=optimize, data_folder=data_folder, packed=optimize)

    def load_original(self, original: Original, other_kernels: bool) -> None:
        self.unload()
        self._oracle = FrameworkOracle(original, other_kernels=other_kernels)

    def run(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        assert self._oracle
        return self._oracle.run(inputs)


class Sandbox:
    """Holds one model at a time. Every failure is an `OracleError`, after which it can still be used."""

    def __init__(self) -> None:
        self._cleanup = ExitStack()
        self._reload: Callable[[], None]
        self._is_loaded = False

    def __enter__(self) -> Self:
        self._start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def load(self, model: Path | bytes, data_folder: Path | None = None, *, optimize: bool = False) -> None:
        self._reload = partial(self._ask, _Session.load, model, data_folder, optimize)
        self._reload()

    def load_original(self, original: Original, other_kernels: bool) -> None:
        self._reload = partial(self._ask, _Session.load_original, original, other_kernels)
        self._reload()

    def run(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        if not self._is_loaded:
            self._reload()
        return self._ask(_Session.run, inputs)

    def release_files(self) -> None:
        """The model's files may be mapped, and Windows then lets nobody replace or delete them."""
        if self._is_loaded:
            with suppress(OracleError):  # A process that has ended holds none.
                self._ask(_Session.unload)
            self._is_loaded = False

    def _start(self) -> None:
        self._cleanup.close()
        self._child = self._cleanup.enter_context(child_process(__name__, MAX_SECONDS))
        self._is_loaded = False

    def _ask[*Arguments, Reply](
        self, method: Callable[[_Session, *Arguments], Reply], *arguments: *Arguments
    ) -> Reply:
        self._is_loaded = True
        try:
            return self._child.ask(method, *arguments)
        except Error as error:
            if isinstance(error, ChildEnded):
                self._start()
            raise OracleError(str(error)) from None


if __name__ == "__main__":
    cap_memory(MEMORY_SHARE)
    import_onnxruntime()  # While the parent is still busy with its own work.
    serve(_Session())
