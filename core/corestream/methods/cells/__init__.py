"""The default method for points."""

from corestream.methods.cells.reduce import cells_sample

__all__ = ["cells_sample"]
