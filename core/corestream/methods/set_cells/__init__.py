"""The default method for line-sets, point-sets and incomplete points. See `reduce.py`."""

from corestream.methods.set_cells.reduce import set_cells_sample

__all__ = ["set_cells_sample"]
