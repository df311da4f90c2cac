"""A type of model is one file. Importing it is all that each interface needs."""

import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from processes import Remote, Service, checked

from corestream import InvalidInput, KMeansQuery, Stream
from corestream.queries import FITS, QUERIES
from corestream_cli import main
from corestream_client import Client

TOY = Path(__file__).parents[1] / "toy_model.py"
SERVE = "import sys, toy_model; from corestream_cli import main; sys.exit(main())"
WINDOW = {"bucket_seconds": 3600, "keep_buckets": 24}
ROWS = np.array([[0.0, 9], [1, 5], [7, 6]])
FITTED = {"type": "median", "columns": ["x", "y"], "median": [1, 6], "confidence": 0.95}


@pytest.fixture
def _toy(monkeypatch):
    for registry in (QUERIES, FITS):
        classes = registry.classes
        monkeypatch.setattr(registry, "__dict__", vars(registry) | {"_registered": classes})
    runpy.run_path(str(TOY))


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    command, folder = (sys.executable, "-c", SERVE), tmp_path_factory.mktemp("toy")
    with Service(folder, command=command, until="/healthz", PYTHONPATH=str(TOY.parent)) as service:
        Remote(service.http, "toy").create(columns=["x", "y"], window=WINDOW).add(ROWS)
        yield service


@pytest.mark.usefixtures("_toy")
def test_the_library_gives_it_sums_intervals_and_optimism():
    rows = np.random.default_rng(0).normal(size=(12_000, 2))
    stream = Stream(dim=2, size=20)
    stream.add(rows)
    fit = stream.fit({"type": "median"})
    truth = np.abs(rows - fit.model.median).sum()
    assert fit.lower < truth < fit.upper < 1.05 * truth
    assert fit.model.optimism is not None
    assert -fit.model.score_samples(rows).sum() == pytest.approx(truth)
    assert stream.evaluate(fit.model.model_dump()).mean_deviation == fit.cost / 12_000


@pytest.mark.usefixtures("_toy")
def test_the_client_fits_evaluates_and_trends_it(served):
    with Client(served.url) as client:
        stream = client.stream("toy")
        fit = stream.fit({"type": "median"})
        assert (fit.model.model_dump(exclude_none=True), fit.cost, fit.rows_searched) == (FITTED, 11, 3)
        assert stream.evaluate(fit.model).mean_deviation == 11 / 3
        assert [bucket.mean_deviation for bucket in stream.trend(fit.model).buckets] == [11 / 3]


@pytest.mark.usefixtures("_toy")
def test_the_command_fits_saves_and_prints_it(served, tmp_path, capsys):
    saved, where = tmp_path / "model.json", ["--url", served.url]
    assert main(["fit", "toy", "--type", "median", "-o", str(saved), *where]) == 0
    assert json.loads(saved.read_text()) == FITTED
    assert main(["evaluate", "toy", str(saved), *where]) == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["rows", "searched", "3"] in lines
    assert lines.count(["mean", "deviation", "3.66667"]) == 2
    assert lines[-2:] == [["#", "share", "x", "y"], ["0", "1", "1", "6"]]


def test_the_openapi_document_has_its_schemas_and_working_examples(served):
    document = checked(served.http.get("/openapi.json"))
    for route, name in (("evaluate", "MedianQuery"), ("trend", "MedianQuery"), ("fit", "MedianFit")):
        operation = document["paths"][f"/v1/streams/{{name}}/{route}"]["post"]
        body = operation["requestBody"]["content"]["application/json"]
        typed, *_ = body["schema"].get("anyOf", [body["schema"]])  # A query may also be a saved model's name.
        assert typed["discriminator"]["mapping"]["median"] == f"#/components/schemas/{name}"
        assert name in document["components"]["schemas"]
        assert Remote(served.http, "toy").ask(f"/{route}", body["examples"]["median"]["value"])["count"] == 3
    model = document["components"]["schemas"]["Fitted"]["properties"]["model"]
    assert "median" in model["discriminator"]["mapping"]


def test_a_type_that_nothing_registered_is_refused_with_the_choices():
    with pytest.raises(InvalidInput, match="type is 'median'; it must be one of gmm, hyperplanes"):
        Stream(dim=2).evaluate(FITTED)


def test_two_classes_cannot_share_a_type():
    with pytest.raises(TypeError, match="'kmeans' already belongs to KMeansQuery"):
        QUERIES.register(type("Twin", (KMeansQuery,), {"__module__": __name__}))
