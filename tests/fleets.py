"""A fleet of pumps for the tests of monitors, and a reader of their metrics."""

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

HOUR = 3600
FLEET = {
    "columns": ["flow", "heat"],
    "tags": ["pump"],
    "window": {"bucket_seconds": HOUR, "keep_buckets": 100},
}
LAST_HOURS = {"reference": {"until": "-7h"}, "current": {"since": "-6h"}, "by": "pump"}


def readings(now, faulty=(), pumps="abcdef", step=HOUR):
    """The arguments of `add` for 40 steps of time. In the last five, the faulty pumps run hot."""
    steps_ago = np.repeat(np.arange(40), 20 * len(pumps))
    names = np.resize(np.array(list(pumps), object), len(steps_ago))
    rows = np.random.default_rng(0).normal(size=(len(steps_ago), 2))
    rows[(steps_ago < 5) & np.isin(names, list(faulty)), 1] += 3
    return {"items": rows, "tags": {"pump": names.tolist()}, "time": now - step * steps_ago}


def monitor_samples(http, stream):
    """The stream's series as {(metric, monitor, any further label): value}. Each must be there once."""
    families = text_string_to_metric_families(http.get("/metrics").raise_for_status().text)
    own = [each for family in families for each in family.samples if each.labels.pop("stream", "") == stream]
    found = {
        (each.name.removeprefix("corestream_"), each.labels.pop("monitor"), *each.labels.values()): each.value
        for each in own
    }
    assert len(found) == len(own)
    return found
