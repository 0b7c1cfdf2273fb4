"""A fused region: for each point of a domain, a graph of scalar terms gives one element of the output."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from fusewright.ir import Dim, Shape, dims
from fusewright.lowering.memory import View
from fusewright.lowering.terms import Apply, Index, Load, Term, Total, walk
from fusewright.ops.elementwise import Arithmetic, Elementwise, add, mul


@dataclass(frozen=True)
class Bound:
    """A tap counts where `0 <= index[axis] * stride + tap * dilation - before < extent`."""

    axis: int
    before: Dim
    extent: Dim
    #: The most that any window reaches past either end.
    overhang: tuple[int, int]


@dataclass(frozen=True)
class Taps:
    """One axis that a core sums over, and how it steps through the data and the weights."""

    count: Dim
    data_stride: Dim
    weight_stride: Dim
    #: For a window: how it moves from point to point, and how far apart its taps are, in positions.
    stride: int = 1
    dilation: int = 1
    bound: Bound | None = None


@dataclass(frozen=True, eq=False)
class Core(Term):
    """The costly part of a region, of which it has at most one. The other terms are its epilogue."""

    data: View
    weights: View | None
    taps: tuple[Taps, ...]

    @property
    def views(self) -> Sequence[View]:
        return (self.data, self.weights) if self.weights else (self.data,)

    @property
    def counts(self) -> Shape:
        return tuple(taps.count for taps in self.taps)

    @property
    def depth(self) -> Dim:
        return dims.product(self.counts)


@dataclass(frozen=True, eq=False)
class Contraction(Core):
    """A sum of products in which all points along the last axis share their data: matmul, convolution."""

    weights: View
    #: The name of the node, by which a precision is chosen for it.
    layer: str = field(default="", kw_only=True)

    @property
    def precision(self) -> str:
        """What is multiplied, as reports name it."""
        return self.dtype.name.replace("float", "f")


@dataclass(frozen=True, eq=False)
class IntegerContraction(Contraction):
    """Sums in 32 bits the products of bytes, less `zero`, and of stored weights. Padding counts as 0."""

    zero: View

    @property
    def views(self) -> Sequence[View]:
        return self.data, self.weights, self.zero

    @property
    def precision(self) -> str:
        return "int8"


@dataclass(frozen=True, eq=False)
class DequantizingContraction(Contraction):
    """A matrix product with stored bytes, each of which stands for `(weight − zero) · scale`."""

    #: Constants, as `[blocks, columns]`. A block is this many steps of the sum.
    scales: View
    zeros: View
    block: int

    @property
    def precision(self) -> str:
        return f"{super().precision}, quantized weights"


@dataclass(frozen=True, eq=False)
class Window(Core):
    """Each point along the last axis has data of its own: pooling, and depthwise convolution.

    The taps are those of the axes between the first and the last, in order.
    """

    combine: Arithmetic


@dataclass(frozen=True, eq=False)
class Attending(Core):
    """A contraction whose data is the softmax, along the last axis, of a region that is never stored."""

    weights: View
    scores: Region
    #: The core of `scores`.
    product: Contraction
    zeroes_nan: bool

    @property
    def views(self) -> Sequence[View]:
        return (*self.scores.inputs, self.weights)


@dataclass(frozen=True, eq=False)
class Region:
    #: Has the shape of the domain. A region that reduces may have stride 0 along the reduced axes.
    output: View
    result: Term
    reduced: tuple[int, ...] = ()
    #: The node that gives the output, and the operators fused here.
    name: str = ""
    operators: tuple[str, ...] = ("Copy",)
    #: Why it is not part of the region that reads its output.
    unfused: str = ""

    @classmethod
    def copy(cls, source: View, destination: View, name: str = "") -> Region:
        return cls(destination, Load(source.buffer.dtype, source), name=name)

    @property
    def domain(self) -> Shape:
        return self.output.shape

    @cached_property
    def terms(self) -> list[Term]:
        return list(walk([self.result]))

    @property
    def core(self) -> Core | None:
        return next((term for term in self.terms if isinstance(term, Core)), None)

    @property
    def totals(self) -> list[Total]:
        return [term for term in self.terms if isinstance(term, Total)]

    @property
    def inputs(self) -> list[View]:
        return [view for term in self.terms for view in term.views]

    @property
    def epilogue_views(self) -> list[View]:
        return [self.output, *(term.view for term in self.terms if isinstance(term, Load))]

    @property
    def indexed_axes(self) -> set[int]:
        return {term.axis for term in self.terms if isinstance(term, Index)}

    @property
    def traffic(self) -> Dim:
        """About how many bytes are read and written, counting each once."""
        counts = [(view, view.reach) for view in self.epilogue_views]
        if core := self.core:
            channels = core.taps[-1].count if isinstance(core, Contraction) else 1
            counts.append((core.data, core.data.reach * channels))
            counts += [(core.weights, core.weights.reach * core.depth)] if core.weights else []
        return sum(count * view.buffer.dtype.itemsize for view, count in counts)

    @property
    def flops(self) -> Dim:
        """The arithmetic of the core, done directly."""
        if (core := self.core) is None:
            return 0
        own = dims.product(self.domain) * core.depth * (2 if core.weights else 1)
        return own + core.scores.flops if isinstance(core, Attending) else own

    def is_sole_use(self, term: Term, op: Elementwise) -> bool:
        """Whether the term applies `op`, and only one other reads it."""
        return isinstance(term, Apply) and term.op == op and self._uses[term] == 1

    def multiply_add(self, term: Apply) -> tuple[Term, ...] | None:
        """The two factors and the addend, if the term may be computed with one rounding.

        A product with other uses must round the same way in all of them.
        """
        if term.op == add:
            for product, addend in (term.arguments, term.arguments[::-1]):
                if self.is_sole_use(product, mul):
                    return *product.operands, addend
        return None

    def with_core(self, core: Term) -> Region:
        """The same epilogue, of another term."""
        new: dict[Any, Term] = {self.core: core}

        def renewed(part: Any) -> Any:
            return tuple(map(renewed, part)) if isinstance(part, tuple) else new.get(part, part)

        for term in self.terms:
            if any(operand in new for operand in term.operands):
                new[term] = replace(term, **{name: renewed(part) for name, part in vars(term).items()})
        return replace(self, result=new[self.result])

    @cached_property
    def _uses(self) -> Counter[Term]:
        return Counter(operand for term in self.terms for operand in term.operands)
