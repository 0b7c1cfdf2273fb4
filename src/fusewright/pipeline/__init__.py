"""Targets, and the way from a file to an engine."""

from fusewright.pipeline.compiling import compile_network, compile_source
from fusewright.pipeline.targets import TARGETS, Target

__all__ = ["TARGETS", "Target", "compile_network", "compile_source"]
