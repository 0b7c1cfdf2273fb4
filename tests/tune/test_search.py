import math

import pytest

from fusewright.tune import search as searching
from fusewright.tune.search import Option, expected_error, search


def independent(sensitivity, calls=None):
    def errors(plan, numbers):
        if calls is not None:
            calls.append(plan)
        return [math.hypot(*(sensitivity[choice] for choice in plan.items()))] * len(numbers)

    return errors


def test_a_plan_that_fits_takes_one_trial():
    calls, options = [], [Option("a", "i16", 1), Option("a", "int8", 2), Option("b", "i16", 1)]
    errors = independent({("a", "int8"): 3e-4, ("b", "i16"): 4e-4}, calls)
    outcome = search(options, errors, 4, 1e-3)
    assert (outcome.plan, len(calls)) == ({"a": "int8", "b": "i16"}, 1)
    assert outcome.error == pytest.approx(5e-4)


def test_the_error_is_spent_where_it_gains_most():
    sensitivity = {("a", "i16"): 1e-5, ("a", "int8"): 5e-4, ("b", "i16"): 1e-5, ("b", "int8"): 5e-4}
    sensitivity |= {("c", "i16"): 1, ("d", "i16"): math.inf}
    gains = [1, 10, 1, 2, 100, 100]
    options = [Option(*choice, gain) for choice, gain in zip(sensitivity, gains)]
    assert search(options, independent(sensitivity), 4, 1e-3).plan == {"a": "int8", "b": "i16"}


def test_a_slower_option_is_never_taken():
    assert search([Option("a", "i16", -1)], independent({("a", "i16"): 0}), 1, 1).plan == {}


def test_errors_that_add_up_faster_than_predicted_are_caught():
    options = [Option(layer, "i16", 1) for layer in range(40)]
    outcome = search(options, lambda plan, numbers: [1e-4 * len(plan)] * len(numbers), 4, 1e-3)
    assert 0 < len(outcome.plan) <= 6


def test_a_plan_that_was_cut_too_far_grows_again():
    """Layers 0 and 1 are harmless alone, and ruinous together. They gain least, and so go first."""
    options = [Option(layer, "i16", 1 + layer) for layer in range(40)]

    def errors(plan, numbers):
        return [1.0 if {0, 1} <= plan.keys() else 1e-4 * math.sqrt(len(plan))] * len(numbers)

    assert 25 <= len(search(options, errors, 4, 1e-3).plan) < 40


def test_a_tolerance_that_nothing_meets_gives_no_plan():
    assert search([Option("a", "i16", 1)], independent({("a", "i16"): 1e-4}), 2, 1e-7).plan == {}


def test_slow_trials_measure_layers_in_groups(monkeypatch):
    monkeypatch.setattr(searching, "SENSITIVITY_SECONDS", 0)
    calls, sensitivity = [], {(layer, "i16"): 1.0 if layer == 3 else 1e-6 for layer in range(80)}
    outcome = search([Option(*choice, 1) for choice in sensitivity], independent(sensitivity, calls), 1, 1e-3)
    assert (sorted(outcome.plan), len(calls)) == (list(range(10, 80)), 11)


def test_a_long_tail_is_allowed_for():
    """Of a text recognizer, whose error on a further input was 1.7e-2."""
    assert expected_error([3.3e-4, 1e-4, 2.1e-4, 7.3e-4, 5.9e-4, 5.6e-4, 1.3e-3, 2.2e-4]) > 1.7e-2


def test_a_sample_that_shows_no_error_does_not_widen_the_margin():
    assert expected_error([1e-3] * 7 + [1e-9]) == expected_error([1e-3] * 8)


def test_few_or_scattered_samples_widen_the_margin():
    assert expected_error([1e-3]) > expected_error([1e-3] * 8) > 1e-3
    assert expected_error([1e-3, 2e-4] * 4) > expected_error([1e-3] * 8)
