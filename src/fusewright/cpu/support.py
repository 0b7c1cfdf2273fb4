"""The code that every program shares: entering and leaving Python, memory slots, and the thread pool.

A launch is cut into chunks, and each thread is dealt a run of them, the same part of every launch, so
that it tends to read what it wrote. A thread claims from the front of its own run, then from the back
of the others'. A worker reports its chunks only when it has stopped claiming, so a launch cannot end,
and the next cannot begin, while any worker is within it. The caller works too, and waits only for
chunks that a worker has claimed.
"""

from typing import Any

from fusewright.cpu.isa import Isa
from fusewright.cpu.lang import Function, Int, Pointer, Val, maximum, minimum, select
from fusewright.ir.types import BOOL, I32, I64
from fusewright.runtime.abi import LINE, Context, Lane, Pool, Record, Slot, Status

#: A thread is worth waking for this many cycles of work, and a chunk is worth claiming for this many.
CYCLES_PER_THREAD = 4000
CYCLES_PER_CHUNK = 4000
MAX_CHUNKS_PER_THREAD = 64
#: How long a worker spins before it sleeps, and how often signals are checked, in microseconds.
SPIN_US = 500
POLL_US = 50_000
#: A thread that has spun for this long offers its processor, which the thread that it waits for may need.
WORKER_YIELDS_US = 30
CALLER_YIELDS_US = 300


def support_functions(isa: Isa) -> dict[str, Function]:
    functions = {}
    for emit in (clock, poll, reserve, work, launch, serve, run):
        f = functions[emit.__name__] = Function(isa, emit.__code__.co_argcount - 1)
        emit(f, *f.parameters)
    return functions


def clock(f: Function) -> None:
    f.exit(f.clock())


def run(f: Function, address: Val) -> None:
    context = f.pointer(address, I64)
    pool = f.pointer(context[Context.POOL], I64)
    context[Context.THREAD_STATE] = f.call(context[Context.RELEASE_GIL])
    context[Context.NEXT_POLL] = f.clock() + f.ticks(POLL_US)
    (pool + Pool.CALLS).update_atomic("add", 1)
    f.call(context[Context.ENTRY], context)
    with f.when(context[Context.OWNS_POOL].differs(0)):
        context[Context.OWNS_POOL] = 0
        (pool + Pool.OWNER).store_atomic(0)
    (pool + Pool.CALLS).update_atomic("add", -1)
    context[Context.TIMES] = 0
    f.call(context[Context.ACQUIRE_GIL], context[Context.THREAD_STATE])
    f.exit(context[Context.STATUS])


def poll(f: Function, address: Val) -> None:
    """Lets Python's signal handlers run, if it is time. Returns the status."""
    context = f.pointer(address, I64)
    with f.when(
        ((now := f.clock()) > context[Context.NEXT_POLL]) & context[Context.STATUS].equals(Status.OK)
    ):
        context[Context.NEXT_POLL] = now + f.ticks(POLL_US)
        f.call(context[Context.ACQUIRE_GIL], context[Context.THREAD_STATE])
        with f.when(f.call(context[Context.CHECK_SIGNALS]).astype(I32).differs(0)):
            context[Context.STATUS] = Status.INTERRUPTED
        f.call(context[Context.RELEASE_GIL])
    f.exit(context[Context.STATUS])


def reserve(f: Function, address: Val, slot: Val, size: Val, keep: Val) -> None:
    context = f.pointer(address, I64)
    capacity = context[slot * Slot.WORDS + Context.SLOTS + Slot.CAPACITY]
    with f.when((size > capacity) & context[Context.STATUS].equals(Status.OK)):
        context[Context.STATUS] = Status.CALLBACK_FAILED
        f.call(context[Context.ALLOCATE], context[Context.HANDLE], slot, size, keep)


def launch(f: Function, address: Val) -> None:
    """Does nothing once the call has failed, so that the entry function need not test after each step."""
    record = f.pointer(address, I64)
    context = f.pointer(record[Record.CONTEXT], I64)
    units, cycles = record[Record.UNITS], record[Record.CYCLES]
    with f.when(context[Context.STATUS].differs(Status.OK) | (units <= 0)):
        f.exit()
    started = f.variable(0)
    with f.when(context[Context.TIMES].differs(0)):
        started.value = f.clock()
    threads = _threads_for(f, context, minimum(units, cycles // CYCLES_PER_THREAD))
    for shared in f.cases(threads > 1):
        if shared:
            chunks = (
                minimum(maximum(cycles // (threads * CYCLES_PER_CHUNK), 1), MAX_CHUNKS_PER_THREAD) * threads
            )
            _share(f, f.pointer(context[Context.POOL], I64), record, minimum(chunks, units), threads)
        else:
            f.call(record[Record.KERNEL], record, 0, units, 0)
    with f.when((times := context[Context.TIMES]).differs(0)):
        total = f.pointer(times, I64) + record[Record.STEP]
        total.store(total.load() + f.clock() - started.value)
    with f.when(cycles > CYCLES_PER_THREAD):
        f.call("poll", context)


def _threads_for(f: Function, context: Pointer, useful: Val) -> Val:
    """One, unless this call owns the pool. Each other call that is running keeps a processor."""
    pool = f.pointer(context[Context.POOL], I64)
    threads = f.variable(minimum(context[Context.THREADS], useful))
    with f.when(threads.value > 1):
        processors = maximum(pool[Pool.PROCESSORS], context[Context.THREADS])
        threads.value = minimum(threads.value, processors + 1 - (pool + Pool.CALLS).load_atomic())
        with f.when(context[Context.OWNS_POOL].equals(0) & (threads.value > 1)):
            context[Context.OWNS_POOL] = (pool + Pool.OWNER).compare_exchange(0, 1).astype(I64)
    return select(context[Context.OWNS_POOL].differs(0), threads.value, 1)


def _share(f: Function, pool: Pointer, record: Pointer, chunks: Val, threads: Val) -> None:
    with f.loop(0, threads) as thread:
        lane = _lane(pool, thread)
        lane[Lane.RECORD], lane[Lane.CHUNKS], lane[Lane.THREADS] = record.address(), chunks, threads
        first, end = (chunks * (thread + n) // threads for n in (0, 1))
        (lane + Lane.UNCLAIMED).store_atomic(first | end << 32)
    # An atomic update orders the stores above before the loads below; `serve` does the converse.
    left = (pool + Pool.CHUNKS_LEFT).update_atomic("add", 0)
    with f.loop(1, threads) as thread:
        asleep = _lane(pool, thread) + Lane.ASLEEP
        with f.when(asleep.load_atomic().differs(0)), f.when(asleep.update_atomic("xchg", 0).differs(0)):
            f.call(pool[Pool.RELEASE_LOCK], _lane(pool, thread)[Lane.LOCK])
    pool[Pool.CHUNKS_LEFT] = left = left + chunks - f.call("work", pool, 0)
    started = f.clock()
    with f.repeat() as waiting:
        waiting.leave_if((pool + Pool.CHUNKS_DONE).load_atomic().equals(left))
        _relax(f, pool, f.clock() - started, CALLER_YIELDS_US)


def work(f: Function, address: Val, me: Val) -> None:
    """Runs chunks for as long as there are any to claim, and returns their number."""
    pool = f.pointer(address, I64)
    own, done, visited = _lane(pool, me), f.variable(0), f.variable(0)
    with f.repeat() as lanes:
        is_own = visited.value.equals(0)
        victim = select(is_own, me, (me + visited.value) % select(is_own, 1, own[Lane.THREADS]))
        with f.repeat() as claims:
            first, end, unclaimed = _unclaimed(_lane(pool, victim))
            claims.leave_if(first >= end)
            count = (end - first + 1) >> 1
            rest = unclaimed + select(is_own, count, -(count << 32))
            with f.when((_lane(pool, victim) + Lane.UNCLAIMED).compare_exchange(unclaimed, rest)):
                record, start = f.pointer(own[Lane.RECORD], I64), select(is_own, first, end - count)
                begin, stop = (
                    record[Record.UNITS] * chunk // own[Lane.CHUNKS] for chunk in (start, start + count)
                )
                f.call(record[Record.KERNEL], record, begin, stop, me * 2 + done.value.differs(0).astype(I64))
                done.value += count
        visited.value += 1
        # Without a claim a worker is not part of this launch; with one chunk each, none is worth taking over.
        with f.when(me.differs(0) & done.value.equals(0)):
            f.exit()
        threads = own[Lane.THREADS]
        lanes.leave_if((visited.value >= threads) | (me.differs(0) & (own[Lane.CHUNKS] <= threads)))
    f.exit(done.value)


def serve(f: Function, address: Val, me: Val) -> None:
    """The life of a worker."""
    pool = f.pointer(address, I64)
    lane = _lane(pool, me)
    with f.repeat():
        started = f.clock()
        with f.repeat() as spinning:
            first, end, _ = _unclaimed(lane)
            spinning.leave_if(first < end)
            _relax(f, pool, waited := f.clock() - started, WORKER_YIELDS_US)
            with f.when(waited > f.ticks(SPIN_US)):
                _sleep(f, pool, lane)
                spinning.leave_if(f.constant(True, BOOL))
        with f.when((done := f.call("work", pool, me)).differs(0)):
            (pool + Pool.CHUNKS_DONE).update_atomic("add", done)


def _relax(f: Function, pool: Pointer, waited: Val, patience: int) -> None:
    f.pause()
    with f.when(waited > f.ticks(patience)):
        f.call(pool[Pool.YIELD])


def _sleep(f: Function, pool: Pointer, lane: Pointer) -> None:
    """If the caller clears the flag, it releases the lock; if the worker does, it does not wait."""
    (lane + Lane.ASLEEP).update_atomic("xchg", 1)
    first, end, _ = _unclaimed(lane)
    waits = f.variable(first >= end)
    with f.when(first < end):
        waits.value = (lane + Lane.ASLEEP).update_atomic("xchg", 0).equals(0)
    with f.when(waits.value):
        f.call(pool[Pool.ACQUIRE_LOCK], lane[Lane.LOCK], 1)


def _lane(pool: Pointer, thread: Int) -> Pointer:
    return pool + Pool.LANES + thread * LINE


def _unclaimed(lane: Pointer) -> tuple[Any, Any, Val]:
    word = (lane + Lane.UNCLAIMED).load_atomic()
    return word & 0xFFFFFFFF, word >> 32, word
