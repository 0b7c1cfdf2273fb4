"""The reference answers: the source model in ONNX Runtime or its framework, which are independent of us."""

import importlib
import os
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType

import numpy as np

from fusewright.errors import Error
from fusewright.formats.naming import Format, Original

_FATAL_ONLY = 4  # ONNX Runtime logs each error as well as raising it
_DATA_FOLDER = "session.model_external_initializers_file_folder_path"


class OracleError(Error):
    """The oracle cannot load the model, or refuses the inputs."""


class Oracle:
    """A model in ONNX Runtime, by default with graph optimizations off, so that it runs as written."""

    def __init__(
        self,
        source: Path | bytes,
        *,
        optimize: bool = False,
        threads: int | None = None,
        data_folder: Path | None = None,
        packed: bool = True,
    ) -> None:
        """`data_folder` holds the external data of bytes. Weights that are not `packed` are not copied."""
        ort = import_onnxruntime()
        options = ort.SessionOptions()
        options.log_severity_level = _FATAL_ONLY
        options.intra_op_num_threads = threads or 0
        if data_folder:
            options.add_session_config_entry(_DATA_FOLDER, str(data_folder))
        if not packed:
            options.add_session_config_entry("session.disable_prepacking", "1")
        if not optimize:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        # `patch_onnxruntime` replaces `ort.InferenceSession`, but not the class where it is defined.
        session_class = ort.capi.onnxruntime_inference_collection.InferenceSession
        try:
            self._session = session_class(source, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # its exceptions share no narrower base
            raise OracleError(f"ONNX Runtime cannot load the model: {error}") from error
        self._output_names = [output.name for output in self._session.get_outputs()]

    def run(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The outputs by name, in the model's order."""
        try:
            return dict(zip(self._output_names, self._session.run(self._output_names, dict(inputs))))
        except Exception as error:
            raise OracleError(f"ONNX Runtime refuses these inputs: {error}") from error


class FrameworkOracle:
    """A model in the framework that saved it, by default unoptimized."""

    def __init__(
        self,
        original: Original,
        *,
        optimize: bool = False,
        threads: int | None = None,
        other_kernels: bool = False,
    ) -> None:
        format = original.format
        self._framework = format.framework
        options = {"optimize": optimize, **(format.other_kernels if other_kernels else {})}
        require_framework(format)
        try:
            self._session = format.module("oracle").Session(original.source, threads, **options)
        except Exception as error:
            raise OracleError(f"{self._framework} cannot load the model: {error}") from error

    def run(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        try:
            return dict(self._session.run(inputs))
        except Exception as error:
            raise OracleError(f"{self._framework} refuses these inputs: {error}") from error


def require_framework(format: Format) -> None:
    if not format.is_installed:
        raise OracleError(f"{format.framework} is not installed (pip install {format.requirement}).")


def import_onnxruntime() -> ModuleType:
    """ONNX Runtime with its telemetry off, which can only be chosen before the first import."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    return importlib.import_module("onnxruntime")
