"""What a comparison of two models has found."""

import enum
from dataclasses import dataclass, field


class Status(enum.StrEnum):
    VERIFIED = "verified"
    PARTLY_VERIFIED = "partly verified"
    NOT_VERIFIED = "not verified"
    DIFFERENT = "different"


@dataclass(frozen=True)
class Trial:
    """The inputs of one set of shapes on which the two models agree least."""

    shapes: dict[str, tuple[int, ...]]
    error: float
    tolerance: float


@dataclass(frozen=True)
class Verdict:
    status: Status
    trials: list[Trial] = field(default_factory=list)
    #: The branches, "then" and "else", that the trials took at each If of the main graph.
    branches: dict[str, list[str]] = field(default_factory=dict)
    #: What differs, or what could not be checked and why.
    notes: list[str] = field(default_factory=list)
    #: What gave the reference's answers.
    oracle: str = "ONNX Runtime"

    def __bool__(self) -> bool:
        """True only if all of the model was checked, and agrees."""
        return self.status == Status.VERIFIED

    @property
    def error(self) -> float:
        return max((trial.error for trial in self.trials), default=0.0)
