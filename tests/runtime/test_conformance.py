"""ONNX's own operator cases, through `fw.compile`. None may be wrong, and few may be refused."""

import pytest
from formats.onnx_cases import cases

import fusewright as fw

#: The cases take long to generate, so they are dealt into a few hands rather than listed one by one.
HANDS = 4


def outcome(case):
    try:
        engine = fw.compile(case.model, threads=1)
        outputs = engine.run(case.inputs)
    except fw.Error:
        return "refused"
    try:
        case.check(outputs)
    except AssertionError:
        return "disputed" if case.is_disputed and "logsoftmax" not in case.name else "wrong"
    return "host" if any(step.kind == "host" for step in engine.steps) else "native"


@pytest.mark.parametrize("hand", range(HANDS))
def test_operator_cases(hand):
    outcomes = {case.name: outcome(case) for case in cases()[hand::HANDS]}
    found = list(outcomes.values())
    assert [name for name, result in outcomes.items() if result == "wrong"] == []
    assert found.count("refused") <= 0.05 * len(found)
    assert found.count("native") >= 0.8 * len(found)
