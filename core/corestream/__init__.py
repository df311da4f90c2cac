"""Streaming coresets for Gaussian mixtures, k-means and k-center."""

from corestream.errors import CorestreamError, DamagedData, InvalidInput, TooLarge
from corestream.queries import KCenterQuery, KMeansQuery, MixtureQuery
from corestream.results import Coreset, Evaluation, Info, Receipt, Summary
from corestream.settings import Settings
from corestream.stream import Stream

__all__ = [
    "Coreset",
    "CorestreamError",
    "DamagedData",
    "Evaluation",
    "Info",
    "InvalidInput",
    "KCenterQuery",
    "KMeansQuery",
    "MixtureQuery",
    "Receipt",
    "Settings",
    "Stream",
    "Summary",
    "TooLarge",
]
