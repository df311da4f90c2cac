"""The default method for points: importance sampling, stratified and raked by cells. See `reduce.py`."""

from corestream.methods.cells.reduce import cells_sample

__all__ = ["cells_sample"]
