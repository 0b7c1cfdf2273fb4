"""Control flow, host steps and sizes that only a run can tell: the CPU engine's own tests."""

import os
from functools import partial

import pytest
from cuda_backend.support import IS_INTERPRETED
from runtime import test_control_flow, test_dynamic

import fusewright as fw

_FOR_THE_CPU = ("test_winograd_with_epilogues_writes_into_a_concatenation",)
#: The interpreter takes long over these, so it runs them only in a longer search.
_SLOW = (
    "test_a_seed_repeats_the_draws_on_any_number_of_threads",
    "test_a_size_that_the_data_decides_may_change_with_each_iteration",
    "test_attention_in_other_types",
    "test_boxes_that_survive_suppression_feed_kernels",
)
_LEFT_OUT = _FOR_THE_CPU + _SLOW * (IS_INTERPRETED and "FUSEWRIGHT_TEST_SEEDS" not in os.environ)

for _module in (test_control_flow, test_dynamic):
    _tests = {name: test for name, test in vars(_module).items() if name.startswith("test_")}
    globals().update({name: test for name, test in _tests.items() if name not in _LEFT_OUT})


@pytest.fixture(autouse=True)
def _on_cuda(monkeypatch):
    monkeypatch.setattr(fw, "compile", partial(fw.compile, device="cuda"))
