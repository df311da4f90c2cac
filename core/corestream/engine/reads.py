"""Views of a stored stream, and the queries and fits that they answer."""

from corestream.models.gmm import ClusterRange, MixtureFit
from corestream.models.kernel_kmeans import MAX_LANDMARKS, KernelKMeansFit
from corestream.models.kmeans import KMeansFit
from corestream.queries import FITS, QUERIES, Fitted, parse_fit
from corestream.queries.base import AnyQuery, SumQuery
from corestream.queries.fit import AnyFit, Fit
from corestream.reads.rollups import extent_of
from corestream.reads.snapshot import checked_size
from corestream.reads.view import View

__all__ = [
    "FITS",
    "MAX_LANDMARKS",
    "QUERIES",
    "AnyFit",
    "AnyQuery",
    "ClusterRange",
    "Fit",
    "Fitted",
    "KMeansFit",
    "KernelKMeansFit",
    "MixtureFit",
    "SumQuery",
    "View",
    "checked_size",
    "extent_of",
    "parse_fit",
]
