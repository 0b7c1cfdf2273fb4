"""Finds the narrowest arithmetic that keeps a model within an error that its user accepts."""
