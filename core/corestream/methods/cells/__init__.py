"""The default method, for every kind of item. See `reduce.py`."""

from corestream.methods.cells.embedding import Pool
from corestream.methods.cells.reduce import cells_sample, node_features, sample_node, stratify

__all__ = ["Pool", "cells_sample", "node_features", "sample_node", "stratify"]
