"""Streaming coresets for Gaussian mixtures, k-means and k-center."""

from corestream.errors import CorestreamError, DamagedData, EmptyStream, InvalidInput, Stopped, TooLarge
from corestream.fits import Fitted, HyperplanesFit, KCenterFit, KernelKMeansFit, KMeansFit, MixtureFit
from corestream.queries import HyperplanesQuery, KCenterQuery, KernelKMeansQuery, KMeansQuery, MixtureQuery
from corestream.results import Coreset, Evaluation, Info, Receipt, Summary
from corestream.scikit_learn import from_sklearn, to_sklearn
from corestream.settings import Settings
from corestream.stream import Stream

__all__ = [
    "Coreset",
    "CorestreamError",
    "DamagedData",
    "EmptyStream",
    "Evaluation",
    "Fitted",
    "HyperplanesFit",
    "HyperplanesQuery",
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
    "from_sklearn",
    "to_sklearn",
]
