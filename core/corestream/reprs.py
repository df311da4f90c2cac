"""Reprs that stay short however large an object is."""

from collections.abc import Iterable, Mapping
from datetime import datetime

import numpy as np

_ITEMS_SHOWN = 6


def short_repr(name: str, fields: Iterable[tuple[str, object]]) -> str:
    """`name(field=value, …)`, without the fields that are None, and with long lists cut."""
    return f"{name}({', '.join(f'{field}={_short(value)}' for field, value in fields if value is not None)})"


def _short(value: object) -> str:
    if isinstance(value, datetime):
        return repr(value.isoformat())
    if isinstance(value, np.ndarray):
        return f"<{' × '.join(map(str, value.shape))}>"
    if isinstance(value, Mapping):
        return f"<{len(value)} entries>"
    if not isinstance(value, list) or not value:
        return repr(value)
    if isinstance(value[0], list):
        return f"<{len(value)} × {len(value[0])}>"
    if not isinstance(value[0], float | int | str | None):
        return f"<{len(value)} × {type(value[0]).__name__}>"
    shown = [f"{item:.6g}" if isinstance(item, float) else repr(item) for item in value[:_ITEMS_SHOWN]]
    if len(value) > _ITEMS_SHOWN:
        shown.append(f"… {len(value) - _ITEMS_SHOWN} more")
    return f"[{', '.join(shown)}]"
