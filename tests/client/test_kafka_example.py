"""The example consumer stores each record once. The broker is librdkafka's mock cluster."""

import json
import runpy
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from confluent_kafka import Producer
from processes import environment

EXAMPLE = Path(__file__).parents[2] / "examples" / "kafka_consumer.py"
RECORDS = 600

# The consumer is killed when the service has stored its third batch, before it can act on the reply.
DOOMED = """
import os, runpy, signal, sys, threading
from corestream_client import Client

example, url, brokers, name = sys.argv[1:]
stream = Client(url).stream(name)
post = stream.post

def post_and_die(*arguments, **options):
    if post(*arguments, **options).version == 3:
        os.kill(os.getpid(), signal.SIGKILL)

stream.post = post_and_die
consume = runpy.run_path(example)["consume"]
consume(brokers, "readings", stream, threading.Event(), 50, **{"group.id": "doomed"})
"""


@pytest.fixture
def brokers():
    producer = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    for number in range(RECORDS):
        record = {"number": number, "heat": number / 4, "device": f"d{number % 5}"}
        producer.produce("readings", json.dumps(record), partition=number % 3)
    producer.produce("readings", None, partition=0)
    assert producer.flush(30) == 0
    (broker,) = producer.list_topics(timeout=30).brokers.values()
    yield f"{broker.host}:{broker.port}"
    del producer  # The cluster lives as long as this client.


def test_each_record_is_stored_once_through_a_crash_and_a_second_writer(brokers, service, client, name):
    stream = client.create(name, columns=["number", "heat"], tags=["device"])
    command = [sys.executable, "-c", DOOMED, EXAMPLE, service.url, brokers, name]
    assert subprocess.run(command, env=environment(), timeout=120).returncode == -signal.SIGKILL
    assert 0 < stream.info().count < RECORDS

    stop = threading.Event()
    post = stream.post
    raced = []

    def post_behind_another_writer(table, key, bookmark):
        """Once, a consumer that has lost its partition stores the first record of this batch just before."""
        if not raced:
            mark, old, _ = bookmark.split()
            raced.append(post(table[:1], "late", f"{mark} {old} {int(old.replace('-', '0')) + 1}"))
        if post(table, key, bookmark).count >= RECORDS:
            stop.set()

    stream.post = post_behind_another_writer
    watchdog = threading.Timer(90, stop.set)
    watchdog.start()
    try:
        runpy.run_path(EXAMPLE)["consume"](brokers, "readings", stream, stop, 200)
    finally:
        watchdog.cancel()
    coreset = stream.coreset()
    assert sorted(coreset.points[:, 0]) == list(range(RECORDS))
    assert coreset.tags["device"] == [f"d{int(number) % 5}" for number in coreset.points[:, 0]]
