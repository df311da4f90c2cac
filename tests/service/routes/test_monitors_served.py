"""Drift reports and monitors on a service, and the alerts that Prometheus makes of them."""

import asyncio
import json
import shutil
import subprocess
import time
from pathlib import Path

import httpx
import pytest
from fleets import FLEET, LAST_HOURS, monitor_samples, readings
from processes import Remote, checked, eventually, free_port, refusal

from corestream import EmptyStream, InvalidInput, NotSaved, Stream
from corestream_client import AsyncClient
from corestream_service.store import reports
from corestream_service.store.catalog import Catalog
from corestream_service.store.connection import Connection
from corestream_service.store.trees import Trees

RULES = Path(__file__).parents[3] / "docs/jobs/alerts.yml"


@pytest.fixture
def fleet(client, name):
    """An empty stream. It is deleted afterwards, so that its monitors stop."""
    stream = client.create(name, **FLEET)
    yield stream
    stream.delete()


def test_drift_gives_the_report_of_a_stream_in_process(service, fleet):
    batch = readings(time.time(), faulty="c")
    with pytest.raises(EmptyStream):
        fleet.drift(**LAST_HOURS)
    local = Stream(**FLEET)
    for stream in (fleet, local):
        stream.add(**batch)
    now = time.time()
    request = {"reference": {"until": now - 7 * 3600}, "current": {"since": now - 6 * 3600}, "by": "pump"}
    report = fleet.drift(**request)
    assert report == local.drift(**request)
    assert [group.value for group in report.groups if group.drifted] == ["c"]
    with pytest.raises(InvalidInput, match="too short") as short:
        fleet.drift(reference={"since": "-3h"}, current={"since": "-1h"})
    assert short.value.code == "short_reference"
    steady = {"reference": {"until": "-20h"}, "current": {"since": "-19h", "until": "-10h"}}
    assert Remote(service.http, fleet.name).ask("/drift", steady)["onset"] is None

    async def ask():
        async with AsyncClient(service.url) as client:
            return await (await client.stream(fleet.name)).drift(**request)

    assert asyncio.run(ask()) == report


def test_a_monitor_shows_its_report_or_error_and_its_metrics_go_with_it(service, fleet):
    http, path = service.http, f"/v1/streams/{fleet.name}/monitors/fleet"
    assert "no tag 'site'" in refusal(http.put(path, json=LAST_HOURS | {"by": "site"}), 422)
    saved = http.put(path, json=LAST_HOURS)
    assert (saved.status_code, saved.json()["score"]) == (201, None)
    assert "no items" in fleet.monitor("fleet").error
    assert monitor_samples(http, fleet.name) == {
        ("monitor_failing", "fleet"): 1,
        ("monitor_overdue_seconds", "fleet"): 0,
    }

    odd = 'c"}\\\n' + "x" * 200
    fleet.add(**readings(time.time(), faulty=[odd], pumps=["a", "b", odd, "d", "e"]))
    assert http.put(path, json=LAST_HOURS).status_code == 200
    monitor = fleet.monitor("fleet")
    assert (monitor.drifted, monitor.error, monitor.report.groups[0].value) == (True, None, odd)
    assert monitor_samples(http, fleet.name) == {
        ("drift_score", "fleet"): monitor.score,
        ("drift_groups", "fleet"): 1,
        ("drift_group_score", "fleet", odd[:100]): monitor.report.groups[0].score,
        ("drift_column_score", "fleet", "heat"): monitor.report.columns[0].score,
        ("monitor_failing", "fleet"): 0,
        ("monitor_overdue_seconds", "fleet"): 0,
    }
    assert fleet.monitors() == [monitor.model_copy(update={"report": None})]

    fleet.delete_monitor("fleet")
    assert monitor_samples(http, fleet.name) == {}
    with pytest.raises(NotSaved):
        fleet.monitor("fleet")
    with service.redis() as redis:
        assert not redis.exists(f"corestream:{{{fleet.name}}}:reports")


def test_a_monitor_that_a_merge_brings_runs_as_buckets_close_with_no_writes(service, client, name):
    settings = FLEET | {"window": {"bucket_seconds": 1, "keep_buckets": 600}}
    source = Stream(**settings)
    source.add(**readings(time.time(), faulty="c", step=1))
    source.save_monitor("fleet", current={"since": time.time() - 6}, by="pump")
    stream = client.create(name, **settings)
    stream.merge(source)
    first = eventually(lambda: stream.monitor("fleet").ran_at)
    assert eventually(lambda: stream.monitor("fleet").ran_at > first)
    assert monitor_samples(service.http, name)["drift_score", "fleet"] > 1
    stream.delete()
    assert monitor_samples(service.http, name) == {}
    with service.redis() as redis:
        assert eventually(lambda: not redis.sismember("corestream:monitored", name))
        assert not redis.keys(f"*{name}*")


def test_one_process_at_a_time_holds_a_monitor_and_none_repeats_its_run(service, fleet, monkeypatch):
    run = fleet.save_monitor("fleet", **LAST_HOURS)
    redis = Connection(service.redis_url)
    store = reports.Reports(redis, Trees(redis, 2**20))
    (watched,), _ = store.watched([Catalog(redis).state(fleet.name)])

    def outcome(ran_at):
        return reports.Status(watched.entry.key, watched.status.period, ran_at), run

    monkeypatch.setattr(reports, "LEASE_SECONDS", 0)  # As if its holder had died long ago.
    lapsed = store.claim(watched)
    monkeypatch.undo()
    holder = store.claim(watched)
    assert holder
    assert not store.claim(watched)
    assert not store.renew(lapsed)
    store.release(holder, outcome(2))
    store.release(lapsed, outcome(1))
    assert not store.claim(watched)
    assert store.watched([watched.state])[0][0].status.ran_at == 2
    redis.close()


def test_the_commands_print_a_report_and_keep_monitors(run, fleet):
    fleet.add(**readings(time.time(), faulty="c"))
    words = ("drift", fleet.name, "--since", "-6h", "--reference-until", "-7h", "--by", "pump")
    lines = [line.split() for line in run(*words).out.splitlines()]
    assert lines[0] == ["drifted", "yes,", "in", "level"]
    assert [line[2] for line in lines if line[:1] in (["heat"], ["flow"], ["c"])] == [
        "level",
        "none",
        "level",
    ]
    assert run("drift", fleet.name, "--where", "pump:c", "--reference-where", "pump:a", "--json").json[
        "drifted"
    ]
    assert "The monitor fleet is drifting as of" in run(*words, "--save", "fleet").out
    assert run("monitors", fleet.name).out.split()[-1] == "drifting"
    assert run("monitors", fleet.name, "fleet", "--json").json["request"]["by"] == "pump"
    assert [run("delete-monitor", fleet.name, "fleet").code for _ in range(2)] == [0, 4]


@pytest.mark.skipif(not shutil.which("prometheus"), reason="Prometheus is not installed")
def test_prometheus_raises_one_alert_that_names_the_pumps_and_the_column(service, fleet, tmp_path):
    pumps = [f"p{number:02}" for number in range(40)]
    fleet.add(**readings(time.time(), faulty=pumps[:12], pumps=pumps))
    worst = [group.value for group in fleet.save_monitor("fleet", **LAST_HOURS).report.groups[:10]]
    fleet.save_monitor("steady", reference={"until": "-20h"}, current={"since": "-19h", "until": "-10h"})
    fleet.save_monitor("short", reference={"since": "-3h"}, current={"since": "-1h"})
    # Two jobs stand for two replicas.
    jobs = [{"job_name": job, "static_configs": [{"targets": [f"127.0.0.1:{service.port}"]}]} for job in "ab"]
    intervals = {"scrape_interval": "500ms", "evaluation_interval": "200ms"}
    config = {"global": intervals, "rule_files": [str(RULES)], "scrape_configs": jobs}
    (tmp_path / "prometheus.yml").write_text(json.dumps(config))
    address = f"127.0.0.1:{free_port()}"
    command = [
        "prometheus",
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        f"--web.listen-address={address}",
    ]

    def alerts():
        reply = http.get(f"http://{address}/api/v1/alerts")
        found = checked(reply)["data"]["alerts"] if reply.is_success else []
        return sorted(
            (each for each in found if each["labels"].get("stream") == fleet.name),
            key=lambda each: each["labels"]["alertname"],
        )

    with httpx.Client(trust_env=False) as http, subprocess.Popen(command, cwd=tmp_path) as prometheus:
        try:
            drift, failing = eventually(lambda: len(found := alerts()) > 1 and found, 60)
            assert (drift["state"], drift["labels"]["monitor"]) == ("firing", "fleet")
            assert drift["annotations"]["groups"] == ", ".join(worst) + " and 2 more"
            assert drift["annotations"]["columns"] == "heat"
            assert (failing["labels"]["alertname"], failing["labels"]["monitor"]) == (
                "CorestreamMonitorFailing",
                "short",
            )
            fleet.delete_monitor("fleet")
            assert eventually(lambda: len(alerts()) == 1)
        finally:
            prometheus.terminate()
