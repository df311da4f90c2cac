"""The buckets of a trend that has a `where` or a `by`."""

from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np

from corestream.queries.base import CostFunction, SumQuery, checked_cost
from corestream.queries.groups import check_group_numbers
from corestream.results import BucketCost
from corestream.trees.retained import Retained
from corestream.work import checkpoint


def bucket_costs(
    model: SumQuery, costs_of: CostFunction, buckets: Iterable[Retained], by: str | None
) -> dict[str, Any]:
    """The fields of the trend, from each bucket. One without a retained item is left out."""
    replies = []
    count = 0
    weight = 0.0
    estimates: dict[str, None] = {}
    groups = 0
    for bucket in buckets:
        checkpoint()
        count += bucket.head.count
        weight += bucket.head.total_weight
        estimates |= dict.fromkeys(bucket.estimates or ())
        if not any(map(len, bucket.parts)):
            continue
        cached = cache(costs_of)
        with np.errstate(over="ignore", invalid="ignore"):
            cost = checked_cost(float(sum(part.weights @ cached(part).each for part in bucket.parts)))
        fields = {name: bucket.totals[name] for name in ("since", "until", "count", "total_weight")}
        if by is not None:
            grouped = model.groups(bucket, cached, by)
            estimates |= dict.fromkeys(grouped.get("estimates", ()))
            fields["groups"] = grouped["groups"]
            groups += len(grouped["groups"])
            check_group_numbers(
                groups, len(model.vectors), "choose a shorter range, or some values with where"
            )
        replies.append(BucketCost(**fields, cost=cost, **model.extras(cost, bucket.head.total_weight)))
    replies.sort(key=lambda reply: reply.since)
    return {"buckets": replies, "count": count, "total_weight": weight, "estimates": list(estimates)}
