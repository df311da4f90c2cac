"""Streaming coresets for Gaussian mixtures, k-means and k-center."""

from corestream.errors import (
    CorestreamError,
    DamagedData,
    EmptyStream,
    Incompatible,
    InvalidInput,
    Stopped,
    TooLarge,
)
from corestream.fits import Fitted, HyperplanesFit, KCenterFit, KernelKMeansFit, KMeansFit, MixtureFit
from corestream.queries import HyperplanesQuery, KCenterQuery, KernelKMeansQuery, KMeansQuery, MixtureQuery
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
