"""ONNX Runtime's settings. Nearly all tune its own executor, so they are accepted and change nothing here."""

from dataclasses import dataclass, field
from enum import IntEnum

from fusewright.onnxruntime.errors import InvalidArgument


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


# Slots make a misspelt option an error, as it is in ONNX Runtime.
@dataclass(slots=True)
class _Options:
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    _entries: dict[str, str] = field(default_factory=dict, init=False)

    def _add_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def _get_entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"{type(self).__name__} has no configuration entry {key!r}")
        return self._entries[key]


@dataclass(slots=True)
class SessionOptions(_Options):
    #: The engine's `threads`. Zero leaves the choice to it.
    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    use_per_session_threads: bool = True
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""

    add_session_config_entry = _Options._add_entry
    get_session_config_entry = _Options._get_entry

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """The dimension stays free: one compilation serves this size and every other."""

    add_free_dimension_override_by_denotation = add_free_dimension_override_by_name


@dataclass(slots=True)
class RunOptions(_Options):
    #: Refuses the calls that have not started yet.
    terminate: bool = False
    only_execute_path_to_fetches: bool = False

    add_run_config_entry = _Options._add_entry
    get_run_config_entry = _Options._get_entry


def set_default_logger_severity(severity: int) -> None:
    """Fusewright logs nothing, so every level is met."""
    if severity not in range(5):
        raise InvalidArgument(f"the severity is from 0 (verbose) to 4 (fatal), not {severity!r}")


def set_default_logger_verbosity(verbosity: int) -> None:
    """Fusewright logs nothing, so every level is met."""


def disable_telemetry_events() -> None:
    """Fusewright has no telemetry."""


enable_telemetry_events = disable_telemetry_events
