"""Targets, and the way from a file to an engine."""

from fusewright.pipeline.targets import TARGETS, Target

__all__ = ["TARGETS", "Target"]
