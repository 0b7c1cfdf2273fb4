"""The layout of the memory that Python and generated code share. Everything is a 64-bit word."""

from enum import IntEnum, auto


class _Words(IntEnum):
    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[int]) -> int:
        return count


class Context(_Words):
    """The state of one call. The slots, the exchange area and the launch records follow it."""

    STATUS = auto()
    #: The two sizes that the message of a failed check speaks of.
    FIRST_SIZE = auto()
    SECOND_SIZE = auto()
    THREADS = auto()
    POOL = auto()
    OWNS_POOL = auto()
    RANDOM_STATE = auto()
    #: Where to add up the ticks of each step, or 0.
    TIMES = auto()
    NEXT_POLL = auto()
    #: Tells the callbacks which call they serve.
    HANDLE = auto()
    THREAD_STATE = auto()
    # Addresses of functions: generated ones, callbacks, and Python's own.
    ENTRY = auto()
    LAUNCH = auto()
    RESERVE = auto()
    POLL = auto()
    ALLOCATE = auto()
    HOST_STEP = auto()
    RELEASE_GIL = auto()
    ACQUIRE_GIL = auto()
    CHECK_SIGNALS = auto()
    SLOTS = auto()


class Slot(_Words):
    """A piece of memory that buffers take turns in."""

    ADDRESS = auto()
    CAPACITY = auto()
    WORDS = auto()


class Record(_Words):
    """One launch of a kernel. The kernel's arguments follow it."""

    KERNEL = auto()
    UNITS = auto()
    CYCLES = auto()
    STEP = auto()
    CONTEXT = auto()
    WORDS = auto()


class Status(_Words):
    OK = auto()
    #: A signal handler has raised an exception, which Python holds.
    INTERRUPTED = auto()
    #: A callback has failed, and the call holds its exception.
    CALLBACK_FAILED = auto()
    #: A kernel that is only right for finite numbers has met others.
    NOT_FINITE = auto()
    #: A status from here on is the number of one of the program's messages, plus this.
    FIRST_MESSAGE = auto()


#: Words that different threads write lie this far apart, so that they share no pair of cache lines.
LINE = 16


class Pool(IntEnum):
    """The state of the thread pool. One `Lane` for each thread follows it; the first is the caller's."""

    OWNER = 0
    #: How many calls are running, and how many processors they may use together.
    CALLS = 1
    PROCESSORS = 2
    ACQUIRE_LOCK = 3
    RELEASE_LOCK = 4
    YIELD = 5
    #: The chunks that workers were left, and those that they have done, since the pool began.
    CHUNKS_LEFT = 6
    CHUNKS_DONE = LINE
    LANES = 2 * LINE


class Lane(_Words):
    #: The first and, 32 bits up, the end of this thread's chunks that nobody has claimed.
    UNCLAIMED = auto()
    RECORD = auto()
    CHUNKS = auto()
    THREADS = auto()
    ASLEEP = auto()
    LOCK = auto()
