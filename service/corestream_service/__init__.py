"""The HTTP service, its Redis store and the command line."""

__version__ = "0.1.0"
