"""scikit-learn estimators that fit on a stream's summary, with scikit-learn's parameters and attributes.

`fit` summarises all its rows in a new stream, and `partial_fit` adds rows to the same one. So a model is
that of every row so far, in whatever order they came. Importing this module imports scikit-learn.
"""

import warnings
from abc import ABCMeta, abstractmethod
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import cluster, mixture
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import euclidean_distances
from sklearn.utils import check_array, check_random_state, gen_batches
from sklearn.utils.validation import check_is_fitted, validate_data

from corestream.arrays import Floats, Ints, sums_by
from corestream.geometry.gaussians import MATRIX_TYPES
from corestream.models.gmm import MixtureQuery
from corestream.models.kmeans import KMeansQuery
from corestream.queries.base import Query
from corestream.queries.fit import MAX_STARTS, Fitted
from corestream.scikit_learn import to_sklearn
from corestream.stream import Stream
from corestream.validation.checks import checked_weights

__all__ = ["GaussianMixture", "KMeans"]

# Rows are labelled in parts of this many numbers, which bounds the memory for sparse ones.
_NUMBERS_AT_ONCE = 2**23
# One start of scikit-learn's mixture stands for this many of a fit's `n_init`, which counts rounds of search.
_SEARCH_PER_START = 10


@dataclass(eq=False)
class _Pending:
    """A fit that is made when one of its attributes is first read, so that `partial_fit` only adds rows."""

    estimator: "_OnSummary"
    """A copy, which keeps the parameters as they were."""
    rows: Any
    weights: Floats

    @cached_property
    def attributes(self) -> dict[str, Any]:
        return self.estimator._solve(self.rows, self.weights)


class _OnSummary(metaclass=ABCMeta):
    _fitted_attributes: ClassVar[tuple[str, ...]]
    _count_parameter: ClassVar[str]
    _takes_sparse: ClassVar[bool]
    _validate_params: Callable[[], None]

    size: int | None
    random_state: Any
    stream_: Stream

    @abstractmethod
    def _solve(self, X: Any, weights: Floats) -> dict[str, Any]:
        """The fitted attributes for `stream_`, whose latest rows are these."""

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fits the rows X (n, d), and forgets any earlier ones. `y` is ignored."""
        X, weights = self._add(X, sample_weight, anew=True)
        if X.shape[0] < self._count:
            raise ValueError(f"n_samples={X.shape[0]} should be >= {self._count_parameter}={self._count}.")
        vars(self).update(self._solve(X, weights))
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Adds the rows X (n, d) to all the earlier ones. The model is fitted when it is next used."""
        X, weights = self._add(X, sample_weight, anew="stream_" not in vars(self))
        self._pending = _Pending(copy(self), X.copy(), weights.copy())
        return self

    def __getattr__(self, name: str) -> Any:
        if name in self._fitted_attributes and "_pending" in vars(self):
            return self._pending.attributes[name]
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __sklearn_is_fitted__(self) -> bool:
        return bool({"model_", "_pending"} & vars(self).keys())

    @property
    def _count(self) -> int:
        return int(getattr(self, self._count_parameter))

    def _rows(self, X: Any, reset: bool = False) -> Any:
        sparse = "csr" if self._takes_sparse else False
        return validate_data(self, X, reset=reset, accept_sparse=sparse, dtype=[np.float64, np.float32])

    def _add(self, X: Any, sample_weight: Any, anew: bool) -> tuple[Any, Floats]:
        """Puts the rows into `stream_`, and drops the attributes that this outdates."""
        self._validate_params()
        X = self._rows(X, reset=anew)
        weights = _weights(sample_weight, X.shape[0])
        if anew and not weights.any():
            raise ValueError("sample_weight must have at least one weight that is not zero")
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        stream = Stream(dim=X.shape[1], size=self.size, k=self._count, seed=seed) if anew else self.stream_
        stream.add(X, weights)
        self.stream_ = stream
        for name in (*self._fitted_attributes, "_pending"):
            vars(self).pop(name, None)
        return X, weights

    def _fit_summary(self, request: dict[str, Any]) -> Fitted:
        """While no row is reduced, the model depends only on the distinct rows and their total weights."""
        snapshot = self.stream_.snapshot()
        if snapshot.exact:
            items = snapshot.items()
            rows = np.ascontiguousarray(items.values)
            keys = rows.view(np.dtype((np.void, rows[0].nbytes))).ravel()
            _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
            distinct = replace(items.take(firsts), weights=sums_by(groups, items.weights))
            snapshot = replace(snapshot, nodes=(), unreduced=distinct)
        return snapshot.fit(request)

    def _named(self, model: Query) -> Query:
        """With the names of the table that was fitted, by which it then matches other tables and streams."""
        names = getattr(self, "feature_names_in_", None)
        return model if names is None else model.model_copy(update={"columns": names.tolist()})

    def _fill_up(self, found: int) -> Ints:
        """For each centre that was asked for, one of those that were found."""
        if found < self._count:
            message = (
                f"The rows hold only {found} distinct clusters, so some of the {self._count} are copies."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return np.arange(self._count) % found


def _weights(sample_weight: Any, count: int) -> Floats:
    if sample_weight is None or np.isscalar(sample_weight):
        return checked_weights(np.full(count, 1.0 if sample_weight is None else sample_weight), count)
    return checked_weights(check_array(sample_weight, ensure_2d=False, input_name="sample_weight"), count)


def _constraints(original: Any) -> dict[str, Any]:
    """What scikit-learn allows for each parameter."""
    return {**original._parameter_constraints, "size": [Integral, None]}


class KMeans(_OnSummary, ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """k-means on a summary of the rows.

    Args:
        n_clusters: The number of centres.
        init: Centres (n_clusters, d) to start from, or a function that gives them, as in scikit-learn. For
            "k-means++" and "random", the fit makes its own greedy starts, and swaps centres.
        n_init: The number of those starts.
        max_iter: The most of Lloyd's steps on all the retained rows.
        tol: Steps end when one gains no more than this part of the cost.
        random_state: Seeds the summary and the search.
        verbose, copy_x, algorithm: Accepted, and without effect. X is never changed.
        size: The `size` of the stream. A larger one retains more rows.

    Attributes:
        cluster_centers_: (n_clusters, d).
        labels_, inertia_: Exact, for the rows of the last `fit` or `partial_fit`.
        n_iter_: The steps that were taken on all the retained rows.
        stream_, model_: The `Stream` and the `KMeansQuery`, as for `stream_.evaluate(model_)`.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = _constraints(cluster.KMeans)
    _fitted_attributes = ("cluster_centers_", "labels_", "inertia_", "n_iter_", "model_", "_n_features_out")
    _count_parameter = "n_clusters"
    _takes_sparse = True

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        size: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.size = size

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _solve(self, X: Any, weights: Floats) -> dict[str, Any]:
        seed = self.stream_.settings.seed
        request = {
            "type": "kmeans",
            "k": self.n_clusters,
            "max_iter": self.max_iter,
            "tol": self.tol,
            "seed": seed,
        }
        if self.n_init != "auto":
            request["n_init"] = min(int(self.n_init), MAX_STARTS)
        if callable(self.init):
            rows = self.stream_.coreset().points
            request["init"] = self.init(rows, self.n_clusters, random_state=check_random_state(seed))
        elif not isinstance(self.init, str):
            request["init"] = check_array(self.init, input_name="init")
        fitted = self._fit_summary(request)
        centers = np.array(fitted.model.vectors, X.dtype)[self._fill_up(len(fitted.shares))]
        labels, squared = _nearest(centers, X)
        return {
            "cluster_centers_": centers,
            "labels_": labels,
            "inertia_": float(weights @ squared),
            "n_iter_": fitted.n_iter or 1,  # scikit-learn counts a step that finds nothing to move.
            "model_": self._named(fitted.model),
            "_n_features_out": len(centers),
        }

    def predict(self, X: Any) -> Any:
        """(n,) the nearest centre of each row."""
        check_is_fitted(self)
        return _nearest(self.cluster_centers_, self._rows(X))[0]

    def transform(self, X: Any) -> Any:
        """(n, n_clusters) the distance from each row to each centre."""
        check_is_fitted(self)
        return euclidean_distances(self._rows(X), self.cluster_centers_)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The weighted sum of squared distances to the nearest centres, negated."""
        check_is_fitted(self)
        squared = _nearest(self.cluster_centers_, self._rows(X))[1]
        return -float(_weights(sample_weight, len(squared)) @ squared)


def _nearest(centers: Any, X: Any) -> tuple[Any, Floats]:
    """Each row's nearest centre, and its squared distance."""
    model = KMeansQuery.model_construct(centers=centers.tolist())
    labels = np.empty(X.shape[0], np.int32)
    squared = np.empty(X.shape[0])
    for part in gen_batches(X.shape[0], max(_NUMBERS_AT_ONCE // X.shape[1], 1)):
        costs = model.costs(X[part] if isinstance(X, np.ndarray) else X[part].toarray())
        labels[part] = costs.labels
        squared[part] = costs.each
    return labels, squared


class GaussianMixture(_OnSummary, mixture.GaussianMixture):  # type: ignore[misc]
    """A Gaussian mixture on a summary of the rows. Once fitted, it is used as scikit-learn's is.

    Args:
        n_components, covariance_type, tol, max_iter, warm_start: As in scikit-learn.
        reg_covar: Added to each variance at the end. The fit has its own floors, which follow the data.
        n_init: How long the search goes on, which splits and merges components.
        weights_init, means_init, precisions_init: A start, in place of the search. What is left out comes
            from the rows that are nearest to each mean.
        random_state: Seeds the summary and the search.
        init_params, verbose, verbose_interval: Accepted, and without effect.
        size: The `size` of the stream. A larger one retains more rows.

    Attributes:
        weights_, means_, covariances_, precisions_, precisions_cholesky_, converged_: As in scikit-learn.
        n_iter_: The steps of EM that were taken on all the retained rows.
        lower_bound_, lower_bounds_: The mean log-likelihood of all rows, from the summary, and a list of it.
        stream_, model_: The `Stream` and the `MixtureQuery`, which is without `reg_covar`.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = _constraints(mixture.GaussianMixture)
    _parameters = ("weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_")
    _fitted_attributes = (*_parameters, "converged_", "n_iter_", "lower_bound_", "lower_bounds_", "model_")
    _count_parameter = "n_components"
    _takes_sparse = False

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float = 1e-3,
        reg_covar: float = 1e-6,
        max_iter: int = 100,
        n_init: int = 1,
        init_params: str = "kmeans",
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        size: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval
        self.size = size

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.array_api_support = False
        return tags

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fits the rows, and gives each one's likeliest component."""
        return self.fit(X, sample_weight=sample_weight).predict(X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The weighted mean log-likelihood."""
        scores = self.score_samples(X)
        return float(np.average(scores, weights=_weights(sample_weight, len(scores))))

    def _add(self, X: Any, sample_weight: Any, anew: bool) -> tuple[Any, Floats]:
        pending = vars(self).get("_pending")
        solved = vars(pending).get("attributes", {}) if pending else vars(self)
        self._last_model: MixtureQuery | None = solved.get("model_", vars(self).get("_last_model"))
        return super()._add(X, sample_weight, anew)

    def _solve(self, X: Any, weights: Floats) -> dict[str, Any]:
        start = self._last_model if self.warm_start and self._last_model else self._given_start()
        request = {
            "type": "gmm",
            "k": None if start else self.n_components,
            "init": start,
            "covariance_type": self.covariance_type,
            "n_init": min(_SEARCH_PER_START * self.n_init, MAX_STARTS),
            "max_iter": max(self.max_iter, 1),
            "tol": self.tol,
            "seed": self.stream_.settings.seed,
        }
        fitted = self._fit_summary(request)
        if not fitted.converged:
            warnings.warn(
                "The fit did not converge; raise max_iter or tol.", ConvergenceWarning, stacklevel=2
            )
        model = fitted.model
        assert isinstance(model, MixtureQuery)
        copies = self._fill_up(len(model.means))
        covariances = np.array(model.covariances)
        covariances += self.reg_covar * (np.eye(X.shape[1]) if self.covariance_type in MATRIX_TYPES else 1)
        changes = {
            "weights": (model.weights / np.bincount(copies))[copies].tolist(),
            "means": np.array(model.means)[copies].tolist(),
            "covariances": (covariances if self.covariance_type == "tied" else covariances[copies]).tolist(),
        }
        exported = to_sklearn(model.model_copy(update=changes))
        return {name: getattr(exported, name) for name in self._parameters} | {
            "converged_": fitted.converged,
            "n_iter_": fitted.n_iter,
            "lower_bound_": fitted.mean_log_likelihood,
            "lower_bounds_": [fitted.mean_log_likelihood],
            "model_": self._named(model),
        }

    def _given_start(self) -> dict[str, Any] | None:
        if self.weights_init is None and self.means_init is None and self.precisions_init is None:
            return None
        request = {"type": "kmeans", "k": self.n_components, "seed": self.stream_.settings.seed}
        if self.means_init is not None:
            request |= {"init": check_array(self.means_init, input_name="means_init"), "max_iter": 1}
        rough = self._fit_summary(request)
        shares = np.maximum(rough.shares, np.finfo(float).eps)
        start = {
            "weights": shares / shares.sum() if self.weights_init is None else np.asarray(self.weights_init),
            "means": rough.model.vectors if self.means_init is None else np.asarray(self.means_init),
        }
        if self.precisions_init is None:
            variance = rough.cost / rough.total_weight / self.stream_.settings.dim + (self.reg_covar or 1e-6)
            return start | {"covariance_type": "spherical", "covariances": [variance] * len(shares)}
        precisions = np.asarray(self.precisions_init, float)
        covariances = np.linalg.inv(precisions) if self.covariance_type in MATRIX_TYPES else 1 / precisions
        return start | {"covariance_type": self.covariance_type, "covariances": covariances}
