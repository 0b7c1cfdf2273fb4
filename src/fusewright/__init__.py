"""Fusewright: an inference compiler for neural networks."""
