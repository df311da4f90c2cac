"""Arithmetic on plain arrays, which knows nothing of streams."""
