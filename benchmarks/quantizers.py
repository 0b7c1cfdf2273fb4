"""Quantized versions of other models, as ONNX Runtime's own tools write them."""

import importlib
from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType

from benchmarks.samples import Inputs
from benchmarks.sources import Source
from fusewright.verify.oracle import import_onnxruntime

Original = Callable[[], Path]


def quantized(original: Original, calibration: Iterable[Inputs]) -> Source:
    """In QDQ form, with per-channel int8 weights and uint8 activations."""

    def write(destination: Path) -> None:
        tools, remaining = _tools(), iter(calibration)

        class Reader(tools.CalibrationDataReader):
            def get_next(self) -> Inputs | None:
                return next(remaining, None)

        tools.quantize_static(
            original(), destination, Reader(), per_channel=True, activation_type=tools.QuantType.QUInt8
        )

    return write


def dynamically_quantized(original: Original) -> Source:
    """With weights of 7 bits, whose products ONNX Runtime does not saturate."""
    return lambda destination: _tools().quantize_dynamic(
        original(), destination, per_channel=True, reduce_range=True
    )


def weights_in_blocks(original: Original, bits: int) -> Source:
    """As `MatMulNBits`, with symmetric blocks of 32."""

    def write(destination: Path) -> None:
        tools = _tools(".matmul_nbits_quantizer")
        quantizer = tools.MatMulNBitsQuantizer(str(original()), bits=bits, block_size=32, is_symmetric=True)
        quantizer.process()
        quantizer.model.save_model_to_file(str(destination))

    return write


def _tools(part: str = "") -> ModuleType:
    import_onnxruntime()  # without telemetry
    return importlib.import_module(f"onnxruntime.quantization{part}")
