"""Targets, and the way from a file to an engine."""
