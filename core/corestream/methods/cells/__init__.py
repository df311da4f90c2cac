"""The default method, for every kind of item. See `reduce.py`."""

from corestream.methods.cells.reduce import sample_node, stratify
from corestream.methods.cells.strata import Pool, Strata

__all__ = ["Pool", "Strata", "sample_node", "stratify"]
