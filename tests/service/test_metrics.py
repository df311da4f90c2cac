from collections import Counter

from processes import eventually, refusal
from prometheus_client.parser import text_string_to_metric_families

BATCHES = "/v1/streams/{name}/batches"


def scraped(service):
    """Each sample's value, by its name and then its labels' values in the order of their names."""
    families = text_string_to_metric_families(service.http.get("/metrics").raise_for_status().text)
    samples = (sample for family in families for sample in family.samples)
    return Counter(
        {(each.name, *(each.labels[key] for key in sorted(each.labels))): each.value for each in samples}
    )


def test_requests_are_counted_by_route_and_status(service, new_stream):
    stream, before = new_stream(dim=1), scraped(service)
    stream.add({"points": [[1]]})
    stream.add({"points": [[1]]})
    refusal(stream.post({"points": [[1, 2]]}), 422)
    added = scraped(service) - before
    assert added["corestream_requests_total", "POST", BATCHES, "200"] == 2
    assert added["corestream_requests_total", "POST", BATCHES, "422"] == 1
    assert added["corestream_request_duration_seconds_count", "POST", BATCHES] == 3
    assert added["corestream_request_duration_seconds_sum", "POST", BATCHES] > 0


def test_no_label_holds_text_from_a_request(service, new_stream):
    stream, before = new_stream(dim=1), scraped(service)
    for path in (
        stream.path,
        f"{stream.path}/events?limit=1",
        f"/{stream.name}",
        f"/dashboard/{stream.name}",
    ):
        service.http.get(path)
    service.http.request("PROPFIND", stream.path)
    after = scraped(service)
    assert stream.name not in str(after)
    assert "PROPFIND" not in str(after)
    assert (after - before)["corestream_requests_total", "GET", "other", "404"] == 2


def test_a_listener_is_counted_until_it_hangs_up(service, new_stream):
    with service.http.stream("GET", f"{new_stream(dim=1).path}/events"):
        assert eventually(lambda: scraped(service)["corestream_listeners",] == 1)
    assert eventually(lambda: scraped(service)["corestream_listeners",] == 0)
