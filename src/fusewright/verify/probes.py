"""Inputs that are legal for a graph, and built to expose a wrong rewrite."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from fusewright.errors import InputError
from fusewright.formats.network import Network, bound_sizes
from fusewright.ir import Array, Expr, Symbol, Value, dims
from fusewright.ir.dims import Substitution
from fusewright.ir.types import BOOL, UNKNOWN, is_float, value_range
from fusewright.verify.roles import Role, roles_of
from fusewright.verify.sizes import SizeSolver

Feed = dict[str, Array]
Sample = Mapping[str, npt.ArrayLike]
Shapes = Mapping[str, Sequence[int]]

_IMAGE_RANK = 4
_MAX_COUNT = 8


@dataclass(frozen=True)
class Recipe:
    batch: int
    #: The first size of an axis of an image, and of any other axis. Each further one is larger by its step.
    side: int
    length: int
    steps: tuple[int, int] = (32, 2)
    #: The spread of floats. Without one, all values are harmless: floats lie in (0, 1) and integers are 1.
    spread: float | None = 1.0
    empty_caches: bool = False
    hides_a_row: bool = False


#: Mistakes of layout go silent where sizes are equal, others where they differ, and others again at 1.
RECIPES = (
    Recipe(2, 64, 13, hides_a_row=True),
    Recipe(3, 32, 3, steps=(0, 0), spread=4.0),
    Recipe(1, 1, 1, steps=(0, 0), empty_caches=True),
)
#: For a model that refuses those, or answers them with NaN.
FALLBACKS = (
    Recipe(1, 224, 128, steps=(0, 0)),
    Recipe(2, 64, 13, spread=None),
    Recipe(1, 32, 4, steps=(0, 0), spread=None),
    Recipe(1, 256, 512, steps=(0, 0), spread=None),
    Recipe(1, 1, 1, steps=(0, 0), spread=None),
)


class Probes:
    """Holds all that it needs of the graph, which may be rewritten afterwards."""

    def __init__(self, network: Network, test_shapes: Shapes) -> None:
        graph = network.graph
        self._inputs = {value.name: value for value in graph.inputs}
        self._optional, self._element_types = network.defaults.keys(), network.element_types
        self._roles, self._solver = roles_of(graph), SizeSolver(graph)
        self._test_shapes = test_shapes
        bound_sizes(graph, test_shapes)
        self._graph = graph

    def missing(self, given: Sample) -> list[str]:
        """The inputs that cannot be made up."""
        return [
            name
            for name, value in self._inputs.items()
            if name not in given
            and name not in self._optional
            and (
                self._element_types.get(name, np.dtype(object)).hasobject
                or (value.type == UNKNOWN and name not in self._test_shapes)
            )
        ]

    def feeds(self, recipes: Sequence[Recipe], sample: Sample | None = None, seed: int = 0) -> Iterator[Feed]:
        """One for each recipe, with the inputs in `sample` as they are."""
        given = {name: np.asarray(data) for name, data in (sample or {}).items()}
        if unknown := given.keys() - self._inputs.keys():
            raise InputError(f"the model has no input {min(unknown)!r}; its inputs are {list(self._inputs)}")
        shapes = {**self._test_shapes, **{name: array.shape for name, array in given.items()}}
        fixed = bound_sizes(self._graph, shapes)
        for number, recipe in enumerate(recipes):
            bind = Substitution(self._solver.near(self._wishes(recipe), fixed))
            random, feed = np.random.default_rng([seed, number, recipe.side]), dict(given)
            for name, value in self._inputs.items():
                if name not in given and name not in self._optional:
                    shape = shapes.get(name) or [dims.as_number(bind(dim)) for dim in value.shape]
                    draw = _Draw(random, tuple(shape), recipe, number)
                    feed[name] = np.asarray(self._values(value, draw, bind), self._element_types[name])
            yield feed

    def _wishes(self, recipe: Recipe) -> dict[Symbol, int]:
        growing = {dim.atom for role in self._roles.values() for dim in role.growing if isinstance(dim, Expr)}
        wishes, side, length = {}, recipe.side, recipe.length
        for symbol, (axis, rank) in self._solver.places.items():
            if axis == 0 and rank > 1:
                wishes[symbol] = recipe.batch
            elif recipe.empty_caches and symbol in growing:
                wishes[symbol] = 0
            elif rank == _IMAGE_RANK and axis > 1:
                wishes[symbol], side = side, min(side + recipe.steps[0], 2 * recipe.side)
            else:
                wishes[symbol], length = length, length + recipe.steps[1]
        return wishes

    def _values(self, value: Value, draw: "_Draw", bind: Substitution) -> Array:
        role, dtype = self._roles[value.name], self._element_types[value.name]
        if is_float(dtype):
            return draw.floats(role)
        if limits := [size for dim in role.indexed if isinstance(size := bind(dim), int)]:
            return draw.integers(0, min(*limits, int(value_range(dtype)[1])))
        if dtype.itemsize == 1 and dtype != BOOL and not role.decides_sizes:
            low, high = value_range(dtype)
            return draw.integers(int(low), int(high) + 1)
        if dtype == BOOL or role.is_mask or role.landmarks:
            return draw.choices(role)
        return draw.integers(1, _MAX_COUNT)


@dataclass(frozen=True)
class _Draw:
    random: np.random.Generator
    shape: tuple[int, ...]
    recipe: Recipe
    #: Successive recipes take a flag through its values in turn.
    turn: int

    def floats(self, role: Role) -> Array:
        if role.decides_sizes or self.recipe.spread is None:
            return self.random.uniform(0.5, 1, self.shape)
        return self.random.standard_normal(self.shape, np.float32) * self.recipe.spread

    def integers(self, low: int, high: int) -> Array:
        if self.recipe.spread is None or high <= low:
            return np.full(self.shape, low)
        return self.random.integers(low, high, self.shape)

    def choices(self, role: Role) -> Array:
        """The values that the graph looks for, and one that it does not."""
        known = list(dict.fromkeys(map(int, role.landmarks))) or [1]
        others = (n for n in (known[0] // 2, known[0] + 1, max(known) + 1) if n not in known)
        choices = [*known, next(others)]
        if self.recipe.spread is None or np.prod(self.shape) == 1:
            return np.full(self.shape, choices[self.turn % len(choices) if self.recipe.spread else 0])
        drawn = self.random.choice(choices, self.shape)
        if self.recipe.hides_a_row and len(self.shape) > 1 and self.shape[0] > 1:
            drawn[-1] = min(choices)
        return drawn
