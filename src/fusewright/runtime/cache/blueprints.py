"""A blueprint whose interface and programs come from the cache, and from the compiler where they are not."""

import gc
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

from fusewright.errors import ModelError
from fusewright.runtime.blueprint import Blueprint, Variant
from fusewright.runtime.cache.digests import compiler_digest, compiler_is_edited, digest
from fusewright.runtime.cache.folder import Absent, Folder, Unavailable
from fusewright.runtime.cache.origins import Origin
from fusewright.runtime.interface import CacheReport
from fusewright.runtime.machine import without_extensions
from fusewright.runtime.program import Program

#: A graph is full of cycles, so its weights stay until the collector runs. From this size, it is made to.
_WORTH_COLLECTING = 4 << 20


class Parsed(Protocol):
    """A model in the compiler's hands."""

    @property
    def external_files(self) -> Sequence[str]: ...

    @property
    def blueprint(self) -> Blueprint: ...


class _Key(NamedTuple):
    model: str
    compiler: str
    options: str
    isa: str
    variant: str


#: What a difference in each part of the key means.
_MISSES = (
    "this model is not in the cache",
    "the cache has this model from another version of Fusewright or llvmlite, or another operating system",
    "the cache has this model with other options",
    "the cache has this model for another instruction set",
    "the cache has this model for other structure-deciding inputs, or another use",
)


def _compiling() -> AbstractContextManager[None]:
    """Only a miss imports what it takes."""
    from fusewright.runtime.forking import delaying_forks

    return delaying_forks()


class CachedModel:
    """`options` is all that `parse` depends on, besides the model and the instruction set."""

    def __init__(
        self, origin: Origin, parse: Callable[[Any], Parsed], folder: Folder, options: object, isa: str
    ) -> None:
        self._origin, self._parse, self._folder = origin, parse, folder
        self._compiler, self._options, self._isa = compiler_digest(folder), digest(options), isa
        #: Held from when the interface needs it until the first program is made.
        self._parsed: Parsed | None = None
        # Which files to hash is written in the model, so it is remembered under the hash of that alone.
        self._files: list[str] = []
        self._digests = origin.digests([])
        self._files = self._recall("files", lambda: list(self._model().external_files))
        self._digests += origin.digests(self._files)[1:] if self._files else []

    def blueprint(self) -> Blueprint:
        def interface() -> tuple[Any, ...]:
            model = self._model().blueprint
            return model.inputs, model.outputs, model.optional, model.decisive, model.declarations

        inputs, outputs, optional, decisive, declared = self._recall(f"interface-{self._options}", interface)
        return Blueprint(inputs, outputs, optional, decisive, declared, self._program)

    def contents[T](self, translate: Callable[[Any], T]) -> bytes | T:
        """The model that the programs come from: its bytes if they are all of it, or else a translation."""
        self._check_model_unchanged()
        data = self._origin.read()
        with _compiling():
            contents = data if isinstance(data, bytes) and not self._files else translate(data)
        self._check_model_unchanged()
        return contents

    def _program(self, variant: Variant) -> Program:
        key = _Key(digest(self._digests), self._compiler, self._options, self._isa, digest(variant.key))
        # A program with no use for further dot instructions serves all processors of a family.
        reason = ""
        for isa in dict.fromkeys([self._isa, without_extensions(self._isa)]):
            try:
                stored: Program = self._folder.read("-".join(key._replace(isa=isa)))
            except Unavailable as error:
                reason = reason if isinstance(error, Absent) else str(error)
            else:
                self._parsed = None
                return replace(stored, cache=CacheReport(is_hit=True, is_stored=True))
        reason = reason or self._explain_miss(key._replace(isa=without_extensions(self._isa)))
        with _compiling():
            program = self._compile(variant)
        try:
            if program.host_steps:
                raise Unavailable("some of its steps run in Python")
            self._store("-".join(key._replace(isa=program.isa)), program)
        except Unavailable as error:
            reason = "; not stored: ".join(dict.fromkeys([reason, str(error)]))
            return replace(program, cache=CacheReport(reason=reason))
        return replace(program, cache=CacheReport(is_stored=True, reason=reason))

    def _compile(self, variant: Variant) -> Program:
        if not self._parsed:
            self._check_model_unchanged()
        try:
            program = self._model().blueprint.build(variant)
        finally:
            self._parsed = None
        self._check_model_unchanged()
        if program.weights.nbytes > _WORTH_COLLECTING:
            gc.collect()
        return program

    def _model(self) -> Parsed:
        self._parsed = self._parsed or self._parse(self._origin.read())
        return self._parsed

    def _recall(self, subject: str, compute: Callable[[], Any]) -> Any:
        name = f"{subject}-{digest(self._digests)}-{self._compiler}"
        with suppress(Unavailable):
            return self._folder.read(name)
        with _compiling():
            value = compute()
        self._check_model_unchanged()
        with suppress(Unavailable):
            self._store(name, value)
        return value

    def _store(self, name: str, value: object) -> None:
        if compiler_is_edited():
            raise Unavailable("Fusewright's source has changed since this process imported it")
        self._folder.write(name, value)

    def _explain_miss(self, key: _Key) -> str:
        """By the stored key that agrees with this one for longest."""
        agreements = (
            next((n for n, part in enumerate(name.split("-")[: len(key)]) if part != key[n]), 0)
            for name in self._folder.names()
        )
        return _MISSES[max(agreements, default=0)]

    def _check_model_unchanged(self) -> None:
        if self._origin.digests(self._files) != self._digests:
            raise ModelError(
                f"{self._origin.path} or its external data has changed since it was compiled, "
                "and this call needs it; compile it again"
            )
