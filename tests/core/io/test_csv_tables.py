"""CSV as people save it gives the clean file's numbers, or a message that says what to do."""

import csv
import io
import re

import numpy as np
import pytest
from tabular import Read

from corestream import InvalidInput
from corestream.io.csv import text as csv_text

XY = {"columns": ["x", "y"]}
HOLES = XY | {"kind": "incomplete_points"}
CLEAN = [[1.5, -2000.25], [3.0, 4.0]]


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(csv_text, "FIRST_BYTES", 64)
    monkeypatch.setattr(csv_text, "_PIECE_BYTES", 97)
    monkeypatch.setattr("corestream.io.csv.reader.FIRST_BYTES", 64)


@pytest.mark.parametrize("settings", [XY, {"dim": 2}, {}], ids=["named", "unnamed", "new"])
@pytest.mark.parametrize(
    "text",
    [
        "x,y\n1.5,-2000.25\n3,4",
        "\ufeffX , Y\r\n 1.5 , -2000.25\r\n+3,4.\r\n\r\n",
        "x,y\r1.5,-2000.25\r3,4\r",
        "x;y\n1,5;-2.000,25\n3;4\n",
        "sep=;\nx;y\n1,5;-2\u00a0000,25\n3;4\n",
        "x\ty\n1.5\t\u22122,000.25\n3\t4\n",
        "x|y\n1.5|-2'000.25\n3|4\n",
        '"x","y"\n"1.5","-2,000.25"\n"3","4"\n',
        'x,y\n"1,5","-2000,25"\n3,4\n',
        "Trips, by day\n\nx,y,note\n1.5,-2000.25,a\n3,4,b\n",
        "Trips,,\n,,\nx,y,\n1.5,-2000.25,\n,,\n\n3,4,\n,,\n",
        "x,y\n1.5,-2000.25,\n3,4,,\n",
        ",x,y\n0,1.5,-2000.25\n1,3,4\n",
        "# x y\n1.5e+00 -2.00025e+03\n3.0e+00 4.0e+00\n",
        'note,x,y\n"two\nlines, ""quoted""",1.5,-2000.25\n5" disk,3,4\n',
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(text, settings):
    assert Read(text, settings).values == CLEAN


@pytest.mark.parametrize(
    ("text", "message", "options", "values"),
    [
        ("x;y\n1.234;5\n", "row 2, column 'x' is '1.234'.*decimal=comma", {"decimal": "comma"}, [[1234, 5]]),
        ('x,y\n5,"1,234"\n', "row 2, column 'y'.*decimal=point", {"decimal": "point"}, [[5, 1234]]),
        ("x\ty\n950\t1\n1.234\t2\n", "row 3.*decimal=", {"decimal": "."}, [[950, 1], [1.234, 2]]),
        ('x,y\n1.234,"1,5"\n', "row 2, column 'x'.*decimal=", {"decimal": ","}, [[1234, 1.5]]),
        ("x,y\n-$5,12%\n", r"row 2, column 'x' is '-\$5'.*strip=\$", {"strip": "$%"}, [[-5, 12]]),
        ('x,y\n"(1,000.5)",2-\n', "row 2, column 'x'.*accounting", {"accounting": 1}, [[-1000.5, -2]]),
        ("x,y\n($5),$2\n", "row 2, column 'x'", {"accounting": 1, "strip": "$"}, [[-5, 2]]),
        ("x,y\n1,2\n\n3,n/a\n", "row 4, column 'y' has no value.*skip_bad", {"skip_bad_rows": 1}, [[1, 2]]),
        ("x,y\n1,2\n3,4,5\n", "row 3 .* has 3 cells.*skip_bad_rows", {"skip_bad_rows": 1}, [[1, 2]]),
        ("x,y\n1,2\nx,y\n", "row 3.*repeats the header", {"skip_bad_rows": 1}, [[1, 2]]),
        ("x,y,n\n1,2\n", "row 2 .* has 2 cells.*pad_short_rows", {"pad_short_rows": 1}, [[1, 2]]),
        ("x,y\n1,2\n\nSource: us\n\n", "row 4.*footer_rows", {"footer_rows": 1}, [[1, 2]]),
        ("n,x,y\na,1,2\nAverage,1,2\n", "row 3 is the last.*footer_rows=1", {"footer_rows": 1}, [[1, 2]]),
        (
            "n,x,y\nTotal,1,2\n",
            "row 2 is labelled 'Total'.*total_rows=keep",
            {"total_rows": "keep"},
            [[1, 2]],
        ),
        (
            "n,x,y\na,1,2\nb,3,4\nEast total,4,6\nc,5,6\nWest total,5,\n\nGrand Total,9,12\n",
            "row 4 is labelled 'East total'.*total_rows=skip",
            {"total_rows": "skip"},
            [[1, 2], [3, 4], [5, 6]],
        ),
        ("x,y,n\n1,2,a\n7,7,subtotal:\n3,4,b\n", "row 3", {"total_rows": "skip"}, [[1, 2], [3, 4]]),
        (
            "x,y\n" + "1,2\n" * 9 + "9,18\n1,2\n",
            "row 11 is the sum",
            {"total_rows": "keep"},
            [[1, 2]] * 9 + [[9, 18], [1, 2]],
        ),
        ("x,y\n" + "1,2\n" * 9 + "9,18\n", "row 11.*is the sum", {"footer_rows": 1}, [[1, 2]] * 9),
        ("1,2\n3,4\n", "row 1.*header_row=0", {"header_row": 0}, [[1, 2], [3, 4]]),
        ("1,2\nx,y\n3,4\n", "row 1 holds numbers.*header_row=2", {"header_row": 2}, [[3, 4]]),
        ("a,b\n1,2\n", "no column 'x', 'y'.*it has 'a', 'b'", {"columns": "b,a"}, [[2, 1]]),
        ("x,y,n\n1,2,é\n".encode("cp1252"), "row 2.*encoding=cp1252", {"encoding": "cp1252"}, [[1, 2]]),
        ("x\ty\n1\t2\n".encode("utf-16"), "row 1.*encoding=utf-16", {"encoding": "utf-16"}, [[1, 2]]),
    ],
)
def test_a_refusal_names_the_place_and_the_option_that_settles_it(text, message, options, values):
    with pytest.raises(InvalidInput, match=message):
        Read(text, XY)
    assert Read(text, XY, **options).values == values


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ('x,y,n\n1,2,"a\n3,4,b\n', XY, "row 2 has a quote"),
        ('x,y,n\n1,2,"a\n3,4,"b"\n5,6,c\n', XY, "row 2 has a quote"),
        ('x,y,"n\n1,2,a\n', XY, "row 1 has a quote"),
        ("x,y,X\n1,2,3\n", XY, "columns 1 and 3 are both named"),
        ('x,y\n0.5,0.25\n"1,5",2\n', XY, "row 3, column 'x' is '1,5'.*decimal mark is a point"),
        ("x,y\n1,1e999\n", XY, "row 2, column 'y' is inf"),
        ("x,y\n1,2\n1,TRUE\n", XY, "row 3, column 'y' is 'TRUE'"),
        ("x,y\n1,0x10\n", XY, "not a number"),
        ("0,1\n5,6\n", {"dim": 2}, "may be the header or data"),
        ("1,oops\n5,6\n", {"dim": 2}, "may be the header or data"),
        ("a,1,2\nb,3,4\n", {}, "may be the header or data"),
        ("a,NA,NA\nb,3,4\n", {"dim": 2, "kind": "incomplete_points"}, "may be the header or data"),
        ("a,b,c\n1,2,3\n", {"dim": 2}, "3 numeric columns.*columns="),
        ("x,y\n1,2\n3,oops\n5,6\n", {}, "row 3, column 'y' is 'oops'"),
        ("x\n1,5\n2,5\n", {}, "header_row"),
        ("\n\n", XY, "empty"),
        ("x,y\n", {}, "has no rows"),
        ("```csv\nx,y\n1,2\n```\n", XY, "Markdown"),
        ("#N/A,2\n3,4\n", {"dim": 2}, "row 1, column 1 has no value"),
        ("<!DOCTYPE html>\n<p>1,2</p>\n", {}, "web page"),
        ("[1,2,3,4]\n[5,6,7,8]\n", {}, "this is JSON"),
        ('// trips\n{"x": 1, "y": 2}\n', XY, "line 1 is a comment"),
    ],
)
def test_what_has_no_one_meaning_is_refused(text, settings, message):
    with pytest.raises(InvalidInput, match=message):
        Read(text, settings)


def test_a_file_of_numbers_alone_loses_no_row():
    assert Read("1,2\n3,4\n").values == Read("1.0 2.0\n3.0 4.0\n", {"dim": 2}).values == [[1, 2], [3, 4]]


def test_empty_cells_and_marks_are_missing_values_on_incomplete_points():
    read = Read("x;y;day\n1,5;;a\n***;-200,0;b\n;;\nNA;2;c\n", HOLES, missing="***,-200")
    assert np.array_equal(read.values, [[1.5, np.nan], [np.nan, np.nan], [np.nan, 2]], equal_nan=True)


@pytest.mark.parametrize("blank", ["", "\n"])
def test_a_row_of_empty_cells_that_may_be_a_point_is_left_to_the_user(blank):
    text = f"x,y\n1,2\n,\n{blank}3,\n"
    with pytest.raises(InvalidInput, match=r"row 3 has only empty cells.*empty_rows=keep"):
        Read(text, HOLES)
    assert np.isnan(Read(text, HOLES, empty_rows="keep").values).sum(axis=1).tolist() == [0, 2, 1]
    assert np.isnan(Read(text, HOLES, empty_rows="skip").values).sum(axis=1).tolist() == [0, 1]


def test_items_that_only_sound_like_totals_are_read():
    assert len(Read("n,x,y\nHeat,1,2\nTotal Recall,3,4\ntotal,5,7\nsummer,9,13\nUp,1,1\n", XY).values) == 5
    assert len(Read("n,x,y\nRice,1,4\nDim sum,1,9\nTea,2,2\n", XY).values) == 3
    with pytest.raises(InvalidInput, match="row 3 is labelled"):
        Read("n,x,y\nRice,1,0\nRice total,1,0\nTea,2,2\n", XY)


def test_a_subtotal_is_found_in_any_piece(small_pieces):
    text = "n,x,y\n" + '"a\nb",1,2\n' * 100 + "A total,100,200\nc,1,2\n"
    with pytest.raises(InvalidInput, match="row 102 is labelled"):
        Read(text, XY)
    read = Read(text, XY, total_rows="skip")
    assert (read.values, read.skipped) == ([[1, 2]] * 101, 1)


def test_spaces_around_an_id_are_not_part_of_it():
    assert Read("x, y, id\n1, 2, a b \n", XY, id_column="id").ids == ["a b"]


def test_skipped_rows_are_counted():
    read = Read("x,y\n1,2\n3,\nfour,5\n6\n\n7,8\n9,0\n", XY, skip_bad_rows=True)
    assert (read.values, read.skipped) == ([[1, 2], [7, 8], [9, 0]], 3)


@pytest.mark.parametrize("text", ["x,y\n1,2\n3,$4\n5,$6\n", '{"x":1,"y":2}\n{"x":1}\n{"x":1,"y":"a"}\n'])
def test_skipping_most_rows_is_an_error_unless_it_is_allowed(text):
    with pytest.raises(InvalidInput, match=r"row 3, column 'y'.*2 of the 3 rows are bad.*max_skipped=1"):
        Read(text, XY, skip_bad_rows=True)
    assert Read(text, XY, skip_bad_rows=True, max_skipped=1).values == [[1, 2]]


def test_only_true_totals_are_skipped():
    rows = ["Heat,3,20", "Total Recall,4,70", "A total,7,90", "Dim sum,5,11", "Up,6,13", "B total,11,24"]
    rows += ["Total for 2030,18,114", "C total,3,5", "Jaws,1,2", "Big,2,3", "total,0,0"]
    read = Read("\n".join(["film,x,y", *rows]), XY, total_rows="skip")
    assert ([x for x, _ in read.values], read.skipped) == ([3, 4, 5, 6, 1, 2], 5)


def test_the_footer_and_the_rows_agree_on_which_lines_are_empty():
    text = "x;y\n1;2\n3;4\n;;,,\n;\n;;,,\n\n"
    with pytest.raises(InvalidInput, match="row 4"):
        Read(text, XY)
    assert Read(text, XY, footer_rows=2).values == [[1, 2], [3, 4]]


@pytest.mark.parametrize("settings", [{"dim": 2}, {}], ids=["unnamed", "new"])
@pytest.mark.parametrize(
    "above",
    [
        "",
        "# Counts, by day of 2030\n#\n",
        "# from a survey\n#     x      y\n",
        "      x      y\n",
        "# a\n" * 300,
    ],
    ids=range(5),
)
@pytest.mark.parametrize("end", ["\n", "  \r\n"])
def test_aligned_text_is_read(above, end, settings):
    text = f"{above}  53000  42000{end}   8500  49000{end}"
    assert Read(text, settings).values == [[53000, 42000], [8500, 49000]]


def test_padding_may_begin_far_down_and_labels_may_be_quoted(small_pieces):
    assert Read("100 200\n" * 300 + "  1   2\n").values[-2:] == [[100, 200], [1, 2]]
    read = Read('id      x   y\n"a  b"  1   2\nc      30  40\n', XY, id_column="id")
    assert (read.values, read.ids) == ([[1, 2], [30, 40]], ["a  b", "c"])


def test_two_spaces_among_single_ones_enclose_an_empty_cell():
    read = Read("1 2 3\n4  6\n", {"dim": 3, "kind": "incomplete_points"}, delimiter="space")
    assert np.array_equal(read.values, [[1, 2, 3], [4, np.nan, 6]], equal_nan=True)


@pytest.mark.parametrize("above", ["# by day\n", "#1,5 is the limit,a\n# 7,8\n", "sep=,\n"])
def test_comments_above_bare_numbers_are_passed_over(above):
    assert Read(above + "1,2\n3,4\n").values == [[1, 2], [3, 4]]


@pytest.mark.parametrize("header", ["PAR1,PAR2", "ARROW1,ARROW2", "{x},{y}", "[km],[min]", "#x,y"])
def test_a_header_is_not_taken_for_the_signature_of_another_format(header):
    read = Read(f"{header}\n1,2\n")
    assert (read.values, read.settings.columns) == ([[1, 2]], header.split(","))


@pytest.mark.parametrize("seed", range(12))
def test_pieces_may_end_anywhere(small_pieces, seed):
    rng = np.random.default_rng(seed)
    delimiter, end = ",;\t"[seed % 3], ["\n", "\r\n"][seed % 2]
    values = rng.normal(size=(60, 2)) * 10.0 ** rng.integers(-20, 20, (60, 2))
    ids = ["." + "".join(rng.choice(list('0é",;\n '), rng.integers(1, 9))) + "." for _ in values]
    text = io.StringIO()
    rows = [[y, name, x] for (x, y), name in zip(values.tolist(), ids, strict=True)]
    csv.writer(text, delimiter=delimiter, lineterminator=end).writerows([["Y", "id", "x"], *rows])
    read = Read(text.getvalue() + f"{end}a note{end}", XY, id_column="id", footer_rows=1)
    assert (read.values, read.ids) == (values.tolist(), ids)
    with pytest.raises(InvalidInput, match=re.escape("row 62, column 'x' is 'z'")):
        Read(text.getvalue() + delimiter.join("1az"), XY)


def test_a_decimal_mark_that_shows_late_is_still_found(small_pieces):
    assert Read("x;y\n" + "1;2\n" * 200 + "1,5;2\n" + "1;2\n" * 200 + "1.234;2\n", XY).values[-1] == [1234, 2]
    with pytest.raises(InvalidInput, match=r"row 202, column 'x' is '1\.234'"):
        Read("x;y\n" + "1;2\n" * 200 + "1.234;2\n", XY)


def test_a_large_file_keeps_its_order_and_its_row_numbers():
    text = "x,y\n" + "".join(f"{row},0.5\n" for row in range(150_000))
    assert Read(text, XY).values == [[row, 0.5] for row in range(150_000)]
    with pytest.raises(InvalidInput, match="row 150002 is not utf-8"):
        Read(text.encode() + b"1,\xe9\n", XY)
