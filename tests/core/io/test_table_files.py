"""Every format gives the same items, and a damaged or outsize one gives a refusal."""

import gzip
import io
import json
from contextlib import suppress

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from processes import npy
from tabular import FORMATS, Read, written

from corestream import InvalidInput, TooLarge
from corestream.io.bodies import BodyReader
from corestream.io.options import TableOptions
from corestream.methods.scheme import scheme_for
from corestream.settings import parse_settings

XY = {"columns": ["x", "y"]}
SETS = XY | {"kind": "point_sets", "set_size": 2}
COLUMNS = {"note": ["a", "b", "c"], "Y": [2, 4, 6], " x": [0.1, 0.3, 0.5], "w": [1.0, 0.0, 2.5]}
COLUMNS["id"] = ["007", "=1", "NA"]
ROWS = [[0.1, 2], [0.3, 4], [0.5, 6]]
every_format = pytest.mark.parametrize("format", FORMATS)


@pytest.fixture
def small_chunks(shorten_chunks):
    shorten_chunks(4)


def posted(body, format, settings=XY, most_bytes=2**20):
    return BodyReader(format, most_bytes)(bytearray(body), scheme_for(parse_settings(settings)))


def npz(**arrays):
    file = io.BytesIO()
    np.savez_compressed(file, **arrays)
    return file.getvalue()


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("format", [*FORMATS, "feather"])
def test_columns_match_by_name_and_the_others_are_listed(format, pack):
    read = Read(pack(written(COLUMNS, format)), XY, weight_column="W", id_column="id")
    assert (read.values, read.weights, read.ids) == (ROWS, COLUMNS["w"], COLUMNS["id"])
    assert read.ignored == ["note"]


@every_format
def test_a_new_stream_takes_the_numeric_columns_that_have_no_other_role(format):
    read = Read(written(COLUMNS, format), weight_column="w", id_column="id")
    assert [name.strip() for name in read.settings.columns] == ["Y", "x"]


@pytest.mark.parametrize(
    "write", ["write_csv", "write_ndjson", "write_ipc", "write_ipc_stream", "write_parquet"]
)
def test_files_from_polars_are_read(write):
    file = io.BytesIO()
    getattr(pl.DataFrame(COLUMNS).with_columns(pl.col("note").cast(pl.Categorical)), write)(file)
    assert Read(file.getvalue(), XY, id_column="id").ids == COLUMNS["id"]
    format = write.split("_")[1].replace("ipc", "arrow")
    assert posted(file.getvalue(), format).items.values.tolist() == ROWS


@every_format
def test_an_empty_cell_is_a_missing_value_on_incomplete_points_only(format):
    data = written({"x": [1, None], "y": [2, 3]}, format)
    assert np.array_equal(Read(data, XY | {"kind": "incomplete_points"}).values, [[1, 2], [np.nan, 3]], True)
    with pytest.raises(InvalidInput, match=f"row {2 + (format == 'csv')}, column 'x' has no value"):
        Read(data, XY)
    assert Read(data, XY, skip_bad_rows=True).skipped == 1


@every_format
def test_rows_with_one_key_are_one_set_of_lines(format):
    columns = {"direction_y": [1, 2, 3], "x": [4, 5, 6], "y": [7, 8, 9], "direction_x": [0, 0, 1]}
    data = written(columns | {"track": ["b", "a", "b"]}, format)
    read = Read(data, {"kind": "line_sets", "set_size": 2}, set_column="track", id_column="track")
    absent = [[np.nan] * 2] * 2
    assert np.array_equal(
        read.values, [[[[4, 7], [0, 1]], [[6, 9], [1, 3]]], [[[5, 8], [0, 2]], absent]], True
    )
    assert (read.settings.columns, read.ids) == (["x", "y"], ["b", "a"])


@pytest.mark.parametrize(
    ("text", "settings", "options", "message"),
    [
        ("x,y\n1,2\n", SETS, {}, "set_column=NAME"),
        ("x,y,s\n1,2,a\n", XY, {"set_column": "s"}, "is for line_sets and point_sets"),
        ("x,y,s\n1,2,a\n1,2,a\n1,2,a\n", SETS, {"set_column": "s"}, "row 4 is element 3 of the set 'a'"),
        (
            "x,y,s\n1,2,a\n1,3,a\n",
            SETS,
            {"set_column": "s", "weight_column": "y"},
            "row 3.*differs from row 2",
        ),
        ("x,y,s\n1,2,a\n1,1e200,a\n", SETS, {"set_column": "s"}, r"row 3, column 'y' is 1e\+200"),
        (
            "x,direction_x\n1,1\n1,0\n",
            {"kind": "line_sets", "set_size": 1},
            {},
            "direction in row 3 is all zeros",
        ),
        ("x,y,w\n1,2,1\n1,2,-1\n", XY, {"weight_column": "w"}, "row 3, column 'w' is -1"),
        ("x,y,id\n1,2,\n", XY, {"id_column": "id"}, "row 2, column 'id' has no value"),
        ("x,y,id\n1,2," + "a" * 300, XY, {"id_column": "id"}, "row 2, column 'id' has 300 characters"),
        ("x,y\n1,2\n", XY, {"weight_column": "w"}, "no column 'w', which weight_column=w names"),
        ("x,y,t\n1,2,01/02/2030\n", XY, {"time_column": "t"}, "row 2, column 't' is '01/02/2030'"),
        (
            "x,y\n1,2\n",
            XY | {"kind": "incomplete_points", "levels": {"y": [1]}},
            {},
            "row 2, column 'y' is 2",
        ),
        ('{"x":1,"y":2}\n\n{"x":"1.5","y":2}', XY, {}, "row 3, column 'x' is \"1.5\""),
        ('{"x":1,"y":2}\n{"x":1,"y":true}', XY, {}, "row 2, column 'y' is true"),
        ('{"x":1,"y":2,"X":3}', XY, {}, "row 1, column 'x' is given twice"),
        ('{"x":1,"y":2}\n{"x":1,"y', XY, {}, "row 2 .* is not one JSON object"),
        ('{"x":1}\n' * 200, XY | {"kind": "incomplete_points"}, {}, "no row has the field 'y'"),
        (written({"x": ["1"], "y": [2]}, "arrow"), XY, {}, "column 'x' has the type string"),
        (written({"x": [b"1"], "y": [2]}, "parquet"), XY, {}, "column 'x' has the type binary"),
        (npz(points=np.ones((2, 2)), weight=np.ones(2)), XY, {}, "has the arrays 'points', 'weight'"),
        (npz(points=np.ones((2, 2)), weights=np.ones(3)), XY, {}, "weights has 3 values"),
        ('{"x":1,"y":2,"x":3}', XY, {}, "row 1, column 'x' is given twice"),
        ('{"x":1,"y":2}\n{"x":1,"y":2,"\\u0078":3}', XY, {}, "row 2, column 'x' is given twice"),
        ('[{"x":1,"y":2},\n{"x":1,"y":"2"}]', XY, {}, "row 2, column 'y' is \"2\""),
        ('[{"x":1,"y":2},\n{"x":1 "y":2}]', XY, {}, "line 2, column 8"),
        ('[{"x":1,"y":2},', XY, {}, "cut off"),
        (written(COLUMNS, "arrow") * 2, XY, {}, "goes on after"),
        (npy(np.ones((9, 2)))[:-1], XY, {}, "cut off"),
        (gzip.compress(b"x,y\n1,2\n")[:-3], XY, {}, "gzip data is cut off"),
    ],
    ids=lambda value: value[-30:] if isinstance(value, str) else "",
)
def test_a_fault_is_named_by_its_row_and_column(text, settings, options, message):
    with pytest.raises(InvalidInput, match=message):
        Read(text, settings, **options)


def test_ndjson_rows_may_differ_in_their_fields():
    lines = ['{"x": 1, "y": 2, "id": 7}'] * 150 + ['{"Y": 4, "late": [], "X": 3, "id": "7"}']
    read = Read("\r\n".join(lines), XY, id_column="id")
    assert (read.values[-2:], read.ids[-2:], read.ignored) == ([[1, 2], [3, 4]], [7, "7"], ["late"])


@pytest.mark.parametrize(
    "times",
    [
        ["1970-01-02T01:00:00+01:00", "1970-01-03T00:00:00Z"],
        ["1970-01-02 00:00", "1970-01-03"],
        ["1970-01-02T00:00:00Z", "172800"],
        [86_400, 172_800],
        pa.array([86_400, 172_800], pa.timestamp("s", "Asia/Tokyo")),
        pa.array([1, 2], pa.date32()),
    ],
)
@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_times_are_read_in_each_form(format, times):
    data = written({"x": [1, 2], "y": [3, 4], "t": times}, format)
    assert Read(data, XY, time_column="t").times == [86_400, 172_800]


def test_chunks_are_the_same_in_every_format(small_chunks):
    rows = np.random.default_rng(0).normal(size=(10, 2))
    files = [written({"x": rows[:, 0], "y": rows[:, 1]}, format) for format in FORMATS]
    files += [npy(rows), npy(np.asfortranarray(rows)), npz(points=rows), npz(X=np.asfortranarray(rows))]
    records = [{"x": x, "y": y} for x, y in rows.tolist()]
    texts = [json.dumps(each, indent=1) for each in ({"points": rows.tolist()}, rows.tolist(), records)]
    for data in files + texts:
        read = Read(data)
        assert (read.values, list(map(len, read.chunks))) == (rows.tolist(), [4, 4, 2])


def test_an_npz_file_gives_its_one_table_and_lists_the_other_arrays():
    read = Read(npz(X=ROWS, y=[0, 1, 1], names=["a", "b"], weights=[1, 2, 3], time=86_400))
    assert (read.values, read.weights, read.times) == (ROWS, [1, 2, 3], [86_400] * 3)
    assert read.ignored == ["y", "names"]


def test_the_rows_of_a_chunks_sets_may_be_interleaved(small_chunks):
    data = written({"x": range(15), "y": range(15), "s": [0, 1, 2] * 5}, "csv")
    read = Read(data, SETS | {"set_size": 5}, set_column="s")
    assert np.array(read.values)[:, :, 0].tolist() == np.arange(15).reshape(5, 3).T.tolist()


def test_no_set_is_split_between_chunks(small_chunks):
    keys = np.repeat(np.arange(11), [1, 2] * 5 + [2])
    read = Read(written({"x": keys, "y": keys, "s": keys}, "csv"), SETS, set_column="s")
    assert [item[0][0] for item in read.values] == list(range(11))
    assert (~np.isnan(read.values)).sum() == 2 * len(keys)
    with pytest.raises(InvalidInput, match=r"row 19, column 's' is '0'.*sort the table"):
        Read(written({name: [*keys, 0] for name in "xys"}, "csv"), SETS, set_column="s")


@pytest.mark.parametrize("format", ["arrow", "feather", "parquet", "npz"])
def test_a_small_body_that_unpacks_past_the_limit_is_refused_before_it_is_unpacked(format):
    zeros = np.zeros(200_000)
    plain = {"use_dictionary": False} if format == "parquet" else {}
    if format == "npz":
        body = npz(points=zeros.reshape(-1, 2))
    else:
        body = written({"x": zeros, "y": zeros}, format, compression="zstd", **plain)
    format = format.replace("feather", "arrow")
    assert len(body) < 20_000
    with pytest.raises(TooLarge, match="1 MB once unpacked"):
        posted(body, format)
    assert posted(body, format, most_bytes=2**22).count >= 100_000


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("length", [200, 20_000])
def test_ids_that_share_their_prefix_are_unpacked_a_few_at_a_time_and_counted(version, length):
    options = {"use_dictionary": False, "column_encoding": {"id": "DELTA_BYTE_ARRAY"}}
    ids, zeros = [f"{number:0{length}}" for number in range(2_000_000 // length)], [0] * (2_000_000 // length)
    body = written({"x": zeros, "y": zeros, "id": ids}, "parquet", data_page_version=version, **options)
    assert len(body) < 100_000

    def read(most_bytes):
        reader = BodyReader("parquet", most_bytes, TableOptions(id_column="id"))
        return reader(bytearray(body), scheme_for(parse_settings(XY)))

    with pytest.raises(InvalidInput, match="once unpacked" if length == 200 else "row 1,.*longer than"):
        read(2**20)
    if length == 200:
        assert read(2**22).items.ids.tolist() == ids


def test_a_wide_row_with_a_field_given_twice_is_refused():
    fields = ",".join(f'"x{column}":{column}' for column in range(30))
    good = f'{{{fields},"at":"12:00"}}\n'
    assert posted(good.encode() * 200, "ndjson", {"dim": 30}).items.values.tolist() == [list(range(30))] * 200
    with pytest.raises(InvalidInput, match=r"row 201, column 'x7' is given twice"):
        posted((good * 200 + f'{{{fields},"x7":1}}\n').encode(), "ndjson", {"dim": 30})


def test_a_field_given_twice_is_refused_even_if_another_row_lacks_it():
    body = b'{"x": 1, "y": 2}\n' * 200 + b'{"x": 1, "y": 2, "y": 3}\n{"x": 1}\n'
    with pytest.raises(InvalidInput, match=r"row 201.*given twice"):
        posted(body, "ndjson", XY | {"kind": "incomplete_points"})


def test_a_parquet_page_is_sized_by_its_own_header():
    noise = np.arange(400_000) % 2.0
    options = {"compression": "zstd", "use_dictionary": False, "data_page_size": 2**24}
    body = bytearray(written({"x": noise[:19_000], "y": noise[:19_000]}, "parquet", **options))
    assert body[6] == 0x15  # The first page's unpacked size, which takes three bytes.
    body[7:10] = b"\xfe\xff\x7f"
    with pytest.raises(TooLarge):
        posted(body, "parquet")


@pytest.mark.parametrize("format", ["arrow", "parquet"])
def test_rows_that_take_no_room_are_still_counted(format):
    body = written(dict.fromkeys(map(str, range(8)), pa.nulls(4_200_000)), format)
    with pytest.raises(TooLarge, match="more than 4194304 rows"):
        posted(body, format, {"columns": list("01234567"), "kind": "incomplete_points"}, 2**28)


def test_short_rows_of_a_wide_table_take_little_memory():
    names = [f"a.{position}" for position in range(1000)]
    settings, row = {"columns": names, "kind": "incomplete_points"}, {name: [1] for name in names}
    before = pa.default_memory_pool().total_bytes_allocated()
    assert posted(written(row, "csv") + b"\n" * 25_000, "csv", settings).count == 1
    assert pa.default_memory_pool().total_bytes_allocated() - before < 2**25
    assert posted(written(row, "parquet"), "parquet", settings, 2**24).count == 1


@pytest.mark.parametrize("format", [*FORMATS, "feather", "npz"])
def test_damage_gives_a_refusal_and_no_other_error(format):
    rng = np.random.default_rng(0)
    sound = npz(points=ROWS, ids=COLUMNS["id"]) if format == "npz" else written(COLUMNS, format)
    reader = format.replace("feather", "arrow")
    assert posted(sound, reader).count == 3
    for turn in range(300):
        body = bytearray(sound[: rng.integers(1, len(sound))] if turn % 5 == 0 else sound)
        body[rng.integers(len(body))] = rng.choice([0, 255, 34, 10, rng.integers(256)])
        with suppress(InvalidInput):
            posted(body, reader)


def test_a_parquet_footer_that_contradicts_its_schema_is_refused_and_does_not_abort_the_process():
    body = bytearray(written({"x": [1.0, None], "y": [1.0, 2.0]}, "parquet"))
    body[body.index(b"\x25\x02\x18\x01x") + 1] = 0  # The column is now required, but has a null.
    with pytest.raises(InvalidInput, match="damaged"):
        posted(body, "parquet")
