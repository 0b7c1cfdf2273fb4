"""ONNX Runtime's Python interface, served by Fusewright: `import fusewright.onnxruntime as ort`."""

from fusewright.onnxruntime.binding import IOBinding
from fusewright.onnxruntime.errors import InvalidArgument
from fusewright.onnxruntime.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    disable_telemetry_events,
    enable_telemetry_events,
    set_default_logger_severity,
    set_default_logger_verbosity,
)
from fusewright.onnxruntime.providers import get_all_providers, get_available_providers, get_device
from fusewright.onnxruntime.session import InferenceSession
from fusewright.onnxruntime.values import OrtValue
from fusewright.runtime.declarations import ModelMetadata, NodeArg

#: The release of ONNX Runtime whose interface this follows. Clients compare it with the oldest they accept.
__version__ = "1.32.0"

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InvalidArgument",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]
