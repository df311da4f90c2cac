"""Tags, `where` and `by` over HTTP, through the client and on the command line."""

import json
from pathlib import Path

import numpy as np
import pytest
from tagged import assert_own_tags, tagged_rows

from corestream import EmptyStream, InvalidInput, Stream

KMEANS = {"type": "kmeans", "centers": [[0, 0, 0], [1, 1, 1]]}
HOSTILE = 'a:b&c="d"\r\n\x1b[2J<b>é'


def test_the_client_gives_what_a_stream_in_process_does(client, name):
    rows, tags = tagged_rows(12_000)
    settings = {"dim": 3, "size": 50, "k": 2, "tags": list(tags)}
    streams = client.create(name, **settings), Stream(**settings)
    where = {"shop": ["east", "south"], "till": 3}
    for stream in streams:
        stream.add(rows, tags=tags)
        assert_own_tags(stream.coreset(), tags)
        assert stream.coreset(where=where).estimates == ["count", "total_weight"]
        stream.fit({"type": "kmeans", "k": 2, "n_init": 1}, save="m", where=where, by="shop")
        assert stream.models()[0].where == {"shop": ["east", "south"], "till": ["3"]}
        assert set(stream.outliers("m", 3, where={"till": 2}).tags["till"]) == {2}
        with pytest.raises(EmptyStream, match="no retained item matches"):
            stream.evaluate("m", where={"title": "none"})
    remote, local = streams
    with pytest.raises(InvalidInput, match="bytes of a URL"):
        remote.summary(where={"title": tags["title"]})
    assert remote.evaluate(KMEANS, where=where, by="shop") == local.evaluate(KMEANS, where=where, by="shop")
    assert remote.summary(where=where).tags == local.summary(where=where).tags
    assert remote.coreset().to_arrow().equals(local.coreset().to_arrow())


def test_each_filter_has_its_own_answer_and_etag_whatever_its_text(service, client, name):
    client.create(name, dim=3, tags=["a"])
    path = f"/v1/streams/{name}"
    batch = {"points": np.eye(3).tolist(), "tags": {"a": [HOSTILE, None, 7]}}
    assert service.http.post(f"{path}/batches", json=batch).is_success
    etags = set()
    for terms, expected in (
        ([], [HOSTILE, None, 7]),
        ([f"a:{HOSTILE}"], [HOSTILE]),
        (["a:7", "a:"], [None, 7]),
    ):
        reply = service.http.get(
            f"{path}/coreset", params={"where": terms}, headers={"If-None-Match": ",".join(etags)}
        )
        assert reply.json()["tags"] == {"a": expected}
        etags.add(reply.headers["etag"])
        groups = service.http.post(
            f"{path}/evaluate", params={"where": terms, "by": "a"}, json=KMEANS
        ).json()["groups"]
        assert {group["value"] for group in groups} == set(expected)
    reordered = service.http.get(
        f"{path}/coreset?where=a:&where=a:7", headers={"If-None-Match": ",".join(etags)}
    )
    assert reordered.status_code == 304
    for query, message in (("where=a", "a colon"), ("where=b:1", "no tag 'b'"), ("by=b", "no tag 'b'")):
        refused = service.http.post(f"{path}/evaluate?{query}", json=KMEANS)
        assert refused.status_code == 422
        assert message in refused.json()["detail"]


def test_a_writer_takes_tags_beside_an_item_or_within_it(client, name):
    stream = client.create(name, columns=["x"], tags=["a"])
    with stream.writer(seconds=60) as writer:
        writer.add([1], tags={"a": True})
        writer.add({"x": 2, "a": 1})
        with pytest.raises(InvalidInput, match="lacks the tag 'a'"):
            writer.add([3])
        with pytest.raises(InvalidInput, match=r"tags.a\[2\] is 0.5"):
            writer.add([3], tags={"a": 0.5})
        assert [item.tags for item in writer.unsent] == [{"a": True}, {"a": 1}]
    assert json.dumps(stream.coreset().tags) == '{"a": [true, 1]}'


def test_the_commands_take_tags_and_print_them_as_plain_text(run, name):
    Path("t.csv").write_text("x,zip,note\n1,007,\x1b[2J[red]\n2,007,\n9,10001,b\n")
    assert run("push", name, "t.csv", "--tags", "zip,note").code == 0
    assert run("get", name, "--where", "zip:007", "--where", "note:").out.splitlines()[1:] == ['2,"007",,1,1']
    shown = run("show", name).out
    assert "007" in shown
    assert "10001" in shown
    assert r"\x1b[2J[red]" in shown
    assert run("show", name, "--json").json["tags"]["note"][0] == {"value": None, "count": 1, "weight": 1}
    fitted = run("fit", name, "--type", "kmeans", "-k", 2, "--by", "note", "-o", "m.json").out
    assert "(empty)" in fitted
    assert "\x1b" not in fitted
    assert [
        each["count"] for each in run("evaluate", name, "m.json", "--by", "zip", "--json").json["groups"]
    ] == [2, 1]
    Path("t.csv").write_text(Path("t.csv").read_text().replace(",b", ",c"))
    assert "changed" in run("push", name, "t.csv").err
