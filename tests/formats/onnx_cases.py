"""The operator cases that the onnx package generates, and the way to judge a result on one."""

import re
import warnings
from dataclasses import dataclass
from functools import cache

import ml_dtypes
import numpy as np
import onnx
from onnx import numpy_helper

RANDOM_OPERATORS = {"Bernoulli", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
#: ONNX's own runner allows this much for bfloat16, whose steps are wider than the cases' tolerance.
BFLOAT16_RTOL = 2**-6

#: The cases whose expected outputs Fusewright does not meet, by the pattern of their names.
DISPUTED = {
    r"logsoftmax_small_.*_expanded(_ver18)?": "the expansion loses the small terms in any runtime",
    r"dft_inverse(_opset19)?": "the expected zeros hold the rounding noise of one particular FFT",
    r"attention_4d_causal_fp16_expanded": "two elements differ by just over a step of float16",
    r"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "it counts positions beyond the padding, which ONNX Runtime does not"
    ),
}


@dataclass(frozen=True)
class Case:
    name: str
    model: onnx.ModelProto
    inputs: dict[str, np.ndarray]
    outputs: dict[str, np.ndarray]
    rtol: float
    atol: float

    @property
    def is_disputed(self):
        return any(re.fullmatch(f"test_{pattern}", self.name) for pattern in DISPUTED)

    def check(self, outputs):
        """Raises `AssertionError` unless `outputs`, by name, are right."""
        assert list(outputs) == list(self.outputs)
        for name, want in self.outputs.items():
            got = np.asarray(outputs[name])
            assert (got.shape, got.dtype) == (want.shape, want.dtype), f"{name}: {got.dtype}{got.shape}"
            if "float" not in want.dtype.name:
                np.testing.assert_array_equal(got, want, err_msg=name)
                continue
            rtol = max(self.rtol, BFLOAT16_RTOL) if want.dtype == ml_dtypes.bfloat16 else self.rtol
            np.testing.assert_allclose(got.astype(float), want.astype(float), rtol, self.atol, err_msg=name)


@cache
def cases() -> tuple[Case, ...]:
    """Those whose inputs and outputs are all tensors, and whose result is not drawn at random."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The generators overflow and divide by zero on purpose.
        from onnx.backend.test.case.node import collect_testcases

        generated = collect_testcases(None)
    converted = (_converted(case) for case in generated if _has_only_tensors(case.model.graph))
    return tuple(case for case in converted if not _draws(case))


def _has_only_tensors(graph):
    return all(info.type.HasField("tensor_type") for info in (*graph.input, *graph.output))


def _converted(case):
    graph, (inputs, outputs) = case.model.graph, case.data_sets[0]
    return Case(
        case.name,
        case.model,
        _by_name(graph.input, inputs),
        _by_name(graph.output, outputs),
        case.rtol,
        case.atol,
    )


def _by_name(interface, tensors):
    return {
        info.name: numpy_helper.to_array(tensor)
        if isinstance(tensor, onnx.TensorProto)
        else np.asarray(tensor)
        for info, tensor in zip(interface, tensors)
    }


def _draws(case):
    drops = case.name.startswith("test_training_dropout") and "zero_ratio" not in case.name
    return drops or any(node.op_type in RANDOM_OPERATORS for node in case.model.graph.node)
