"""Chooses a precision for each layer: the most gain for which the measured error stays within a tolerance.

Rounding errors of different layers are about independent, so their squares add up. That gives a
prediction to choose by. A plan is only ever accepted on its own measured error.
"""

import math
import statistics
import time
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fusewright.progress import shown

#: Layers are measured in groups of neighbours where singly would take longer than this.
SENSITIVITY_SECONDS = 20
MIN_GROUPS = 8
MAX_ATTEMPTS = 6
#: As parts of the tolerance: the error that an attempt aims for, and one that is near enough to stop at.
AIM, NEAR = 0.9, 0.75
#: How many standard deviations of its logarithm the error of an unseen input may lie above the mean. From
#: eight samples of a log-normal error, one input in a thousand lies further.
DEVIATIONS = 5
#: An error this many times below the largest says nothing of how large errors get. It also caps the margin.
MAX_SPREAD = 50


@dataclass(frozen=True)
class Option[Layer: Hashable]:
    layer: Layer
    precision: str
    #: What it saves over f32, in any unit, such as seconds.
    gain: float


@dataclass(frozen=True)
class Outcome[Layer: Hashable]:
    #: The layers that are not in f32. Empty if no option fits the tolerance.
    plan: Mapping[Layer, str]
    #: The largest on the samples.
    error: float
    #: The error of each layer alone in each precision, if the search had to measure that.
    sensitivity: Mapping[tuple[Layer, str], float]


def expected_error(errors: Sequence[float]) -> float:
    """A bound for inputs like the samples. The fewer those are, and the more they differ, the wider it is."""
    bound = max(errors) * (1 + 1 / math.sqrt(len(errors)))
    logarithms = [math.log(error) for error in errors if bound / MAX_SPREAD < error < math.inf]
    if len(logarithms) < 2:
        return bound
    highest = statistics.mean(logarithms) + DEVIATIONS * statistics.stdev(logarithms)
    return max(bound, min(math.exp(highest), MAX_SPREAD * max(errors)))


def search[Layer: Hashable](
    options: Iterable[Option[Layer]],
    errors: Callable[[Mapping[Layer, str], Sequence[int]], Sequence[float]],
    sample_count: int,
    tolerance: float,
) -> Outcome[Layer]:
    """`errors(plan, numbers)` runs a plan on those samples. It gives infinity for a wrong shape or a NaN."""
    useful, everything = [option for option in options if option.gain > 0], range(sample_count)
    if not useful:
        return Outcome({}, 0.0, {})
    fastest = _best(useful, dict.fromkeys(useful, 0.0), 0)
    measured = errors(_plan(fastest), everything)
    if expected_error(measured) <= tolerance:
        return Outcome(_plan(fastest), max(measured), {})

    worst = int(np.argmax(measured))
    squares = _squared_sensitivity(useful, lambda trial: errors(trial, [worst])[0])
    sensitivity = {(option.layer, option.precision): math.sqrt(square) for option, square in squares.items()}
    allowance = (tolerance / expected_error([1.0] * sample_count)) ** 2
    best, tried = Outcome({}, 0.0, sensitivity), {frozenset(fastest): measured}
    passing, failing = 0.0, math.inf  # The nearest allowances on either side
    for _ in shown(range(MAX_ATTEMPTS), "Trying plans"):
        chosen = _within(useful, squares, allowance)
        if chosen and frozenset(chosen) not in tried:
            tried[frozenset(chosen)] = errors(_plan(chosen), everything)
        measured = tried.get(frozenset(chosen), [0.0])
        if (expected := expected_error(measured)) > tolerance:
            allowance = failing = min(sum(map(squares.__getitem__, chosen)), allowance)
        else:
            best, passing = Outcome(_plan(chosen), max(measured), sensitivity), allowance
            if expected > NEAR * tolerance:
                break
        # The aim is just below the tolerance, and between what has passed and what has failed.
        allowance *= min(max(AIM * tolerance / max(expected, 1e-30), 0.25), 2) ** 2
        if not passing < allowance < failing:
            allowance = math.sqrt(passing * failing)
    return best


def _squared_sensitivity[Layer: Hashable](
    options: Sequence[Option[Layer]], error: Callable[[Mapping[Layer, str]], float]
) -> dict[Option[Layer], float]:
    began = time.perf_counter()
    error(_plan(options[:1]))
    trials = max(SENSITIVITY_SECONDS / (time.perf_counter() - began + 1e-9), MIN_GROUPS)
    size, groups = math.ceil(len(options) / trials), []
    for precision in dict.fromkeys(option.precision for option in options):
        alike = [option for option in options if option.precision == precision]
        groups += [alike[start : start + size] for start in range(0, len(alike), size)]
    squares: dict[Option[Layer], float] = {}
    for group in shown(groups, "Measuring each layer's error"):
        squares |= dict.fromkeys(group, error(_plan(group)) ** 2 / len(group))
    return squares


def _within[Layer: Hashable](
    options: Sequence[Option[Layer]], squares: Mapping[Option[Layer], float], allowance: float
) -> list[Option[Layer]]:
    """Puts the lowest price on error at which the layers' own best choices fit the allowance."""
    affordable = [option for option in options if squares[option] <= allowance]
    low, high = -200.0, 200.0  # Logarithms of the price
    while high - low > 1e-3:
        middle = (low + high) / 2
        fits = sum(map(squares.__getitem__, _best(affordable, squares, math.exp(middle)))) <= allowance
        low, high = (low, middle) if fits else (middle, high)
    chosen = {option.layer: option for option in _best(affordable, squares, math.exp(high))}
    # What is left over goes to options that the price shut out.
    left = allowance - sum(map(squares.__getitem__, chosen.values()))
    for option in sorted(affordable, key=lambda option: squares[option] / option.gain):
        present = chosen.get(option.layer)
        cost = squares[option] - (squares[present] if present else 0)
        if cost <= left and option.gain > (present.gain if present else 0):
            chosen[option.layer], left = option, left - cost
    return list(chosen.values())


def _best[Layer: Hashable](
    options: Iterable[Option[Layer]], squares: Mapping[Option[Layer], float], price: float
) -> list[Option[Layer]]:
    """For each layer, the option whose gain is furthest above the price of its error, if any is."""
    worth = {option: option.gain - price * squares[option] for option in options}
    return list({o.layer: o for o in sorted(worth, key=worth.__getitem__) if worth[o] > 0}.values())


def _plan[Layer: Hashable](options: Iterable[Option[Layer]]) -> dict[Layer, str]:
    return {option.layer: option.precision for option in options}
