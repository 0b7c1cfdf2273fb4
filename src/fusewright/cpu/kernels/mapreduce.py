"""Any region without a core: elementwise work, gathers, pads and copies, around any number of reductions."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial, reduce

from fusewright.cpu.kernels import scalars
from fusewright.cpu.kernels.kernel import Kernel, Launch, Options, Vectors, strips
from fusewright.cpu.kernels.terms import Point, Terms, cost_of
from fusewright.cpu.lang import minimum, select
from fusewright.cpu.lang.memory import register_type
from fusewright.ir import Dim, dims
from fusewright.lowering.axes import Axis, merge_axes
from fusewright.lowering.region import Region
from fusewright.lowering.terms import Index, Load, Term, Total, walk
from fusewright.ops.reduction import identity

#: The elements of a long axis that make one unit of work.
CHUNK = 2048
#: Independent chains hide the latency of a reduction's additions, or of a long function.
STREAMS = 4
#: A long sum adds this many terms at a time to a sum of their own, or it would lose the later ones.
RUN = 256


def map_reduce(region: Region, options: Options) -> Launch:
    return _MapReduce(region, options).generate()


class _MapReduce:
    def __init__(self, region: Region, options: Options) -> None:
        self.region, self.k = region, Kernel(options)
        self.terms = Terms(self.k, region)
        self.totals = region.totals
        views, apart = region.epilogue_views, region.indexed_axes
        self.kept = merge_axes(
            (a for a in range(len(region.domain)) if a not in region.reduced), views, apart
        )
        self.reduced = merge_axes(region.reduced, views, apart)
        stored = [term.dtype for term in region.terms if isinstance(term, Load)] + [region.result.dtype]
        self.width = max(map(options.isa.lanes, stored))
        self.vector = min(reversed(self.kept + self.reduced), key=self._cost_along, default=None)
        self.streams = STREAMS if self.totals or self.terms.has_long_function else 1

    def generate(self) -> Launch:
        units = self._across_kept() if self.vector in self.kept else self._one_at_a_time()
        self.terms.report_faults()
        points = dims.product(self.region.domain)
        cycles = dims.ceildiv(points, self.width) * (self.terms.cost // 2 + 2 + len(self.totals))
        return self.k.launch("map-reduce", units, cycles, self._operations())

    def _operations(self) -> Dim:
        """What follows the totals is done once for each result."""
        summed, results = cost_of(walk(self.region.totals)), self.region.output.reach
        return dims.product(self.region.domain) * summed + results * (cost_of(self.region.terms) - summed)

    def _cost_along(self, axis: Axis) -> float:
        """The instructions for each element, were the lanes to run along `axis`."""
        accesses = [(self.region.output, axis in self.reduced and self._writes_once)]
        for load in (term for term in self.region.terms if isinstance(term, Load)):
            accesses.append((load.view, False))
            if any(_varies(lookup, axis.inner) for lookup, _ in load.lookups):
                accesses += [(self.region.output, False)] * self.width
        scattered = sum(
            self.width * (2 if view is self.region.output else 1)
            for view, skipped in accesses
            if not skipped and abs(self.k.estimate(view.strides[axis.inner])) > 1
        )
        size = max(self.k.estimate(axis.size), 1)
        vectors = dims.ceildiv(size, self.width)
        across = 6 * len(self.totals) if axis in self.reduced else 0
        return ((self.terms.cost + len(accesses) + scattered) * vectors + across) / size

    @property
    def _writes_once(self) -> bool:
        """Whether the output has one element for each whole reduction."""
        return all(self.region.output.strides[axis.inner] == 0 for axis in self.reduced)

    def _across_kept(self) -> Dim:
        """The lanes are independent points, and each unit is a stretch of them."""
        k, axis = self.k, self.vector
        assert axis is not None
        # A few planes, such as an image's colours, go inside its rows: the next step splits by rows.
        outer = sorted(
            (a for a in self.kept if a is not axis),
            key=lambda a: isinstance(a.size, int) and a.inner == 1 and a.size <= 4,
        )
        vectors = Vectors(k, axis.size, self.width)
        streams = (
            min(self.streams, max(k.estimate(vectors.count), 1))
            if vectors.is_exact or vectors.overlaps
            else 1
        )
        stretch = streams * self.width if self.totals else CHUNK
        chunks = (
            dims.ceildiv(axis.size, stretch)
            if self.totals or k.estimate(axis.size) > CHUNK or not outer
            else 1
        )
        sizes = [k.size(other.size) for other in outer] + [k.size(chunks)] * (chunks != 1)
        with k.grid(sizes, k.begin, k.end) as place:
            coordinates = {other.inner: index for other, index in zip(outer, place)}
            first = place[-1] * stretch if chunks != 1 else 0
            last = minimum(first + stretch, vectors.size) if chunks != 1 else vectors.size
            with k.loop(first, last, streams * self.width) as start:
                starts = [vectors.at(start + n * self.width, clamp=n > 0) for n in range(streams)]
                self._finish(
                    [Point({**coordinates, axis.inner: at}, axis.inner, lanes) for at, lanes in starts]
                )
        return dims.product(other.size for other in outer) * chunks

    def _one_at_a_time(self) -> Dim:
        """The lanes, if any, run along a reduced axis, and each unit is one whole reduction."""
        with self.k.grid([self.k.size(axis.size) for axis in self.kept], self.k.begin, self.k.end) as place:
            self._finish([Point({axis.inner: index for axis, index in zip(self.kept, place)})])
        return dims.product(axis.size for axis in self.kept)

    def _finish(self, points: Sequence[Point]) -> None:
        """Each total takes one pass over the reduced axes, and so does an output that spans them."""
        for total in self.totals:
            self._reduce(total, points)
        if self._writes_once:
            self.terms.store(*points)
        else:
            for group in self._pass(points, self.streams if self.terms.has_long_function else 1):
                self.terms.store(*group)

    def _reduce(self, total: Total, points: Sequence[Point]) -> None:
        k, dtype, across = self.k, register_type(total.dtype), self.vector in self.reduced
        combine = partial(scalars.apply, k, total.combine, dtype)
        neutral = k.constant(identity(total.combine, dtype), dtype, self.width if self.vector else 1)
        sums, runs = (
            [k.variable(neutral) for _ in range(self.streams if across else len(points))] for _ in range(2)
        )

        def end_run() -> None:
            for whole, run in zip(sums, runs):
                whole.value, run.value = combine(whole.value, run.value), neutral

        for group in self._pass(points, self.streams, end_run):
            for point, value, run in zip(group, self.terms.values(total.term, group), runs):
                is_partial = across and point.lanes.used is not None
                run.value = combine(
                    run.value, select(point.lanes.mask(k), value, neutral) if is_partial else value
                )
        values = [whole.value for whole in sums]
        for point, value in zip(points, [reduce(combine, values).across(combine)] if across else values):
            point.values[total] = value

    def _pass(
        self, points: Sequence[Point], unroll: int, end_run: Callable[[], None] = lambda: None
    ) -> Iterator[list[Point]]:
        """Emits the body of a `for` over it within loops over the reduced axes."""
        k = self.k
        # Axes of size 1 are left out, so there may be none.
        *outer, inner = sorted(self.reduced, key=lambda axis: axis is self.vector) or [Axis(1, -1)]
        run = RUN * unroll * self.width if inner is self.vector else RUN
        size = inner.size if isinstance(inner.size, int) and inner.size <= 1 else k.argument(inner.size)
        with ExitStack() as loops:
            fixed = {axis.inner: loops.enter_context(k.loop(0, k.size(axis.size))) for axis in outer}
            first = 0 if dims.provably_le(inner.size, run) else loops.enter_context(k.loop(0, size, run))
            count = minimum(size - first, run)
            if inner is self.vector:
                for starts, lanes in strips(k, count, inner.size, self.width, unroll):
                    places = (fixed | {inner.inner: first + start} for start in starts)
                    yield [points[0].moved(place, inner.inner, lanes) for place in places]
            else:
                with k.loop(first, first + count) as index:
                    yield [p.moved(fixed | {inner.inner: index}, p.axis, p.lanes) for p in points]
            end_run()


def _varies(root: Term, axis: int) -> bool:
    return any(
        (isinstance(term, Index) and term.axis == axis) or any(view.strides[axis] != 0 for view in term.views)
        for term in walk([root])
    )
