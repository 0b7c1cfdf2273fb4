"""The entry function: one native call does a whole run, with its size arithmetic and its control flow."""

from collections.abc import Mapping, Sequence
from typing import Any

from fusewright.cpu.image import Image
from fusewright.cpu.isa import Isa
from fusewright.cpu.kernels.kernel import CACHE_LINE, Address, Argument, Fault, Launch, Scratch
from fusewright.cpu.lang import Function, Int, Val, maximum, minimum
from fusewright.cpu.sizes import Sizes
from fusewright.ir import Dim, Expr, Symbol, Value, dims
from fusewright.ir.types import I64
from fusewright.lowering.hosts import HostFunction, StandIn
from fusewright.lowering.memory import Buffer, View
from fusewright.lowering.schedule import (
    Assign,
    Branch,
    Check,
    Host,
    Read,
    Reserve,
    Schedule,
    Step,
    Stop,
    While,
    flattened,
)
from fusewright.runtime.abi import Context, Record, Slot, Status
from fusewright.runtime.call import slot_word
from fusewright.runtime.interface import TensorSpec
from fusewright.runtime.program import HostStep, Port

#: A size that is read from data is clamped to this, which leaves room for sums such as a slice's.
MAX_SIZE = 1 << 60


class Entry:
    """`launches` gives each step that has a kernel the kernel's name and its arguments."""

    def __init__(
        self,
        schedule: Schedule,
        launches: Mapping[Any, tuple[str, Launch]],
        slots: Mapping[Buffer, int],
        isa: Isa,
        stand_in: StandIn,
    ) -> None:
        self._launches, self._slots, self._stand_in = launches, slots, stand_in
        self.f = f = Function(isa, 1, optimized=False)
        self._context, self._sizes = f.pointer(f.parameters[0], I64), Sizes(f)
        #: The last slot is the scratch memory of kernels.
        self.slot_bytes = [0] * (max(slots.values(), default=-1) + 2)
        self._outputs = {place.buffer for place in schedule.outputs.values() if isinstance(place, View)}
        self.host_steps: list[HostStep] = []
        self.constants: dict[int, Any] = {}
        self._object_keys: dict[Value, int] = {}
        timed = [step for step in flattened(schedule.steps) if isinstance(step, Host) or step in launches]
        self._numbers = {step: number for number, step in enumerate(timed)}

        self.image = image = Image()
        image.add_words([0] * slot_word(len(self.slot_bytes)))
        symbols = dict.fromkeys(
            s for place in schedule.inputs.values() for d in place.shape for s in dims.symbols_of(d)
        )
        self.sizes_word = image.add_words([0] * len(symbols))
        reserves = [step for step in flattened(schedule.steps) if isinstance(step, Reserve)]
        fixed = self._outputs.union(step.buffer for step in reserves if step.keep)
        #: The word that holds the address of each buffer that lies in the middle of its slot.
        self._centred = {
            b: image.add_words([0]) for b in dict.fromkeys(step.buffer for step in reserves) if b not in fixed
        }
        self.work_word = image.add_words([0] * 2 * len(timed))
        self.exchange_word = image.add_words([0] * _exchange_size(schedule))

        self._sizes.assign({symbol: self._context[self.sizes_word + n] for n, symbol in enumerate(symbols)})
        self._block(schedule.steps)
        self._exchange(
            [
                self._sizes(d)
                for place in schedule.outputs.values()
                if isinstance(place, View)
                for d in place.shape
            ]
        )
        self._stop_on_overflow()
        self.inputs = [self._port(name, place) for name, place in schedule.inputs.items()]
        self.outputs = [self._port(name, place) for name, place in schedule.outputs.items()]

    def _block(self, steps: Sequence[Step]) -> None:
        for step in steps:
            self._step(step)
        self._stop_on_overflow()

    def _step(self, step: Step) -> None:
        f, sizes = self.f, self._sizes
        match step:
            case Reserve():
                self._reserve(step)
            case Check(requirement=requirement):
                holds = sizes.holds(requirement)
                self._stop_on_overflow()
                with f.when(~holds):
                    self._context[Context.FIRST_SIZE] = sizes(requirement.left)
                    self._context[Context.SECOND_SIZE] = sizes(requirement.right)
                    message = f"{_literal(step.origin)} needs {requirement.relation.value}"
                    self._stop(message, str(requirement.left))
            case Assign():
                sizes.assign({symbol: sizes(dim) for symbol, dim in step.sizes.items()})
            case Read():
                self._leave_if_failed()
                source = f.pointer(
                    self._address(Address(step.source.buffer, step.source.offset)), step.source.buffer.dtype
                )
                values = (source[n].astype(I64) for n in range(len(step.symbols)))
                sizes.assign(
                    {s: minimum(maximum(v, -MAX_SIZE), MAX_SIZE) for s, v in zip(step.symbols, values)}
                )
            case Stop():
                self._stop(_literal(step.message))
            case Branch():
                taken = f.index(sizes(step.condition)).differs(0)
                self._stop_on_overflow()
                for is_taken in f.cases(taken):
                    with sizes.block():
                        self._block(step.then if is_taken else step.otherwise)
            case While():
                self._loop(step)
            case Host():
                self._host(step)
            case _:
                self._launch(*self._launches[step], step)

    def _loop(self, step: While) -> None:
        self._stop_on_overflow()
        for inner in flattened(step.body):
            for symbol in _assigned(inner):
                self._sizes.forget(symbol)
        with self._sizes.block(), self.f.repeat() as loop:
            with self.f.when(self.f.call(self._context[Context.POLL], self._context).differs(Status.OK)):
                self.f.exit()
            loop.leave_if(self.f.index(self._sizes(step.condition)) <= 0)
            self._block(step.body)

    def _reserve(self, step: Reserve) -> None:
        slot, size = self._slots[step.buffer], step.size * step.buffer.dtype.itemsize
        if isinstance(size, int) and size < MAX_SIZE and step.buffer not in self._outputs:
            self.slot_bytes[slot] = max(self.slot_bytes[slot], size)
        else:
            self._grow(slot, self._sizes(size), keep=step.keep)
        if step.buffer in self._centred:
            # Whatever its size, each half of a buffer then lies in lines that the same core used last.
            address, capacity = (
                self._context[slot_word(slot) + field] for field in (Slot.ADDRESS, Slot.CAPACITY)
            )
            self._context[self._centred[step.buffer]] = address + (
                (capacity - self._sizes(size)) >> 1 & -CACHE_LINE
            )

    def _grow(self, slot: int, size: Int, *, keep: bool = False) -> None:
        self._stop_on_overflow()
        self.f.call(self._context[Context.RESERVE], self._context, slot, size, int(keep))

    def _launch(self, name: str, launch: Launch, step: Any) -> None:
        """What does not change from run to run is in the context's template, and costs no code."""
        image, number = self.image, self._numbers[step]
        record = image.add_words([0] * (Record.WORDS + len(launch.arguments)))
        image.kernel_words[name].append(record + Record.KERNEL)
        image.context_words.append(record + Record.CONTEXT)
        fields = {Record.UNITS: launch.units, Record.CYCLES: launch.cycles, Record.STEP: number}
        work = {self.work_word + 2 * number: launch.flops, self.work_word + 2 * number + 1: launch.bytes}
        for offset, argument in (*fields.items(), *enumerate(launch.arguments, start=Record.WORDS)):
            self._fill(record + offset, argument)
        for word, amount in work.items():
            self._fill(word, amount)
        self._stop_on_overflow()
        self.f.call(self._context[Context.LAUNCH], self._context + record)

    def _fill(self, word: int, argument: Argument) -> None:
        match argument:
            case Fault(message=message):
                self.image.words[word] = self.image.status(_literal(message))
            case Scratch(size=size):
                slot = len(self.slot_bytes) - 1
                self._grow(slot, self._context[Context.THREADS] * self._sizes(size))
                self._context[word] = self._context[slot_word(slot) + Slot.ADDRESS]
            case Address(buffer=buffer, offset=int(offset)) if buffer.is_constant:
                self.image.point_at(word, buffer, offset)
            case Address():
                self._context[word] = self._address(argument)
            case _ if isinstance(value := self._sizes(argument), int):
                self.image.words[word] = value
            case _:
                self._context[word] = value

    def _address(self, address: Address) -> Val:
        buffer = address.buffer
        if not buffer.is_constant:
            word = self._centred.get(buffer, slot_word(self._slots[buffer]) + Slot.ADDRESS)
        else:
            self.image.point_at(word := self.image.add_words([0]), buffer)
        return self._context[word] + self.f.index(self._sizes(address.offset * buffer.dtype.itemsize))

    def _host(self, step: Host) -> None:
        function, context = HostFunction(step.node, self._stand_in), self._context
        words: list[Int] = []
        for view in (operand for operand in step.operands if isinstance(operand, View)):
            words += [self._address(Address(view.buffer, view.offset)), *map(self._sizes, view.shape)]
        self._exchange([*words, *(self._sizes(dims.of_atom(symbol)) for symbol in function.symbols)])
        self._stop_on_overflow()
        self._leave_if_failed()
        context[Context.STATUS], started = Status.CALLBACK_FAILED, self.f.clock()
        self.f.call(context[Context.HOST_STEP], context[Context.HANDLE], len(self.host_steps))
        self._leave_if_failed()
        with self.f.when((times := context[Context.TIMES]).differs(0)):
            total = self.f.pointer(times, I64) + self._numbers[step]
            total.store(total.load() + self.f.clock() - started)
        self._sizes.assign(
            {symbol: context[self.exchange_word + n] for n, symbol in enumerate(step.node.op.defines)}
        )
        operands, results = (
            [self._port("", place) for place in places] for places in (step.operands, step.results)
        )
        self.host_steps.append(HostStep(operands, results, len(function.symbols), function))

    def _exchange(self, words: Sequence[Int]) -> None:
        for position, word in enumerate(words, start=self.exchange_word):
            self._context[position] = word

    def _port(self, name: str, place: View | Value) -> Port:
        shape = tuple(str(dim) if isinstance(dim, Expr) else dim for dim in place.shape)
        spec = TensorSpec(name, place.type.dtype, shape)
        if isinstance(place, View):
            return Port(spec, self._slots.get(place.buffer, -1))
        key = self._object_keys.setdefault(place, len(self._object_keys))
        if place.array is not None:
            self.constants[key] = place.array
        return Port(spec, key, in_memory=False)

    def _stop(self, message: str, dimension: str = "") -> None:
        with self.f.when(self._context[Context.STATUS].equals(Status.OK)):
            self._context[Context.STATUS] = self.image.status(message, dimension)
        self.f.exit()

    def _stop_on_overflow(self) -> None:
        if (overflow := self._sizes.take_overflow()) is not None:
            with self.f.when(overflow):
                self._stop("a size is too large to compute with")

    def _leave_if_failed(self) -> None:
        with self.f.when(self._context[Context.STATUS].differs(Status.OK)):
            self.f.exit()


def _assigned(step: Step) -> Sequence[Symbol]:
    match step:
        case Assign():
            return list(step.sizes)
        case Read():
            return step.symbols
        case Host():
            return step.node.op.defines
    return ()


def _exchange_size(schedule: Schedule) -> int:
    def words(places: Sequence[View | Value]) -> int:
        shapes: list[Dim] = [dim for place in places for dim in place.shape]
        return len(places) + len(shapes) + sum(len(dims.symbols_of(dim)) for dim in shapes)

    hosts = (step for step in flattened(schedule.steps) if isinstance(step, Host))
    needs = (words(h.operands + h.results) + len(h.node.op.mentions) + len(h.node.op.defines) for h in hosts)
    return max([words(list(schedule.outputs.values())), *needs])


def _literal(text: str) -> str:
    """Names from the model must not be taken for placeholders."""
    return text.replace("{", "{{").replace("}", "}}")
