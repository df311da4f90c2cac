"""A saved model, made ready to score any number of batches."""

import math
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any

import numpy as np

from corestream.arrays import Floats, Reals
from corestream.data.items import Items
from corestream.io.predictions import joined_predictions
from corestream.kinds import as_stored
from corestream.methods.scheme import Scheme, scheme_for
from corestream.numerics.blas import serial_blas
from corestream.queries.base import Query
from corestream.queries.percentiles import LEAST_SCORE, Percentiles
from corestream.queries.predict_inputs import chunks_to_predict, in_either_width, table_settings
from corestream.results import Predictions
from corestream.settings import Settings
from corestream.work import MAX_QUERY_WORK, require_work


def scores_of(costs: Floats) -> Floats:
    """As `score_samples` has them, but finite, so that every format can hold them."""
    return np.fmax(-costs, LEAST_SCORE)


class Predictor:
    """Threads may share it. It raises InvalidInput if the model does not suit the stream."""

    def __init__(
        self, model: Query, scheme: Scheme, percentiles: Percentiles | None, saved_at: datetime
    ) -> None:
        self._percentiles = percentiles
        self._saved_at = saved_at
        self.is_compiled = False
        """Whether it has been used. The first call may compile or load kernels, which takes seconds."""
        self._stream_settings = scheme.settings
        self.table_settings = table_settings(scheme.settings, model.columns)
        self._costs_by_width = {scheme.settings.dim: model.matched_cost_function(scheme)}
        if self.table_settings.dim < scheme.settings.dim:
            narrow = scheme_for(self.table_settings)
            self._costs_by_width[self.table_settings.dim] = model.matched_cost_function(narrow)
        numbers = math.prod(scheme.kind.item_shape)
        self.work_per_item = model.work(1, numbers) - model.work(0, numbers)

    def read_array(self, read: Callable[[Settings], Reals]) -> Reals:
        return in_either_width(read, self._stream_settings, self.table_settings)

    def predict_input(self, items: Any, sets: str | None, options: Mapping[str, Any]) -> Predictions:
        """For whatever `add` takes."""
        chunks = chunks_to_predict(items, self._stream_settings, self.table_settings, sets, options)
        return joined_predictions(list(map(self.predict, chunks)))

    def predict(self, values: Reals) -> Predictions:
        """For checked values, from `read_array` or from a table that was read with `table_settings`."""
        count = len(values)
        require_work("prediction", count * self.work_per_item, MAX_QUERY_WORK, "give fewer items at a time")
        values = as_stored(values, self._stream_settings)
        with serial_blas():
            costs = self._costs_by_width[values.shape[-1]](Items(values, np.ones(count), np.arange(count)))
        assert costs.labels is not None
        self.is_compiled = True
        scores = scores_of(costs.each)
        percentiles = None if self._percentiles is None else self._percentiles.at(scores)
        return Predictions(costs.labels, scores, percentiles, self._saved_at)
