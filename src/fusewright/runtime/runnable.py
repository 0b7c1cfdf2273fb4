"""What engines and streams need of a back end."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from fusewright.runtime.interface import CacheReport, Step, StepProfile
from fusewright.runtime.precision import PrecisionReport
from fusewright.runtime.program import Growth, Port


class Compiled(Protocol):
    """See `Program` for what each means."""

    @property
    def isa(self) -> str: ...
    @property
    def inputs(self) -> Sequence[Port]: ...
    @property
    def steps(self) -> Sequence[Step]: ...
    @property
    def rewrites(self) -> Mapping[str, int]: ...
    @property
    def notes(self) -> Sequence[str]: ...
    @property
    def growths(self) -> Mapping[str, Growth]: ...
    @property
    def precision(self) -> PrecisionReport: ...
    @property
    def cache(self) -> CacheReport: ...


class Runnable(Protocol):
    @property
    def program(self) -> Compiled: ...

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]: ...

    def profile(self, inputs: Mapping[str, Any], repeat: int) -> list[StepProfile]: ...
