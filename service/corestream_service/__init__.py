"""The HTTP service and its Redis store."""

__version__ = "0.1.0"
