from collections import Counter
from contextlib import ExitStack

import httpx
import psutil
from processes import Remote, Service, eventually, refusal
from prometheus_client.parser import text_string_to_metric_families

BATCHES = "/v1/streams/{name}/batches"


def scraped(http):
    """Each sample's value, by its name and then its labels' values in the order of their names."""
    families = text_string_to_metric_families(http.get("/metrics").raise_for_status().text)
    samples = (sample for family in families for sample in family.samples)
    return Counter(
        {(each.name, *(each.labels[key] for key in sorted(each.labels))): each.value for each in samples}
    )


def test_requests_are_counted_by_route_and_status(service, new_stream):
    stream, before = new_stream(dim=1), scraped(service.http)
    stream.add({"points": [[1]]})
    stream.add({"points": [[1]]})
    refusal(stream.post({"points": [[1, 2]]}), 422)
    added = scraped(service.http) - before
    assert added["corestream_requests_total", "POST", BATCHES, "200"] == 2
    assert added["corestream_requests_total", "POST", BATCHES, "422"] == 1
    assert added["corestream_request_duration_seconds_count", "POST", BATCHES] == 3
    assert added["corestream_request_duration_seconds_sum", "POST", BATCHES] > 0


def test_no_label_holds_text_from_a_request(service, new_stream):
    stream, before = new_stream(dim=1), scraped(service.http)
    for path in (
        stream.path,
        f"{stream.path}/events?limit=1",
        f"/{stream.name}",
        f"/dashboard/{stream.name}",
    ):
        service.http.get(path)
    service.http.request("PROPFIND", stream.path)
    after = scraped(service.http)
    assert stream.name not in str(after)
    assert "PROPFIND" not in str(after)
    assert (after - before)["corestream_requests_total", "GET", "other", "404"] == 2


def test_a_listener_is_counted_until_it_hangs_up(service, new_stream):
    with service.http.stream("GET", f"{new_stream(dim=1).path}/events"):
        assert eventually(lambda: scraped(service.http)["corestream_listeners",] == 1)
    assert eventually(lambda: scraped(service.http)["corestream_listeners",] == 0)


def test_only_what_was_stored_is_counted(service, new_stream):
    stream, before = new_stream(dim=1), scraped(service.http)
    for key in ("a", "a", "b"):
        stream.add({"points": [[1], [2], [3]]}, key=key)
    refusal(stream.post({"points": [[1, 2]]}), 422)
    added = scraped(service.http) - before
    assert [added[f"corestream_{name}_total",] for name in ("items", "batches", "commits")] == [6, 2, 2]


def test_any_worker_gives_the_sum_of_all_also_after_one_dies(service, new_stream, tmp_path):
    name, options = new_stream(dim=1).name, ("--workers", "2", "--redis-url", service.redis_url)
    with Service(tmp_path, *options, until="/healthz") as pair, ExitStack() as stack:
        clients = {}

        def connect():
            http = stack.enter_context(httpx.Client(base_url=pair.url, timeout=120, trust_env=False))
            port = http.get("/healthz").extensions["network_stream"].get_extra_info("client_addr")[1]
            for worker in psutil.Process(pair.process.pid).children():
                if any(each.raddr and each.raddr.port == port for each in worker.net_connections()):
                    clients[worker] = http
            return len(clients) == 2

        eventually(connect, 120)
        (doomed, first), (_, second) = clients.items()
        Remote(first, name).add({"points": [[1]]})
        Remote(second, name).add({"points": [[1], [2]]})
        assert [scraped(http)["corestream_items_total",] for http in (first, second)] == [3, 3]
        with first.stream("GET", f"/v1/streams/{name}/events"):
            assert scraped(second)["corestream_listeners",] == 1
            doomed.kill()
            assert eventually(lambda: scraped(second)["corestream_listeners",] == 0)
        assert scraped(second)["corestream_items_total",] == 3
