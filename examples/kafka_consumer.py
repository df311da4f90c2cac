"""Stores each record of a Kafka topic in a stream exactly once, through any crash.

    python examples/kafka_consumer.py BROKERS TOPIC STREAM

A record is one JSON object with the stream's columns and tags. Each partition has a bookmark in the stream:
the offset of its next record. The bookmark moves in the commit that stores a batch, so Kafka's own committed
offsets are not needed. Start several of these to share the partitions.
"""

import json
import math
import secrets
import sys
import threading
from collections import defaultdict

import pyarrow as pa
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, TopicPartition

from corestream_client import Client, Conflict


def consume(brokers, topic, stream, stop, batch_size=10_000, **kafka_settings):
    """Runs until the event `stop` is set."""
    positions = {}

    def bookmark(partition):
        return f"kafka.{topic}.{partition}"

    def resume_point(partition):
        position = positions[partition] = stream.bookmark(bookmark(partition))
        return TopicPartition(topic, partition, OFFSET_BEGINNING if position == "-" else int(position))

    def store(partition, messages):
        # A record without a value marks a deletion in a compacted topic.
        records = [json.loads(message.value()) for message in messages if message.value()]
        if not records:
            return
        end = str(messages[-1].offset() + 1)
        move = f"{bookmark(partition)} {positions[partition]} {end}"
        try:
            stream.post(pa.Table.from_struct_array(pa.array(records)), secrets.token_hex(16), bookmark=move)
            positions[partition] = end
        except Conflict:
            # The partition's last owner may have stored a batch after the bookmark was read.
            if stream.bookmark(bookmark(partition)) == positions[partition]:
                raise
            consumer.seek(resume_point(partition))

    settings = {
        "bootstrap.servers": brokers,
        "group.id": f"corestream.{stream.name}",
        "enable.auto.commit": False,
        "auto.offset.reset": "error",  # Records that expired unread must not go unnoticed.
    }
    consumer = Consumer(settings | kafka_settings)
    try:
        consumer.subscribe(
            [topic],
            on_assign=lambda _, given: consumer.assign([resume_point(each.partition) for each in given]),
        )
        while not stop.is_set():
            by_partition = defaultdict(list)
            for message in consumer.consume(batch_size, timeout=1.0):
                if message.error():
                    raise KafkaException(message.error())
                by_partition[message.partition()].append(message)
            for partition, messages in by_partition.items():
                store(partition, messages)
    finally:
        consumer.close()


if __name__ == "__main__":
    brokers, topic, name = sys.argv[1:]
    with Client(retry_seconds=math.inf) as client:
        consume(brokers, topic, client.stream(name), threading.Event())
