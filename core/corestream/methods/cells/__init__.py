"""The default method for points."""

from corestream.methods.sensitivity import sensitivity_sample as cells_sample

__all__ = ["cells_sample"]
