"""Models to and from scikit-learn's estimators. It is imported only when one is asked for."""

from typing import Any

import numpy as np

from corestream.errors import InvalidInput
from corestream.geometry.gaussians import MATRIX_TYPES, UNSTACKED
from corestream.models.gmm import MixtureQuery
from corestream.models.kmeans import KMeansQuery
from corestream.queries import Query, parse_query


def from_sklearn(estimator: Any) -> MixtureQuery | KMeansQuery:
    """The query for a fitted `GaussianMixture`, `KMeans` or `MiniBatchKMeans`."""
    if hasattr(estimator, "cluster_centers_"):
        fields = {"type": "kmeans", "centers": estimator.cluster_centers_}
        fields["column_scales"] = getattr(estimator, "column_scales_", None)
    elif all(hasattr(estimator, name) for name in ("weights_", "means_", "covariances_")):
        fields = {name: getattr(estimator, f"{name}_") for name in ("weights", "means", "covariances")}
        fields |= {"type": "gmm", "covariance_type": estimator.covariance_type}
    else:
        raise InvalidInput(f"this {type(estimator).__name__} is not a fitted Gaussian mixture or k-means")
    fields["metric"] = getattr(estimator, "metric_", None)
    query = parse_query(fields | {"columns": getattr(estimator, "feature_names_in_", None)})
    assert isinstance(query, MixtureQuery | KMeansQuery)
    return query


def to_sklearn(model: Query) -> Any:
    """A fitted `GaussianMixture` or `KMeans`. Fitting it again starts from this model."""
    if isinstance(model, MixtureQuery):
        estimator = _gaussian_mixture(model)
    elif isinstance(model, KMeansQuery) and model.colors is None:
        estimator = _kmeans(model)
    else:
        raise InvalidInput("scikit-learn has estimators only for mixtures, and for k-means without colours")
    if model.columns is not None:
        estimator.feature_names_in_ = np.array(model.columns, object)
    if model.metric == "cosine":
        estimator.metric_ = model.metric
    return estimator


def _gaussian_mixture(model: MixtureQuery) -> Any:
    from corestream.sklearn_classes import GaussianMixture

    if model.column_scales is not None and model.covariance_type == "spherical":
        model = model.rescaled(np.ones(len(model.column_scales)))
    covariance_type = model.covariance_type
    whiteners = model.density().whiteners
    if covariance_type in MATRIX_TYPES:
        factors = whiteners.transpose(0, 2, 1)
        precisions = factors @ whiteners
    else:
        factors = whiteners
        precisions = whiteners**2
    part = UNSTACKED[covariance_type]
    estimator = GaussianMixture(len(model.weights), covariance_type=covariance_type)
    estimator.weights_ = estimator.weights_init = np.array(model.weights)
    estimator.means_ = estimator.means_init = np.array(model.means)
    estimator.precisions_ = estimator.precisions_init = precisions[part].copy()
    estimator.covariances_ = np.array(model.covariances)
    estimator.precisions_cholesky_ = factors[part].copy()
    estimator.n_features_in_ = estimator.means_.shape[1]
    return estimator


def _kmeans(model: KMeansQuery) -> Any:
    from corestream.sklearn_classes import KMeans

    # A fit to the centres themselves sets the private state that `predict` reads.
    centers = np.array(model.centers)
    places = np.zeros_like(centers) + np.arange(len(centers))[:, None]
    estimator = KMeans(len(centers), init=places, n_init=1, max_iter=1).fit(places)
    del estimator.labels_, estimator.inertia_
    estimator.cluster_centers_ = centers
    if model.column_scales is not None:
        estimator.column_scales_ = np.array(model.column_scales)
    return estimator.set_params(init=centers, max_iter=KMeans().max_iter)
