"""The routes that a page needs beside the library's reads: search, clusters, access and previews."""

import uuid

import numpy as np
from processes import Remote, checked

from corestream import KMeansQuery


def test_a_search_pages_through_the_names_that_match(service):
    word = uuid.uuid4().hex
    names = sorted(f"{start}-{word}-{number}" for start in "az" for number in range(3))
    for name in names:
        Remote(service.http, name).create(dim=1)
    found, cursor = [], {}
    for _ in range(2):
        page = checked(service.http.get("/v1/streams", params={"search": word.upper(), "limit": 4} | cursor))
        found += [each["name"] for each in page["streams"]]
        cursor = {"cursor": page.get("cursor")}
    assert (found, cursor) == (names, {"cursor": None})


def test_clusters_describe_a_given_model_and_label_the_coreset(new_stream):
    rows = np.random.default_rng(0).normal(size=(900, 2)) + np.repeat([[0, 0], [9, 9]], [600, 300], 0)
    stream = new_stream(dim=2, size=50)
    stream.add(rows)
    model = KMeansQuery(centers=[[9, 9], [0, 0], [99, 99]])
    reply = stream.ask("/clusters", model.model_dump(exclude_none=True))
    assert sorted(reply["indices"]) == stream.get("/coreset")["indices"]
    assert reply["labels"] == model.predict(rows[reply["indices"]]).tolist()
    first, _, empty = reply["clusters"]
    assert np.allclose([first["share"], *first["mean"]], [1 / 3, *rows[600:].mean(0)])
    assert (reply["typical"][0], reply["typical"][2], empty["share"]) == (
        rows[first["index"]].tolist(),
        None,
        0,
    )


def test_a_preview_names_the_columns_of_a_table_with_gaps(service):
    table = "shop,x,y\nnorth,1,\nsouth,3,4\n"
    reply = service.http.post("/v1/preview", content=table, headers={"Content-Type": "text/csv"})
    assert checked(reply) == {"settings": {"columns": ["x", "y"]}, "other_columns": ["shop"]}
    assert service.http.post("/v1/preview", json={"points": [[1]]}).status_code == 422
    assert checked(service.http.get("/v1/access")) == {"may_write": True}
