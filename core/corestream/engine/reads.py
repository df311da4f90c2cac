"""Views of a stored stream, and the queries and fits that they answer."""

from corestream.data.where import Where, checked_where, parse_terms
from corestream.models.gmm import MixtureFit
from corestream.models.kcenter import KCenterFit
from corestream.models.kernel_kmeans import MAX_LANDMARKS, KernelKMeansFit
from corestream.models.kmeans import KMeansFit
from corestream.queries import FITS, QUERIES, Fitted, parse_fit
from corestream.queries.base import AnyQuery, SumQuery
from corestream.queries.clusters import MAX_DESCRIBED_NUMBERS
from corestream.queries.fit import AnyFit, Fit
from corestream.queries.predict_inputs import refuse_skipping
from corestream.queries.predictor import Predictor
from corestream.queries.references import SavedModel, saved_name
from corestream.reads.clusters import Clusters, read_clusters
from corestream.reads.outliers import find_outliers
from corestream.reads.rollups import extent_of
from corestream.reads.saved_models import SavedModels, model_record
from corestream.reads.snapshot import checked_size
from corestream.reads.view import View
from corestream.solvers.mixtures.search import grown_components

__all__ = [
    "FITS",
    "MAX_DESCRIBED_NUMBERS",
    "MAX_LANDMARKS",
    "QUERIES",
    "AnyFit",
    "AnyQuery",
    "Clusters",
    "Fit",
    "Fitted",
    "KCenterFit",
    "KMeansFit",
    "KernelKMeansFit",
    "MixtureFit",
    "Predictor",
    "SavedModel",
    "SavedModels",
    "SumQuery",
    "View",
    "Where",
    "checked_size",
    "checked_where",
    "extent_of",
    "find_outliers",
    "grown_components",
    "model_record",
    "parse_fit",
    "parse_terms",
    "read_clusters",
    "refuse_skipping",
    "saved_name",
]
