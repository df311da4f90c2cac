"""Bad input is refused with its cause and its place; good input means the same in every form."""

from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

from corestream import InvalidInput, Stream

ROWS = [[1.0, 2.0], [3.0, 4.0]]
MIXTURE = {"type": "gmm", "weights": [0.5, 0.5], "means": ROWS, "covariances": [np.eye(2)] * 2}


@pytest.fixture
def stream():
    """A stream of one batch, which a test must leave as it was."""
    stream = Stream(dim=2, size=10)
    stream.add(ROWS)
    before = stream.summary()
    yield stream
    assert stream.summary() == before


def refusal(call, *args, **kwargs):
    with pytest.raises(InvalidInput) as caught:
        call(*args, **kwargs)
    return str(caught.value)


@pytest.mark.parametrize(
    "value", [np.nan, "NaN", "1.5", True, False, np.True_, None, np.inf, -1e200, 10**200, {}], ids=repr
)
def test_what_is_not_a_usable_number_is_refused_by_its_place(stream, value):
    assert refusal(stream.add, [[1.0, 2.0], [value, 4.0]]).startswith("points[1][0] is ")
    assert refusal(stream.add, ROWS, [1.0, value]).startswith("weights[1] is ")
    assert "centers[1][0]" in refusal(stream.evaluate, {"type": "kmeans", "centers": [[1, 2], [value, 4]]})


@pytest.mark.parametrize(
    ("batch", "cause"),
    [
        ({"items": [[1, 2], [3]]}, "points[1] has 1 values; the stream has 2 columns"),
        ({"items": [[1, 2], 3]}, "points must be a rectangular array"),
        ({"items": np.zeros((4, 3))}, "3 values in each row; the stream has 2 columns"),
        ({"items": [1.0, 2.0]}, "shape (2,)"),
        ({"items": np.zeros((4, 2, 2, 2))}, "shape (4, 2, 2, 2)"),
        ({"items": np.zeros((4, 2), complex)}, "complex128"),
        ({"items": np.zeros((4, 2), "datetime64[s]")}, "datetime64"),
        ({"items": np.ma.masked_equal(ROWS, 3)}, "points[1][0] is masked"),
        ({"items": [[1, 10**400]]}, "beyond the limit"),
        ({"items": iter(ROWS)}, "it must be a list or an array"),
        ({"items": None}, "it must be a list or an array"),
        ({"weights": [1, -1]}, "weights[1] is -1"),
        ({"weights": [1, 1e51]}, "weights[1] is 1e+51"),
        ({"weights": [1]}, "weights has 1 values; the batch has 2 items"),
        ({"weights": [[1], [1]]}, "weights has shape (2, 1)"),
        ({"ids": [1, 2, 3]}, "ids has 3 values; the batch has 2 items"),
        ({"ids": "ab"}, "ids must be a flat list"),
        ({"ids": frozenset("ab")}, "ids must be a flat list"),
        ({"ids": np.array(5)}, "ids must be a flat list"),
        ({"ids": np.ma.masked_equal([1, 2], 2)}, "ids[1] is masked"),
        ({"ids": [1, 2.5]}, "ids[1] is 2.5"),
        ({"ids": [1, True]}, "ids[1] is True"),
        ({"ids": [1, 2**64]}, "ids[1] does not fit 64 bits"),
        ({"ids": ["a", "\ud800"]}, "ids[1] is not valid Unicode"),
        ({"ids": ["a", "b" * 257]}, "ids[1] has 257 characters"),
    ],
)
def test_a_bad_batch_is_refused_with_its_cause(stream, batch, cause):
    assert cause in refusal(stream.add, **{"items": ROWS, **batch})


def test_one_bad_row_at_the_end_refuses_a_batch_of_many_leaves(stream):
    rows = np.zeros((50_000, 2))
    rows[-1, 1] = np.nan
    assert "points[49999][1] is nan" in refusal(stream.add, rows)


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ({"type": "kmeans", "centers": []}, "centers: List should have at least 1 item"),
        ({"type": "kcenter", "centers": [[1, 2, 3]]}, "centers[0] has 3 values"),
        ({"type": "kmeans", "centers": ROWS, "los": "huber"}, "los: unknown field"),
        ({"type": "kmeans", "centers": ROWS, "loss": "huber"}, "needs a scale"),
        ({"type": "median", "centers": ROWS}, "'median'"),
        (MIXTURE | {"weights": [1.0, -0.1]}, "weights[1]"),
        (MIXTURE | {"weights": [0.5, 0.4]}, "weights sum to 0.9"),
        (MIXTURE | {"weights": [1.0]}, "weights has 1 values"),
        (MIXTURE | {"covariances": [np.eye(2), [[1, 0.5], [0, 1]]]}, "covariances[1] is not symmetric"),
        (MIXTURE | {"covariances": [np.eye(2), [[1, 2], [2, 1]]]}, "covariances[1] is not positive definite"),
        (MIXTURE | {"covariances": [np.eye(2), np.ones((2, 2))]}, "covariances[1] is not positive definite"),
        (
            MIXTURE | {"covariances": [1, 0], "covariance_type": "spherical"},
            "covariances[1] must be positive",
        ),
        (MIXTURE | {"covariances": [2, True], "covariance_type": "spherical"}, "covariances[1] is True"),
        (MIXTURE | {"covariance_type": "diag"}, "needs (2, 2)"),
        (MIXTURE | {"means": [[1e100, 0]] * 2, "covariances": [1e-300 * np.eye(2)] * 2}, "overflows"),
    ],
)
def test_a_bad_query_is_refused_with_its_cause(stream, query, cause):
    assert cause in refusal(stream.evaluate, query)


@pytest.mark.parametrize("size", [0, -1, 11, 2.5, True, "5"])
def test_a_coreset_size_must_be_from_one_to_the_streams(stream, size):
    assert "from 1 to the stream's size, 10" in refusal(stream.coreset, size)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({}, "give dim"),
        ({"dim": 2, "size": 0}, "size: "),
        ({"dim": 2, "sise": 5}, "sise: unknown field"),
        ({"dim": 2, "method": "best"}, "one of cells"),
        ({"dim": 4096, "size": 100_000}, "size can be at most"),
    ],
)
def test_bad_settings_are_refused_with_their_cause(settings, cause):
    assert cause in refusal(Stream, **settings)


def test_the_same_numbers_in_any_form_are_the_same_rows():
    table = np.array([[0.0, 1.0], [3.0, 4.0]])
    forms = [
        table.astype(np.uint8),
        table.astype(">f4"),
        table.astype(object),
        np.asfortranarray(table),
        np.repeat(table, 2, 1)[:, ::2],
        np.frombuffer(b"." + table.tobytes(), offset=1).reshape(2, 2),
        np.ma.array(table),
        list(table),
        ((0, 1), (3, 4)),
        [[np.array(0.0), np.float32(1)], [3, 4]],
        [[Decimal(0), Fraction(1)], [3, 4]],
    ]
    for form in forms:
        stream = Stream(dim=2)
        stream.add(form)
        assert stream.coreset().points.tobytes() == table.tobytes()
