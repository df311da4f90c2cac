"""The fields of a batch and of a coreset."""

import math
from datetime import datetime
from functools import cache
from typing import Any

import msgspec

from corestream.arrays import Reals
from corestream.data.tags import TagValue
from corestream.kinds import Kind, kind_for
from corestream.results import Coreset
from corestream.settings import Settings
from corestream.work import checkpoint

_NUMBERS_PER_BLOCK = 2**15

BESIDE_ITEMS: dict[str, Any] = {"weights": list[float], "ids": list[str | int], "time": list[str | float]}
OPTIONAL_IDS = list[str | int | None]
"""As a coreset has them, with null for an item that was sent without one."""
TAGS = dict[str, list[TagValue]]


@cache
def batch_type(key: str, item: Any) -> Any:
    return _batch_struct(key, list[item], TAGS | None)


@cache
def outline_type(key: str, of_coreset: bool = False) -> Any:
    """A batch whose items and tags stay text. A saved coreset has more fields, which mean nothing here."""
    others = (
        set(coreset_type(key, float).__struct_fields__) - {"items", "tags", *BESIDE_ITEMS}
        if of_coreset
        else ()
    )
    return _batch_struct(key, msgspec.Raw, msgspec.Raw, *((name, Any, None) for name in others))


def _batch_struct(key: str, items: Any, tags: Any, *more: Any) -> Any:
    fields: list[Any] = [
        ("items", items),
        ("weights", BESIDE_ITEMS["weights"] | None, None),
        ("ids", BESIDE_ITEMS["ids"] | None, None),
        ("time", str | float | BESIDE_ITEMS["time"] | None, None),
        ("tags", tags, None),
        *more,
    ]
    return msgspec.defstruct("Batch", fields, rename={"items": key}, forbid_unknown_fields=True)


@cache
def coreset_type(key: str, item: Any) -> Any:
    fields: list[Any] = [
        ("version", int),
        ("count", int),
        ("total_weight", float),
        ("exact", bool),
        ("items", list[item]),
        ("weights", list[float]),
        ("indices", list[int]),
        ("ids", OPTIONAL_IDS | None, None),
        ("scores", list[float] | None, None),
        ("tags", TAGS | None, None),
        ("estimates", list[str] | None, None),
        ("since", datetime | None, None),
        ("until", datetime | None, None),
    ]
    return msgspec.defstruct("Coreset", fields, rename={"items": key}, omit_defaults=True)


def write_coreset(coreset: Coreset, settings: Settings) -> bytes:
    kind = kind_for(settings)
    reply = coreset_type(kind.key, kind.json_type)(
        version=coreset.version,
        count=coreset.count,
        total_weight=coreset.total_weight,
        exact=coreset.exact,
        items=_encode_in_blocks(kind, coreset.values),
        weights=coreset.weights.tolist(),
        indices=coreset.indices.tolist(),
        ids=coreset.ids,
        tags=coreset.tags,
        estimates=coreset.estimates,
        scores=None if coreset.scores is None else coreset.scores.tolist(),
        since=coreset.since,
        until=coreset.until,
    )
    return msgspec.json.encode(reply)


def _encode_in_blocks(kind: Kind, values: Reals) -> list[msgspec.Raw]:
    """Each block is the JSON of several items, with commas between them.

    All items at once would take four times the memory as Python floats, and hold the GIL for seconds.
    """
    step = max(1, _NUMBERS_PER_BLOCK // math.prod(kind.item_shape))
    blocks = []
    for start in range(0, len(values), step):
        checkpoint()
        blocks.append(msgspec.Raw(msgspec.json.encode(kind.plain(values[start : start + step]))[1:-1]))
    return blocks
