"""The models that are saved with one state of a stream."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from corestream.cache import Scope
from corestream.io.json.documents import read_document
from corestream.numerics.blas import serial_blas
from corestream.queries import Query, parse_query
from corestream.queries.percentiles import Percentiles
from corestream.queries.predictor import Predictor, scores_of
from corestream.queries.references import saved_name, start_name
from corestream.results import ModelInfo
from corestream.trees.forest import Forest
from corestream.trees.retained import Retained
from corestream.trees.saved import load_saved, saved_entry, saved_index
from corestream.trees.saved_parts import Saved, SavedEntry
from corestream.validation.names import checked_name
from corestream.validation.times import as_datetime

# A model as Python objects and as arrays takes about this many times the bytes of its JSON.
_GROWTH = 3


@dataclass(frozen=True, eq=False)
class SavedModels:
    """A model's key is its checksum, so what is cached under it is never stale."""

    forest: Forest
    cache: Scope

    def infos(self) -> list[ModelInfo]:
        return [info_of(entry) for entry in saved_index(self.forest).of("model")]

    def entry(self, name: object) -> SavedEntry:
        return saved_entry(self.forest, "model", name)

    def json(self, name: object) -> bytes:
        return load_saved(self.forest, self.entry(name)).body

    def query(self, data: object) -> Query:
        """A checked query. A name, or `{"model": name}`, stands for a saved one."""
        if (name := saved_name(data)) is None:
            return parse_query(data)
        entry = self.entry(name)
        if (model := self.cache.get(("model", entry.key))) is None:
            model = _model_of(load_saved(self.forest, entry))
            self.cache.put(("model", entry.key), model, _GROWTH * entry.size)
        assert isinstance(model, Query)
        return model

    def with_start(self, request: object) -> object:
        """A fit request, with the model that its `init` names, if it names one."""
        if isinstance(request, Mapping) and (name := start_name(request)):
            return {**request, "init": self.query(name)}
        return request

    def ready_predictor(self, name: str) -> Predictor | None:
        """The predictor, if it can be had without reading any part."""
        key = self.cache.get(("model key", self.forest.head.saved, name))
        predictor: Predictor | None = self.cache.get(("predictor", key))
        return predictor

    def predictor(self, model: object) -> Predictor:
        """For a name, or `{"model": name}`."""
        entry = self.entry(saved_name(model) or model)
        self.cache.put(("model key", self.forest.head.saved, entry.name), entry.key, 0)
        if (predictor := self.cache.get(("predictor", entry.key))) is None:
            record = load_saved(self.forest, entry)
            percentiles = Percentiles.from_bytes(record.percentiles) if record.percentiles else None
            predictor = Predictor(_model_of(record), self.forest.scheme, percentiles, info_of(entry).saved_at)
            self.cache.put(("predictor", entry.key), predictor, _GROWTH * entry.size)
        assert isinstance(predictor, Predictor)
        return predictor


@serial_blas()
def model_record(name: str, model: Query, retained: Retained, now: float) -> Saved:
    """The record that saves a model, with the percentiles of its scores on these items."""
    checked_name("model", name)
    parts = retained.parts
    costs_of = model.bounded_cost_function(retained, sum(map(len, parts)), "a stream with a lower size")
    scores = scores_of(np.concatenate([costs_of(part).each for part in parts]))
    weights = np.concatenate([part.weights for part in parts])
    totals = {field: value for field, value in retained.totals.items() if field in ModelInfo.model_fields}
    info = ModelInfo(
        **totals,
        where=retained.selection.where.mapping() if retained.selection else None,
        name=name,
        type=model.model_dump(include={"type"})["type"],
        columns=None if model.columns == retained.scheme.settings.columns else model.columns,
        saved_at=as_datetime(now),
    )
    return Saved(
        "model",
        name,
        info.model_dump_json(exclude_none=True).encode(),
        model.model_dump_json(exclude_none=True).encode(),
        Percentiles.of(scores, weights).to_bytes() if len(scores) else b"",
    )


def info_of(entry: SavedEntry) -> ModelInfo:
    return ModelInfo.model_validate_json(entry.description)


def _model_of(record: Saved) -> Query:
    return parse_query(read_document(bytearray(record.body)))
