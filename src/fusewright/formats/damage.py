"""What the readers say about a file or a node that contradicts itself."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from fusewright.errors import ModelError
from fusewright.ir import Array
from fusewright.ir.requirements import Unmet

#: What indexing, unpacking and calculating raise when parts do not fit together.
_SYMPTOMS = (LookupError, ValueError, TypeError, AttributeError, ArithmeticError, StopIteration, struct.error)


class Corrupt(ModelError):
    """The file is damaged, whichever of its branches would run."""


def damaged(cause: str) -> ModelError:
    return ModelError(f"{cause}; the file is damaged, so copy or export it again")


def has_shape(array: Array, declared: Sequence[int]) -> bool:
    """A declared size of -1 is any."""
    return array.ndim == len(declared) and all(
        want in (-1, size) for want, size in zip(declared, array.shape)
    )


def cut_short() -> ModelError:
    return ModelError("it is cut short or damaged; copy or export it again")


@contextmanager
def distrusting_the_file() -> Iterator[None]:
    """Lets a reader index and unpack a file's parts without checking each one."""
    try:
        yield
    except (*_SYMPTOMS, RecursionError) as error:
        raise damaged(f"its parts do not fit together ({error!r})") from error


@contextmanager
def distrusting_the_node() -> Iterator[None]:
    """Lets a reader index and unpack a node's parts without checking each one."""
    try:
        yield
    except _SYMPTOMS as error:
        raise Unmet(f"has operands or attributes that do not fit together ({error})") from error
