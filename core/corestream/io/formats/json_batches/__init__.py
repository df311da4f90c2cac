"""Batches and coresets as JSON."""

from corestream.io.formats.json_batches.reader import one_time, read_batch
from corestream.io.formats.json_batches.structs import batch_type, coreset_type, write_coreset

__all__ = ["batch_type", "coreset_type", "one_time", "read_batch", "write_coreset"]
