"""A compiled model, as data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import numpy.typing as npt

from fusewright.runtime.abi import Context
from fusewright.runtime.interface import CacheReport, Step, TensorSpec
from fusewright.runtime.precision import PrecisionReport

type Words = npt.NDArray[np.int64]

_NOT_CACHED = CacheReport(reason="only a path or bytes, without rules or readers of your own, is cached")


@dataclass(frozen=True)
class Port:
    """Where a tensor crosses between Python and generated code.

    One that no buffer can hold, such as a sequence or strings, never does: `slot` is then its key among
    the call's Python objects.
    """

    spec: TensorSpec
    slot: int
    in_memory: bool = True


@dataclass(frozen=True)
class HostStep:
    """Before it, the exchange area holds each operand's address and shape, then `size_count` sizes.
    The step leaves there the sizes that it defines."""

    operands: Sequence[Port]
    results: Sequence[Port]
    size_count: int
    #: From the operands and the sizes to the results and the defined sizes.
    function: Callable[[Sequence[Any], Sequence[int]], tuple[Sequence[Any], Sequence[int]]]


@dataclass(frozen=True)
class Growth:
    """A carried input that gets longer along an axis with each call."""

    axis: int
    #: If it grows in place: the input that holds it, with room to spare. The carried input and output then
    #: stand for its shape alone, with a last axis of size 0 added.
    store: str = ""


@dataclass(frozen=True)
class Failure:
    """What a status of generated code means."""

    #: "{0}" and "{1}" stand for two sizes.
    message: str
    #: The first of those sizes, as the shapes of the program's inputs spell it.
    dimension: str = ""


@dataclass(frozen=True)
class Program:
    isa: str
    #: Object files: the process-wide support code, then those that define `entry` and the kernels.
    support: bytes
    objects: Sequence[bytes]
    weights: npt.NDArray[np.uint8]
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    #: A context before its addresses are filled in.
    template: Words
    #: The words of it that are to hold the address of a kernel, of the context, or of a weight.
    kernel_words: Mapping[str, Sequence[int]]
    context_words: Sequence[int]
    weight_words: Sequence[int]
    #: The bytes that each slot needs whatever the inputs are. The slots of inputs and outputs need none.
    slot_bytes: Sequence[int]
    #: Where the sizes of the inputs go, in the order in which their labels first appear.
    sizes_word: int
    #: Where the shapes of the outputs come back, and host steps are served.
    exchange_word: int
    #: Where the arithmetic and the traffic of each step are noted when it is timed.
    work_word: int
    #: Whether the shapes of the inputs decide those of the outputs.
    shapes_follow_inputs: bool
    #: By status, from `Status.FIRST_MESSAGE` on.
    failures: Sequence[Failure]
    steps: Sequence[Step]
    host_steps: Sequence[HostStep]
    #: Objects that the program itself holds, such as constant strings.
    constants: Mapping[int, Any]
    #: How often each rule fired on the way here.
    rewrites: Mapping[str, int] = field(default_factory=dict)
    #: What could have been fused, but was not, and why.
    notes: Sequence[str] = ()
    growths: Mapping[str, Growth] = field(default_factory=dict)
    precision: PrecisionReport = field(default_factory=PrecisionReport)
    cache: CacheReport = _NOT_CACHED

    def linked_template(self, function_address: Callable[[str], int], weights_address: int) -> Words:
        """The template, with the addresses of the program's own code and weights filled in."""
        template = self.template.copy()
        for name, words in {**self.kernel_words, "entry": [Context.ENTRY]}.items():
            template[list(words)] = function_address(name)
        template[list(self.weight_words)] += weights_address
        return template
