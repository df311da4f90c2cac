"""Times as users give them. Inside, a time is Unix seconds."""

import math
import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from numbers import Real
from typing import Any

import numpy as np

from corestream.arrays import Floats
from corestream.errors import InvalidInput
from corestream.validation.checks import shown

Moment = str | float | datetime | timedelta | np.datetime64 | None
"""An end of a range: a time, or a way back from now such as "-1h"."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# The years 1000 to 9000, which leaves a datetime room for the edges of any window.
_EARLIEST, _LATEST = -30_610_224_000, 221_845_392_000
_NUMBER = re.compile(r"[+-]?\d+(\.\d*)?(e[+-]?\d+)?", re.ASCII | re.IGNORECASE)
_AGO = re.compile(r"-(\d+(?:\.\d+)?)([smhdw])", re.ASCII)
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_FORMS = "a time such as 2030-05-01T12:00:00Z, or Unix seconds"


def as_datetime(seconds: float) -> datetime:
    return _EPOCH + timedelta(seconds=seconds)


def rfc3339(time: datetime) -> str:
    return time.astimezone(UTC).isoformat().replace("+00:00", "Z")


def checked_times(data: Any, count: int) -> Floats | None:
    """Each item's time, from one for the batch or one for each."""
    if data is None:
        return None
    if isinstance(data, str | bytes) or not hasattr(data, "__len__") or getattr(data, "ndim", 1) == 0:
        return np.full(count, _seconds(("time",), data[()] if isinstance(data, np.ndarray) else data))
    if len(data) != count or getattr(data, "ndim", 1) != 1:
        raise InvalidInput(
            f"time has {len(data)} values; give one time, or one for each of the {count} items"
        )
    sort = getattr(getattr(data, "dtype", None), "kind", "O")
    if sort == "M":
        times = (np.asarray(data, "datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")
    elif sort in "fiu":
        times = np.ma.filled(np.ma.asarray(data, np.float64), np.nan)
    else:
        times = np.fromiter((_seconds(("time", i), each) for i, each in enumerate(data)), np.float64, count)
    if not (sound := (times >= _EARLIEST) & (times <= _LATEST)).all():
        _seconds(("time", sound.argmin()), float(times[sound.argmin()]))
    return np.asarray(times, np.float64)


def moment(name: str, value: Moment, now: float) -> float:
    text = value.strip().lower() if isinstance(value, str) else ""
    if isinstance(value, timedelta):
        if value > timedelta():
            raise InvalidInput(f"{name} is {value} from now; for a way back, give a negative timedelta")
        return max(now + value.total_seconds(), _EARLIEST)
    if ago := _AGO.fullmatch(text):
        return max(now - float(ago[1]) * _UNIT_SECONDS[ago[2]], _EARLIEST)
    forms = f"{_FORMS}, or a way back such as -90s, -15m, -1h or -7d"
    seconds = now if text == "now" else _seconds((name,), value, forms)
    if seconds < 0 and (isinstance(value, Real) or _NUMBER.fullmatch(text)):
        raise InvalidInput(f"{name} is {shown(value)}; a way back needs a unit, as in -90s or -1h")
    return seconds


def time_text(value: Moment) -> str:
    """The text that stands for this end of a range in a URL."""
    if isinstance(value, timedelta):
        return f"-{abs(moment('the time', value, 0)):f}s"
    return value if isinstance(value, str) else repr(_seconds(("the time",), value))


def _seconds(path: tuple[Any, ...], value: object, forms: str = _FORMS) -> float:
    seconds = math.nan
    with suppress(ValueError, OverflowError):
        if isinstance(value, str) and _NUMBER.fullmatch(value.strip()):
            seconds = float(value)
        elif isinstance(value, str):
            time = datetime.fromisoformat(value.strip().upper())
            seconds = time.replace(tzinfo=time.tzinfo or UTC).timestamp()
        elif isinstance(value, np.datetime64):
            seconds = float((value - np.datetime64(0, "us")) / np.timedelta64(1, "s"))
        elif isinstance(value, datetime) and value.tzinfo is not None:
            seconds = value.timestamp()
        elif isinstance(value, Real) and not isinstance(value, bool | np.timedelta64):
            seconds = float(value)
    if not _EARLIEST <= seconds <= _LATEST:
        forms = "a datetime with a time zone" if isinstance(value, date) else forms
        hint = " (not milliseconds)" if _LATEST < seconds < math.inf else ""
        raise InvalidInput(f"is {shown(value)}; it must be {forms}{hint}", path=path)
    return seconds
