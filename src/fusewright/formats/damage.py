"""What the readers of the frameworks' files say about one that contradicts itself."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager

from fusewright.errors import ModelError

_SYMPTOMS = (
    *(LookupError, ValueError, TypeError, AttributeError, OverflowError),
    *(StopIteration, RecursionError, struct.error),
)


def damaged(cause: str) -> ModelError:
    return ModelError(f"{cause}; the file is damaged, so copy or export it again")


@contextmanager
def distrusting_the_file() -> Iterator[None]:
    """Lets a reader index and unpack a file's parts without checking each one."""
    try:
        yield
    except _SYMPTOMS as error:
        raise damaged(f"its parts do not fit together ({error!r})") from error
