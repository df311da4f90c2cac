"""What an editor, `help` and a prompt show of the library."""

import inspect
import re

import numpy as np
import pytest

import corestream
from corestream import InvalidInput, Settings, Stream

METHODS = [
    "add",
    "merge",
    "delete_items",
    "restore",
    "coreset",
    "summary",
    "evaluate",
    "trend",
    "fit",
    "snapshot",
]


def test_every_public_name_can_be_imported_and_is_listed():
    assert (
        {"Stream", "KMeansQuery", "InvalidInput", "to_sklearn"}
        <= set(corestream.__all__)
        <= set(dir(corestream))
    )
    assert [getattr(corestream, name).__name__ for name in corestream.__all__] == corestream.__all__
    assert re.fullmatch(r"\d+\.\d+\.\d+", corestream.__version__)


def test_a_stream_takes_every_setting_by_name_with_the_default_of_settings():
    assert Settings.model_fields.keys() <= inspect.signature(Stream).parameters.keys()
    assert Stream(dim=2).settings == Settings(dim=2)
    projective = Stream(dim=2, method="projective").settings
    assert Stream(**projective.model_dump()).settings == projective
    with pytest.raises(InvalidInput, match="sise"):
        Stream(dim=2, sise=5)


@pytest.mark.parametrize("function", [Stream, *(getattr(Stream, name) for name in METHODS)])
def test_every_parameter_is_documented(function):
    documented = re.findall(r"^    ([a-z_]+): ", inspect.getdoc(function), re.MULTILINE)
    assert documented == [
        name for name in inspect.signature(function).parameters if name not in ("self", "unknown")
    ]


def test_reprs_show_the_state_and_the_settings_that_were_chosen():
    stream = Stream(columns=["km", "minutes"], k=3)
    assert repr(stream.add([[1, 5], [3, 9]])) == "Receipt(version=1, accepted=2, count=2)"
    assert repr(stream.settings) == "Settings(dim=2, columns=['km', 'minutes'], size=2000, k=3)"
    assert repr(stream) == "Stream(dim=2, columns=['km', 'minutes'], size=2000, k=3, version=1, count=2)"
    assert (
        repr(stream.coreset()) == "Coreset(points=<2 × 2>, version=1, count=2, total_weight=2.0, exact=True)"
    )
    assert "mean=[2, 7], variance=[1, 4], covariance=<2 × 2>" in repr(stream.summary())


def test_reprs_stay_short_however_large_the_result():
    rows = np.random.default_rng(0).normal(size=(300, 200))
    stream = Stream(columns=[f"c{i}" for i in range(200)], window={"bucket_seconds": 1}, clock=lambda: 1e9)
    stream.add(rows, ids=list(range(300)), time=1e9 - np.arange(300) % 20)
    query = {"type": "kmeans", "centers": rows[:50]}
    results = [
        stream,
        stream.info(),
        stream.coreset(),
        stream.summary(),
        stream.evaluate(query),
        stream.trend(query),
        stream.snapshot(),
    ]
    assert [type(result) for result in results if len(repr(result)) > 600] == []
