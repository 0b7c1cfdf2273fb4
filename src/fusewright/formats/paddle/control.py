"""`if` and `while`. What their blocks assign to the variables around them becomes further results.

Paddle lets a variable be undefined, or an empty list, on one path. Such a variable gets a placeholder of
the type that the other path gives it, which means reading the blocks again once that type is known.
"""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import replace
from functools import partial

from fusewright.errors import UnsupportedError
from fusewright.formats.building import Builder, Step
from fusewright.formats.paddle.flow import operands_of
from fusewright.formats.paddle.lists import Item, TensorList, rebuilt, tensors_of
from fusewright.formats.paddle.program import Block, Operation
from fusewright.ir import Dim, Symbol, Value, dims
from fusewright.ir.types import BOOL, UNKNOWN
from fusewright.ops.arrays import full
from fusewright.ops.elementwise import cast
from fusewright.ops.movement import Expand, reshape

type RunNested = Callable[[Builder, Block, dict[str, Item], Sequence[str]], list[Item]]
type Arm = Callable[[Builder, list[Item]], list[Item]]

#: What Paddle 2 fills a variable with that Python would not have defined yet.
_UNDEFINED = 1.77113e27
#: Each reading settles a type, and can unsettle those that are computed from it.
_MAX_READINGS = 8


class _Disagreement(Exception):
    """Two paths give a variable different kinds of values. Their common kind has been noted."""


class _Agreement:
    """The kind of value that each result has on all paths."""

    def __init__(self, outer: Sequence[Item]) -> None:
        self._examples: dict[int, Item] = {}
        self._visible: set[Symbol] = {
            symbol for value in tensors_of(outer) for size in value.shape for symbol in dims.symbols_of(size)
        }

    def conformed(self, items: Sequence[Item], unread: Container[int] = ()) -> list[Item]:
        """Those at the `unread` positions count as missing if they are of another kind."""
        examples = [self._examples.get(at, item) for at, item in enumerate(items)]
        return [
            self._like(None if at in unread and _kind(item) != _kind(example) else item, example)
            for at, (item, example) in enumerate(zip(items, examples))
        ]

    def check(self, firsts: Sequence[Item], seconds: Sequence[Item]) -> None:
        if any(value.type == UNKNOWN for value in tensors_of([*firsts, *seconds])):
            return
        pairs = enumerate(zip(firsts, seconds, strict=True))
        if differing := {at: self._common(a, b) for at, (a, b) in pairs if _kind(a) != _kind(b)}:
            self._examples.update(differing)
            raise _Disagreement

    def _common(self, a: Item, b: Item) -> Item:
        common = a if _is_missing(b) else b
        if not isinstance(common, TensorList):
            return common
        heights = {each.height for each in (a, b) if isinstance(each, TensorList) and each.joined}
        is_uniform = len(heights) == 1 and common.height is not None and self._is_visible(common.height)
        return common if is_uniform else replace(common, height=None)

    def _like(self, item: Item, example: Item) -> Item:
        if item is example:
            return item
        if isinstance(example, TensorList) and example.joined:
            if isinstance(item, TensorList) and item.joined:
                return item if example.height is not None else replace(item, height=None)
            return replace(example, joined=self._placeholder(example.joined)).emptied()
        if not isinstance(example, Value) or _is_missing(example):
            return item
        if not isinstance(item, Value) or _is_missing(item):
            return self._placeholder(example)
        if item.type.size == example.type.size == 1:  # Paddle mixes scalars with vectors of one element.
            return reshape(item, example.shape)
        return item

    def _placeholder(self, example: Value) -> Value:
        return full(tuple(size if self._is_visible(size) else 0 for size in example.shape), 0, example.dtype)

    def _is_visible(self, size: Dim) -> bool:
        return dims.symbols_of(size) <= self._visible


def _kind(item: Item) -> object:
    if isinstance(item, TensorList):
        return _kind(item.joined), item.height, item.has_scalars
    return item and (item.dtype, item.rank)


def _is_missing(item: Item) -> bool:
    if not isinstance(item, Value):
        return item is None or item.joined is None
    fill = (item.operands[0] if isinstance(item.op, Expand) else item).scalar
    return isinstance(fill, float) and abs(fill / _UNDEFINED - 1) < 1e-6


def _settled(attempt: Callable[[], list[Item]]) -> list[Item]:
    for _ in range(_MAX_READINGS):
        try:
            return attempt()
        except _Disagreement:
            continue
    raise UnsupportedError("a variable's rank or element type depends on the path taken")


def choose(step: Step, condition: Value, captures: Sequence[Item], then: Arm, otherwise: Arm) -> list[Item]:
    """The results of one of two arms, each of which is given what stands for `captures` in it."""
    agreement = _Agreement(captures)

    def attempt() -> list[Item]:
        given: list[list[Item]] = []

        def read(arm: Arm, builder: Builder, inner: list[Value]) -> list[Value]:
            given.append(agreement.conformed(arm(builder, rebuilt(captures, inner))))
            agreement.check(given[0], given[-1])
            return tensors_of(given[-1])

        arms = partial(read, then), partial(read, otherwise)
        results = step.branch(cast(condition, BOOL), tensors_of(captures), *arms)
        return rebuilt(given[0], results)

    return _settled(attempt)


def read_if(step: Step, operation: Operation, variables: Mapping[str, Item], run: RunNested) -> list[Item]:
    reads, assigns = operation.captures, operation.assigns
    (condition,) = tensors_of(map(variables.get, operands_of(operation)))

    def arm(block: Block) -> Arm:
        return lambda builder, inner: run(builder, block, dict(zip(reads, inner)), assigns)

    then, otherwise, *_ = map(arm, [*operation.blocks, Block(())])
    return choose(step, condition, [variables.get(name) for name in reads], then, otherwise)


def read_while(step: Step, operation: Operation, variables: Mapping[str, Item], run: RunNested) -> list[Item]:
    (block,), assigns = operation.blocks, operation.assigns
    reads = [name for name in operation.captures if name not in assigns]
    condition, *initial = map(variables.get, [*operands_of(operation), *assigns])
    captures = [variables.get(name) for name in reads]
    # Paddle 2 starts a variable that the body only assigns with a dummy of any type.
    unread = {at for at, name in enumerate(assigns, len(block.arguments)) if name not in operation.captures}
    agreement = _Agreement([*initial, *captures])

    def attempt() -> list[Item]:
        state = agreement.conformed(initial, unread)

        def body(builder: Builder, _: Value, before: list[Value], inner: list[Value]) -> list[Value]:
            visible = dict(zip(reads, rebuilt(captures, inner)))
            visible.update(zip([*block.arguments, *assigns], rebuilt(state, before), strict=True))
            proceed, *after = run(builder, block, visible, assigns)
            after = agreement.conformed(after)
            agreement.check(state, after)
            return tensors_of([proceed, *after])

        (first,) = tensors_of([condition])
        return rebuilt(state, step.loop(first, tensors_of(state), tensors_of(captures), body))

    return _settled(attempt)
