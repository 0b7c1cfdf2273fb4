"""Compiled programs on disk, so that a second start needs neither the compiler nor the model's contents."""
