"""Which columns a new stream takes: one rule for all formats, and never the row labels."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from tabular import Read

from corestream import InvalidInput, Stream
from corestream.io.outputs import write_coreset

every_text = pytest.mark.parametrize("format", ["csv", "ndjson", "records"])


def saved(rows, format):
    if format == "csv":
        return pd.DataFrame(rows, dtype=object).to_csv(index=False)
    return json.dumps(rows) if format == "records" else "\n".join(map(json.dumps, rows))


@every_text
@pytest.mark.parametrize("numbers", [1, 3000])
def test_some_numbers_among_titles_do_not_make_a_coordinate(format, numbers):
    titles = [1984] * numbers + [f"Film {number}" for number in range(4000)]
    read = Read(saved([{"title": title, "minutes": 90} for title in titles], format))
    assert (read.settings.columns, read.ignored, len(read.values)) == (["minutes"], ["title"], len(titles))


@every_text
@pytest.mark.parametrize("early", [{}, {"y": None}, {"y": "NA"}], ids=["absent", "null", "marked"])
def test_a_column_whose_numbers_begin_far_down_is_taken(format, early):
    rows = [{"x": 1, "note": "a" * 400} | early] * 3000 + [{"x": 1, "y": 2}] * 3000
    read = Read(saved(rows, format), skip_bad_rows=True)
    assert (read.settings.columns, read.values) == (["x", "y"], [[1, 2]] * 3000)


@pytest.mark.parametrize("format", ["csv", "ndjson", "pandas"])
def test_a_stray_word_is_reported_and_does_not_hide_its_column(format):
    rows = [{"x": 1, "y": y, "note": "a"} for y in (1, 2, "oops", 4)]
    add = (
        (lambda: Stream(dim=2).add(pd.DataFrame(rows)))
        if format == "pandas"
        else lambda: Read(saved(rows, format))
    )
    with pytest.raises(InvalidInput, match=r"column 'y' is .oops.") as caught:
        add()
    assert caught.value.row == {"csv": 4, "ndjson": 3, "pandas": 2}[format]


@pytest.mark.parametrize("write", ["to_csv", "to_parquet", "to_feather", "to_json"])
def test_columns_of_booleans_are_taken_when_they_are_named(write):
    frame = pd.get_dummies(pd.DataFrame({"x": [1, 2], "kind": ["a", "b"]}))
    getattr(frame, write)(file := io.BytesIO())
    assert Read(file.getvalue(), columns="x,kind_b").values == [[1, 0], [2, 1]]
    assert Read(file.getvalue()).settings.columns == ["x"]


@pytest.mark.parametrize("name", [None, "__null_dask_index__", "trip"])
@pytest.mark.parametrize("write", ["to_parquet", "to_feather"])
def test_row_labels_are_not_coordinates_but_can_be_named(write, name):
    getattr(pd.DataFrame({"x": [1, 2, 3]}, pd.Index([7, 5, 9], name=name)), write)(file := io.BytesIO())
    assert Read(file.getvalue()).settings.columns == ["x"]
    assert Read(file.getvalue(), {"dim": 1}, id_column=name or "__index_level_0__").ids == [7, 5, 9]


def test_row_labels_that_pandas_saved_twice_are_not_coordinates():
    assert Read(",Unnamed: 0,x\n0,0,5\n1,1,6\n").values == [[5], [6]]


@pytest.mark.parametrize("format", ["csv", "arrow", "parquet", "npz", "json"])
def test_our_own_coreset_is_read_although_only_some_items_have_ids(format):
    stream = Stream(columns=["x", "y"])
    stream.add([[1, 2]], [3], ["a"])
    stream.add([[3, 4]])
    options = {} if format in ("npz", "json") else {"weight_column": "weight", "id_column": "id"}
    read = Read(write_coreset(stream.coreset(), stream.settings, format), **options)
    assert (read.values, read.weights, read.ids) == ([[1, 2], [3, 4]], [3, 1], ["a", None])


FRAME = pd.DataFrame({"name": ["a", "b"], "x": [1.5, 3], "y": [2, 4]})
RECORDS = FRAME.to_dict("records")
FEATURES = [
    {
        "type": "Feature",
        "id": 7,
        "properties": {"mag": 5},
        "geometry": {"type": "Point", "coordinates": point},
    }
    for point in ([1.5, 2], [3, 4])
]


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "document",
    [
        *(json.loads(FRAME.to_json(orient=each)) for each in ("columns", "index", "split", "table")),
        FRAME.to_dict("list"),
        {"count": 2, "next": None, "results": RECORDS},
        {"status": 200, "reply": {"items": RECORDS}},
        {"type": "FeatureCollection", "bbox": [0, 0, 9, 9], "features": FEATURES},
        {"version": 1, "until": "a" * 300, "points": [[1.5, 2], [3, 4]]},
    ],
    ids=["columns", "index", "split", "table", "lists", "wrapped", "deeper", "GeoJSON", "batch"],
)
def test_a_table_in_one_json_object_is_read(document, indent):
    assert Read(json.dumps(document, indent=indent)).values == [[1.5, 2], [3, 4]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            json.dumps({"features": [{"id": 1, "geometry": {"coordinates": [[1, 2], [3, 4]]}}]}),
            "lists of lists",
        ),
        (json.dumps({"a": RECORDS, "b": RECORDS}), "several lists of objects"),
        ('{"x": [1, 2, 3]}', "may be columns or one row"),
        ('{"x": {"a": 1}, "y": {"a": 2}}', "may be columns or rows"),
        ('{\n "x": 1\n}\n{\n "x": 2\n}\n', "line 4.*each object on one line"),
        ('{"x": 1}\nnull\n{"x": 2}\n', "row 2 .* is not one JSON object"),
        ('{"x": 1}\n[2]\n', "row 2 .* is not one JSON object"),
    ],
)
def test_json_that_has_no_one_meaning_as_a_table_is_refused(text, message):
    with pytest.raises(InvalidInput, match=message):
        Read(text)


def test_json_in_another_encoding_is_not_read_as_csv():
    with pytest.raises(InvalidInput, match="JSON must be UTF-8"):
        Read(json.dumps(RECORDS).encode("utf-16"), encoding="utf-16")


def test_one_json_line_is_one_row():
    assert Read('{"x": 1, "y": 2, "tags": [{"a": 5}]}\n', {"columns": ["x", "y"]}).values == [[1, 2]]
    assert (
        Read('{"id": "a", "v": [1, 2]}\n').values
        == Read('{"v": [1, 2]}', {"columns": ["v"], "dim": 2}).values
    )


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\n\n"])
def test_json_lines_may_end_in_any_way_and_have_nan_as_python_writes_it(end):
    text = end.join(json.dumps({"x": 1, "y": y}) for y in (2, np.nan))
    assert np.array_equal(
        Read(text, {"kind": "incomplete_points"}).values, [[1, 2], [1, np.nan]], equal_nan=True
    )


def test_a_respelt_field_is_found_although_other_fields_are_irregular(monkeypatch):
    monkeypatch.setattr("corestream.io.json.line_parsers._BLOCK_BYTES", 200)
    rows = [{"x": 1, "y": 2, "note": [1, "a", {"b": None}][row % 3]} for row in range(300)] + [
        {"x": 3, "Y": 4}
    ]
    read = Read(saved(rows, "ndjson"), {"columns": ["x", "y"], "kind": "incomplete_points"})
    assert read.values == [[1, 2]] * 300 + [[3, 4]]
