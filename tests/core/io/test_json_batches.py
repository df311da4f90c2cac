"""A long JSON batch is read in pieces, and gives what a short one would."""

import io
import json
import tracemalloc

import numpy as np
import pytest
from tabular import Read

from corestream import InvalidInput, Settings, Stream
from corestream.io.files import open_table
from corestream.io.json import batches as reader
from corestream.io.json import outline
from corestream.io.json.batches import read_batch
from corestream.io.json.documents import read_document
from corestream.io.json.structs import write_coreset

SETTINGS = Settings(dim=2)
ROWS = "[1, 2],\n" * 50


def posted(text):
    return read_batch(bytearray(text.encode()), SETTINGS)


@pytest.fixture
def small_pieces(monkeypatch, shorten_chunks):
    for module in (outline, reader):
        monkeypatch.setattr(module, "PIECE_BYTES", 30)
    monkeypatch.setattr(outline, "_READ_BYTES", 47)
    shorten_chunks(16)


@pytest.mark.parametrize("seed", range(8))
def test_pieces_may_end_anywhere(small_pieces, seed):
    rng = np.random.default_rng(seed)
    fields = {
        "points": (rng.normal(size=(100, 2)) * 10.0 ** rng.integers(-20, 20, (100, 2))).tolist(),
        "weights": rng.random(100).tolist(),
        "ids": ["".join(rng.choice(list('[]{},:"\\é'), rng.integers(6))) for _ in range(100)],
        "time": rng.integers(10**9, size=100).tolist(),
    }
    shuffled = {name: fields[name] for name in rng.permutation(list(fields))}
    text = "\ufeff" * (seed % 2) + json.dumps(shuffled, indent=seed % 3 or None, ensure_ascii=seed < 4)
    batch, read = posted(text), Read(text, {"dim": 2})
    arrays = (batch.values, batch.weights, batch.ids, batch.times)
    assert [each.tolist() for each in arrays] == list(fields.values())
    assert [read.values, read.weights, read.ids, read.times] == list(fields.values())
    assert list(map(len, read.chunks)) == [16] * 6 + [4]


@pytest.mark.parametrize(
    ("end", "message"),
    [
        ("[1]]}", r"points\[50\] has 1 values"),
        ("[1, NaN]]}", r"points\[50\]\[1\] is NaN"),
        ("[1, 1e200]]}", r"points\[50\]\[1\] is 1e\+200"),
        ("[1 2]]}", "line 51, column 4"),
        ('[1, 2"]]}', "line 51, column 6"),
        ("[1, 2]]]}", "line 51, column 8"),
        ("[1, 2]],\n 'weights': []}", "line 52, column 2"),
        ("]}", "comma"),
        ("[1, 2.", "cut off"),
        ("[1, 2]]", "cut off"),
        ('[1, 2]], "weight": []}', "unknown field 'weight'"),
        ('[1, 2]], "weights": [ ]}', "weights has 0 values"),
        ('[1, 2]], "weights": [' + "1," * 50 + "true]}", r"weights\[50\] is a boolean; it must be a number"),
        ('[1, 2]], "p\\u006fints": []}', "points is given more than once"),
        ("[1, 2]]" + ', "ids": []' * 99 + "}", "ids is given more than once"),
    ],
    ids=lambda text: text[:30],
)
@pytest.mark.parametrize("read", [posted, Read], ids=["body", "file"])
@pytest.mark.parametrize("long", [False, True])
def test_a_fault_has_the_same_place_in_a_long_batch(request, long, read, end, message):
    if long:
        request.getfixturevalue("small_pieces")
    with pytest.raises(InvalidInput, match=message):
        read('{"points": [' + ROWS + end)


def test_a_saved_coreset_is_a_file_of_items():
    stream = Stream(dim=2)
    stream.add([[1, 2]], weights=[3], ids=["a"])
    stream.add([[3, 4]], ids=[7])
    read = Read(write_coreset(stream.coreset(), stream.settings))
    assert (read.values, read.weights, read.ids) == ([[1, 2], [3, 4]], [3, 1], ["a", 7])


def test_a_file_is_not_held_in_memory(shorten_chunks):
    shorten_chunks(1000)
    Read('{"points": [[1, 2]]}')
    file = io.BytesIO(b'{"points": [' + (b"[1.5, 2.5]," + b" " * 200) * 100_000 + b"[1, 2]]}")
    tracemalloc.start()
    try:
        with open_table(file) as opened:
            assert sum(map(len, opened.items.chunks(SETTINGS))) == 100_001
        assert tracemalloc.get_traced_memory()[1] < len(file.getvalue()) / 4
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("text", ['{"k": 2, "k": 3}', '{"window": {"k": 1, "\\u006b": 1}}'])
def test_a_query_with_a_repeated_field_is_refused(text):
    with pytest.raises(InvalidInput, match="'k' is given more than once"):
        read_document(bytearray(text.encode()))


def test_a_query_that_nests_too_deeply_says_so():
    with pytest.raises(InvalidInput, match="nests more than 200"):
        read_document(bytearray(b'{"k": %s}' % (b"[" * 300 + b"]" * 300)))
