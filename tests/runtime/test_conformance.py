"""ONNX's own operator cases, through `fw.compile`. None may be wrong, and few may be refused."""

import pytest
from formats.onnx_cases import cases
from runtime.operators_page import outcome

#: The cases take long to generate, so they are dealt into a few hands rather than listed one by one.
HANDS = 4


@pytest.mark.parametrize("hand", range(HANDS))
def test_operator_cases(hand):
    outcomes = {case.name: outcome(case) for case in cases()[hand::HANDS]}
    found = list(outcomes.values())
    assert [name for name, result in outcomes.items() if result == "wrong"] == []
    assert found.count("refused") <= 0.04 * len(found)
    assert found.count("kernels") >= 0.8 * len(found)
