"""Streaming coresets for Gaussian mixtures, k-means and k-center.

Importing a file of `models` here is what registers its type, for the service and the client too.
"""

from corestream.errors import (
    CorestreamError,
    DamagedData,
    EmptyStream,
    Incompatible,
    InvalidInput,
    Stopped,
    TooLarge,
)
from corestream.models.gmm import MixtureFit, MixtureQuery
from corestream.models.hyperplanes import HyperplanesFit, HyperplanesQuery
from corestream.models.kcenter import KCenterFit, KCenterQuery
from corestream.models.kernel_kmeans import KernelKMeansFit, KernelKMeansQuery
from corestream.models.kmeans import KMeansFit, KMeansQuery
from corestream.queries import Fitted
from corestream.results import Coreset, Deleted, Evaluation, Info, Receipt, Summary, Trend
from corestream.scikit_learn import from_sklearn, to_sklearn
from corestream.settings import Settings, Window
from corestream.stream import Stream

__all__ = [
    "Coreset",
    "CorestreamError",
    "DamagedData",
    "Deleted",
    "EmptyStream",
    "Evaluation",
    "Fitted",
    "HyperplanesFit",
    "HyperplanesQuery",
    "Incompatible",
    "Info",
    "InvalidInput",
    "KCenterFit",
    "KCenterQuery",
    "KMeansFit",
    "KMeansQuery",
    "KernelKMeansFit",
    "KernelKMeansQuery",
    "MixtureFit",
    "MixtureQuery",
    "Receipt",
    "Settings",
    "Stopped",
    "Stream",
    "Summary",
    "TooLarge",
    "Trend",
    "Window",
    "from_sklearn",
    "to_sklearn",
]
