"""What a given model makes of a stream: its clusters, and the cluster of each item of the coreset."""

from typing import Any

import numpy as np

from corestream.errors import EmptyStream
from corestream.numerics.blas import serial_blas
from corestream.queries.clusters import (
    MAX_DESCRIBED_NUMBERS,
    Cluster,
    cluster_members,
    describe_clusters,
    profile_clusters,
)
from corestream.reads.snapshot import Snapshot
from corestream.results import Reply


class Clusters(Reply):
    clusters: list[Cluster]
    """As a fit has them, in the model's order."""
    typical: list[Any]
    """Each cluster's typical item, as it was sent. Null if the cluster has no item."""
    indices: list[int]
    """Those of the coreset's items."""
    labels: list[int]
    """The cluster of each of them."""


@serial_blas()
def read_clusters(snapshot: Snapshot, query: object, size: int | None) -> Clusters:
    """`size` is that of the coreset."""
    model = snapshot.saved.query(query)
    scheme = snapshot.scheme
    items = snapshot.items()
    if not len(items):
        raise EmptyStream("there are no items of positive weight to put in clusters")
    costs = model.bounded_cost_function(snapshot, len(items), "a shorter range")(items)
    labels = costs.labels
    assert labels is not None
    members = cluster_members(labels, len(costs.served))
    profiles = profile_clusters(model.cluster_points(items, members, scheme), items.weights, members)
    typical = scheme.kind.plain(items.values[profiles.typical])
    shown = np.flatnonzero(np.isin(items.indices, snapshot.coreset(size).indices))
    return Clusters(
        clusters=describe_clusters(items, labels, profiles, profiles.means.size <= MAX_DESCRIBED_NUMBERS),
        typical=[item if row >= 0 else None for item, row in zip(typical, profiles.typical, strict=True)],
        indices=items.indices[shown].tolist(),
        labels=labels[shown].tolist(),
    )
