"""Runs a model in Paddle Inference itself. A `Predictor` needs only NumPy and Paddle."""

import importlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from fusewright.formats.paddle.files import LENGTHS, model_files

PACKAGE = "paddle"

Array = npt.NDArray[Any]


class Predictor:
    """With `optimize`, Paddle's graph passes and oneDNN kernels are on."""

    def __init__(self, path: Path, threads: int | None = None, optimize: bool = False) -> None:
        inference = importlib.import_module("paddle.inference")
        program, *weights = model_files(Path(path)) or [Path(path)]
        if program.suffix.lower() == ".json" and b'"1.dequantize_linear"' in program.read_bytes():
            raise NotImplementedError(
                "Paddle 3 runs the dequantize_linear of a .json program with the kernel of quantize_linear, "
                "so its outputs prove nothing"
            )
        config = inference.Config(str(program), str(weights[0]) if weights else "")
        config.disable_gpu()
        config.disable_glog_info()
        config.switch_ir_optim(optimize)
        if optimize:
            config.enable_mkldnn()
        elif hasattr(config, "disable_mkldnn"):  # Only since 3.0 is it on by default.
            config.disable_mkldnn()
        # These ready a quantized model for TensorRT, but run on any device, and make a CPU's answers wrong.
        for name in ("delete_quant_dequant_linear_op_pass", "delete_weight_dequant_linear_op_pass"):
            config.delete_pass(name)
        if threads:
            config.set_cpu_math_library_num_threads(threads)
        self._predictor = inference.create_predictor(config)

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        #: For the offsets of each sequence input, which places of the padded tensor hold its rows.
        layouts: dict[tuple[int, ...], Array] = {}
        for name in self._predictor.get_input_names():
            handle, array = self._predictor.get_input_handle(name), inputs[name]
            if (lengths := inputs.get(name + LENGTHS)) is None:
                handle.copy_from_cpu(np.array(array, order="C"))
                continue
            offsets = (0, *np.cumsum(lengths).tolist())
            is_used = np.arange(array.shape[1]) < lengths[:, None]
            layouts.setdefault(offsets, is_used)
            handle.copy_from_cpu(array[is_used])
            handle.set_lod([list(offsets)])
        self._predictor.run()
        return {name: self._output(name, layouts) for name in self._predictor.get_output_names()}

    def _output(self, name: str, layouts: Mapping[tuple[int, ...], Array]) -> Array:
        handle = self._predictor.get_output_handle(name)
        rows = np.array(handle.copy_to_cpu())
        is_used = layouts.get(tuple(next(iter(handle.lod()), ())))
        if is_used is None or len(rows) != is_used.sum():
            return rows
        if (is_used.sum(1) == 1).all():
            raise NotImplementedError("with one step in each, sequences look like their pooled rows")
        padded = np.zeros((*is_used.shape, *rows.shape[1:]), rows.dtype)
        padded[is_used] = rows
        return padded


class Session(Predictor):
    """For a file from anywhere. Paddle also runs what no output depends on, which may write files."""

    def __init__(self, path: Path, threads: int | None = None, optimize: bool = False) -> None:
        from fusewright.formats.paddle.reader import unknown_operators

        if unknown := unknown_operators((model_files(path) or [path])[0]):
            raise NotImplementedError(
                f"it would also run {', '.join(sorted(unknown))}, whose effects Fusewright does not know"
            )
        super().__init__(path, threads, optimize)
