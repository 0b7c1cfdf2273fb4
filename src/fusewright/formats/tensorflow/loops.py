"""A `While` of TensorFlow or TFLite as a `Loop`.

Both pass everything through the loop's variables. A trial reading of the body tells what each one is for:
what never changes becomes a capture, counters give the number of iterations, and a list that gets one
element in each iteration becomes stacked rows. Only the rest is state.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce

from fusewright.errors import UnsupportedError
from fusewright.formats.building import Builder, Step
from fusewright.formats.tensorflow.lists import Item, TensorList
from fusewright.ir import Dim, Shape, Value, dims
from fusewright.ir.types import UNKNOWN, DType
from fusewright.ops.elementwise import add, bit_and, cast, less
from fusewright.ops.folding import fold_expression
from fusewright.ops.sizes import contents, sizes

#: Reads a nested graph with the builder that it is given.
type Nested = Callable[[Builder, Sequence[Item]], Sequence[Item]]


@dataclass(frozen=True)
class _Roles:
    """Each variable is given by its position."""

    fixed: list[int]
    #: The number of iterations, if counters alone decide it. If not, the next two are empty.
    count: Dim | None
    #: The first value of each variable that grows by one.
    counters: dict[int, int]
    stacked: list[int]
    #: The shape and the type of an element, for each list that the body writes.
    elements: dict[int, tuple[Shape, DType]]


def while_loop(
    step: Step,
    builder: Builder,
    first: Sequence[Item],
    condition: Nested,
    body: Nested,
    *,
    slices_by_counter: bool = False,
) -> list[Item]:
    """The variables after the last iteration.

    TFLite spells a list as slices up to a counter and after it. With the counter as a size, theirs add up.
    """
    roles = _roles(step, first, condition, body)
    carried = [n for n in range(len(first)) if n not in (*roles.fixed, *roles.counters, *roles.stacked)]
    captured = [n for n in roles.fixed if _held(first[n])]

    def tensors(items: Sequence[Item], chosen: Sequence[int]) -> list[Value]:
        return [_tensor(items[n], roles.elements.get(n)) for n in chosen]

    def items_from(chosen: Sequence[int], values: Sequence[Value], others: Sequence[Item]) -> list[Item]:
        given = {n: _like(first[n], value) for n, value in zip(chosen, values)}
        return [given.get(n, other) for n, other in enumerate(others)]

    def iterate(inner: Builder, iteration: Value, state: list[Value], captures: list[Value]) -> list[Value]:
        before = items_from([*carried, *captured], [*state, *captures], [_emptied(item) for item in first])
        if slices_by_counter and roles.counters:
            (iteration,) = inner.read(step.name, "While", [iteration], [], partial(_as_size, iteration))
        for n, start in roles.counters.items():
            before[n] = fold_expression(
                cast(iteration + start if start else iteration, _tensor(first[n]).dtype)
            )
        after = body(inner, before)
        proceed = tensors(condition(inner, after), [0]) if roles.count is None else []
        rows = (item.writes[0][1] for n in roles.stacked if isinstance(item := after[n], TensorList))
        return [*proceed, *tensors(after, carried), *rows]

    operands = tensors(first, carried), tensors(first, captured)
    if roles.count is None:
        results = step.loop(_tensor(condition(builder, first)[0]), *operands, iterate)
    else:
        results = step.scan(roles.count, *operands, iterate)
    last = items_from([*carried, *roles.stacked], results, first)
    for n, start in roles.counters.items():
        last[n] = sizes(start + (roles.count or 0), _tensor(first[n]).dtype)
    return last


def _as_size(count: Value, step: Step) -> Value:
    return sizes(step.count(count))


def _roles(step: Step, first: Sequence[Item], condition: Nested, body: Nested) -> _Roles:
    trial = Builder("trial")
    before = [_like(item, Value(_tensor(item).type)) if _held(item) else _emptied(item) for item in first]
    after, (proceed,) = body(trial, before), condition(trial, before)
    step.require.that(len(after) == len(before), "a body that gives all of its variables")
    fixed = [n for n in range(len(first)) if after[n] is before[n]]
    numbers = {n: item.scalar for n, item in enumerate(first) if isinstance(item, Value) and not item.rank}
    counters = {
        n: start for n, start in numbers.items() if type(start) is int and _is_next(after[n], before[n])
    }
    starts = {before[n]: start for n, start in counters.items()}
    count = _count(step, _tensor(proceed), starts, {before[n]: first[n] for n in fixed})
    written = {n: item for n, item in enumerate(after) if isinstance(item, TensorList) and item.writes}
    stacked = [
        n
        for n, item in written.items()
        if len(item.writes) == 1
        and not item.reads
        and item.reads is getattr(before[n], "reads", None)
        and starts.get(item.writes[0][0]) == 0
        and item.length == count
    ]
    elements = {n: (item.writes[0][1].shape, item.writes[0][1].dtype) for n, item in written.items()}
    return _Roles(fixed, count, {} if count is None else counters, stacked, elements)


def _is_next(after: Item, before: Item) -> bool:
    if not isinstance(after, Value) or after.op != add or before not in after.operands:
        return False
    return any(operand.scalar == 1 and not operand.rank for operand in after.operands)


def _count(step: Step, proceed: Value, starts: dict[Item, int], fixed: dict[Item, Item]) -> Dim | None:
    """The number of iterations, if the condition only demands that counters stay below fixed limits."""
    if proceed.op == bit_and:
        tests = (operand for operand in proceed.operands if operand.scalar is not True)
        counts = [_count(step, test, starts, fixed) for test in tests]
        known = [count for count in counts if count is not None]
        return reduce(dims.minimum, known) if known and len(known) == len(counts) else None
    if proceed.op != less or proceed.operands[0] not in starts:
        return None
    counter, limit = proceed.operands
    if limit not in fixed and contents(limit) is None:
        return None
    (end,) = step.as_sizes(_tensor(fixed.get(limit, limit)))
    return dims.maximum(end - starts[counter], 0)


def _held(item: Item) -> bool:
    """Whether there is a tensor to pass. A list that nothing was written to has none."""
    return isinstance(item, Value) or bool(item.values)


def _emptied(item: Item) -> Item:
    return TensorList(item.length) if isinstance(item, TensorList) else item


def _like(item: Item, tensor: Value) -> Item:
    return TensorList(item.length, tensor) if isinstance(item, TensorList) else tensor


def _tensor(item: Item, element: tuple[Shape, DType] | None = None) -> Value:
    def blank() -> tuple[Shape, DType]:
        if element is None or element[1] == UNKNOWN.dtype:
            raise UnsupportedError("with a list whose elements have an unknown shape")
        return element

    return item if isinstance(item, Value) else item.stacked(blank)
