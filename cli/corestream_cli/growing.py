"""Text files that another program may still be writing, whose last line may therefore be incomplete."""

import io
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

from corestream.io.compression import GZIP_MAGIC
from corestream.io.formats import START_BYTES, format_of
from corestream.io.limits import MAX_ROW_BYTES
from corestream.io.options import TableOptions
from corestream.io.rows import Rows
from corestream_cli.inputs import blamed, is_stored
from corestream_client.bodies import select_rows

STILL_SECONDS = 2.0
"""A file that has not grown for this long is taken to be complete."""

_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class SettledPart:
    file: IO[bytes] | None = None
    """It ends where the part does, whatever is appended while it is read. None stands for the whole input."""
    growing: bool = False
    """Whether the file was seen to grow, so that its last line or set is left for later."""


@contextmanager
def settled_part(path: str, options: TableOptions) -> Iterator[SettledPart]:
    """What can safely be read of an input. In formats without lines, the reader itself notices a cut.

    It waits, for up to STILL_SECONDS, only if the end of a recently changed file is in doubt: if the last
    line has no line end, or if several lines make one set.
    """
    if not is_stored(path):
        yield SettledPart()
        return
    with open(path, "rb") as file:
        status = os.fstat(file.fileno())
        start = file.read(START_BYTES)
        with blamed(path):
            has_lines = not start.startswith(GZIP_MAGIC) and format_of(start) in ("csv", "ndjson")
        if not has_lines:
            yield SettledPart()
            return
        length = status.st_size
        in_doubt = options.set_column is not None or _whole_lines(file, length, options) < length
        growing = in_doubt and _grows(file, status)
        if growing:
            length = _whole_lines(file, os.fstat(file.fileno()).st_size, options)
        file.seek(0)
        yield SettledPart(io.BufferedReader(_FirstBytes(file, length)), growing)


def without_last_item(chunks: Iterable[Rows]) -> Iterator[Rows]:
    last = None
    for rows in filter(len, chunks):
        if last is not None:
            yield last
        last = rows
    if last is not None:
        yield select_rows(last, slice(-1))


def wait_for_length(file: IO[bytes], length: int) -> None:
    """Gives a file that may be in the middle of being written again STILL_SECONDS to reach this length."""
    deadline = time.monotonic() + STILL_SECONDS
    while os.fstat(file.fileno()).st_size < length and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)


def _grows(file: IO[bytes], status: os.stat_result) -> bool:
    age = max(0.0, time.time() - status.st_mtime)  # A file server's clock may be ahead.
    deadline = time.monotonic() + STILL_SECONDS - age
    while os.fstat(file.fileno()).st_size == status.st_size:
        if time.monotonic() >= deadline:
            return False
        time.sleep(_POLL_SECONDS)
    return True


def _whole_lines(file: IO[bytes], length: int, options: TableOptions) -> int:
    """How many of the first `length` bytes lie up to and including the last line end."""
    encoding = options.encoding or "utf-8"
    unit = len("\n\n".encode(encoding)) - len("\n".encode(encoding))  # 2 in UTF-16, and 4 in UTF-32.
    length -= length % unit
    for span in (unit, MAX_ROW_BYTES + unit):  # Nearly always, the last character is one.
        offset = file.seek(max(0, length - span))
        tail = file.read(length - offset)
        for end in range(len(tail), 0, -unit):
            if tail[end - unit : end].strip(b"\0") in (b"\n", b"\r"):
                return offset + end
    return length if offset else 0  # The reader refuses a line of that length.


class _FirstBytes(io.RawIOBase):
    def __init__(self, file: IO[bytes], length: int) -> None:
        self._file = file
        self._length = length

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_END:
            return self._file.seek(self._length + offset)
        return self._file.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        data = self._file.read(max(0, min(len(buffer), self._length - self._file.tell())))
        buffer[: len(data)] = data
        return len(data)
