"""The estimators that `to_sklearn` returns. Importing this module imports scikit-learn.

They differ from scikit-learn's in how they take rows. A table's columns are matched by name, where
scikit-learn refuses any other order. Rows of any number type are taken, where it refuses float32.
A standardized `KMeans` has `column_scales_`, by which its distances are measured.
"""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
from sklearn import cluster, mixture
from sklearn.preprocessing import normalize
from sklearn.utils import check_array

from corestream.io.inputs import is_table, table_rows
from corestream.settings import parse_settings


def _float64_rows(X: Any, names: Any, metric: str | None, scales: Any) -> Any:
    """The columns with these names, if there are any, as an array. A pandas frame keeps its index."""
    named = names is not None and is_table(X)
    rows = table_rows(X, parse_settings({"columns": list(names)})).values if named else X
    rows = check_array(rows, accept_sparse="csr", dtype=np.float64)
    if metric == "cosine":
        rows = normalize(rows)
    if scales is not None and rows.shape[1] == len(scales):  # scikit-learn refuses any other width.
        rows = rows.multiply(1 / scales).tocsr() if hasattr(rows, "multiply") else rows / scales
    pandas = sys.modules.get("pandas")
    return pandas.DataFrame(rows, X.index) if pandas and isinstance(X, pandas.DataFrame) else rows


def _on_float64_rows(base: Any, method: Callable[..., Any]) -> Callable[..., Any]:
    """`method` of the class `base`, for rows in any form."""

    @wraps(method)
    def converting(self: Any, X: Any, *arguments: Any, **options: Any) -> Any:
        # The method runs on a copy without names, since it would warn that an array has none.
        plain = base.__new__(base)
        vars(plain).update(vars(self))
        names = vars(plain).pop("feature_names_in_", None)
        scales = vars(plain).get("column_scales_")
        if scales is not None:
            plain.cluster_centers_ = self.cluster_centers_ / scales
            plain.init = self.init / scales if isinstance(self.init, np.ndarray) else self.init
        rows = _float64_rows(X, names, getattr(self, "metric_", None), scales)
        result = method(plain, rows, *arguments, **options)
        if not method.__name__.startswith("fit"):
            return result
        if scales is not None:
            plain.cluster_centers_ = plain.cluster_centers_ * scales
            plain.init = self.init
        vars(self).update(vars(plain))
        if names is None:
            columns = list(getattr(X, "columns", ()))
            if columns and all(isinstance(name, str) for name in columns):
                self.feature_names_in_ = np.array(columns, object)
        return self if result is plain else result

    return converting


def _converting(*methods: str) -> Callable[[type], type]:
    def decorate(estimator: type) -> type:
        base = estimator.__base__
        for name in ("fit", "fit_predict", "predict", "score", *methods):
            setattr(estimator, name, _on_float64_rows(base, getattr(base, name)))
        return estimator

    return decorate


@_converting("fit_transform", "transform")
class KMeans(cluster.KMeans):  # type: ignore[misc]
    """scikit-learn's `KMeans`, which also matches columns by name."""


@_converting("predict_proba", "score_samples")
class GaussianMixture(mixture.GaussianMixture):  # type: ignore[misc]
    """scikit-learn's `GaussianMixture`, which also matches columns by name."""
