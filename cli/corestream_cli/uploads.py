"""One input on its way into a stream, behind a bookmark that makes a second push safe.

The bookmark's position is a number of items and a digest of them. It describes the items as they were
read, so it does not depend on the file's format, or on where batches were cut.
"""

import math
import os
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np
import xxhash

from corestream import InvalidInput, Settings, TooLarge
from corestream.data.tags import texts_of
from corestream.io.rows import Rows, no_rows
from corestream_cli.inputs import File, columns_of, is_stored, label_of, settings_for
from corestream_cli.terminal import counted, tell
from corestream_client import Client, Conflict, NotFound, RemoteStream
from corestream_client.bodies import select_rows
from corestream_client.producers import release_ticket, take_ticket
from corestream_service.store.bookmarks import START

CHANGED = "input_changed"
"""The code of a Conflict with what an earlier push has stored."""

# A pipe has no path, and is known by its first items, up to this many items and numbers. Stored bookmarks are
# named after them, so these must never change, and a file's first chunk must hold as many.
_NAMING_ITEMS = 1000
_NAMING_NUMBERS = 2**21
# Numbers are hashed as float64. This many, once widened, stay in the processor's cache.
_HASHED_NUMBERS = 2**15
_ARRAYS = ("values", "weights", "ids", "times", "tags")
_NO_TAGS = xxhash.xxh3_128_digest(b"")


@dataclass(frozen=True)
class _Prefix:
    """The items of an input so far."""

    items: int = 0
    hashes: tuple[xxhash.xxh3_128, ...] = field(
        default_factory=lambda: tuple(xxhash.xxh3_128() for _ in _ARRAYS)
    )

    def extended(self, rows: Rows) -> "_Prefix":
        hashes = tuple(each.copy() for each in self.hashes)
        for name, running in zip(_ARRAYS, hashes, strict=True):
            if (array := getattr(rows, name)) is None or not len(rows):
                continue
            if name == "tags":
                texts = (texts_of(tag.values[tag.codes]) for _, tag in sorted(array.items()))
                running.update(
                    msgspec.json.encode(list(zip(*texts, strict=True)))[1:-1] + b"," if array else b""
                )
            elif name == "ids":  # As text, since one later id can turn a column of integers into text.
                running.update(msgspec.json.encode(list(map(str, array.tolist())))[1:-1] + b",")
            else:
                numbers = array.reshape(-1)
                for start in range(0, len(numbers), _HASHED_NUMBERS):
                    running.update(np.ascontiguousarray(numbers[start : start + _HASHED_NUMBERS], "<f8").data)
        return _Prefix(self.items + len(rows), hashes)

    @property
    def position(self) -> str:
        digests = [each.digest() for each in self.hashes]
        # Without tags, a position is as in the bookmarks that release 0.1.0 stored.
        digest = xxhash.xxh3_128_hexdigest(b"".join(digests[:-1] if digests[-1] == _NO_TAGS else digests))
        return f"{self.items}.{digest}" if self.items else START


class Destination:
    """The stream that is pushed to. If there is none, it is made from the first input that can be read."""

    def __init__(self, client: Client, name: str, chosen: dict[str, Any]) -> None:
        self._client = client
        self._name = name
        self._chosen = chosen
        self.stream: RemoteStream | None = None
        with suppress(NotFound):
            self.stream = client.stream(name)
        if self.stream is not None and chosen:  # The service names a setting that differs.
            stored = self.stream.settings.model_dump(exclude_none=True)
            if "window" in chosen:
                chosen = chosen | {"window": stored.get("window", {}) | chosen["window"]}
            client.create(name, **(stored | chosen))

    def settings_for(self, file: File) -> Settings:
        return self.stream.settings if self.stream else settings_for(file, self._chosen)

    def create(self, settings: Settings) -> RemoteStream:
        """The stream, which is made with these settings if there is none."""
        if self.stream is None:
            self.stream = self._client.create(self._name, **settings.model_dump(exclude_none=True))
            tell(f"Made the stream {self._name}, with {columns_of(settings)}.")
        return self.stream


class Upload:
    """With `skip_late`, items that are older than the stream's window are left out and counted.

    A `live` input is sent in very many batches, so they go as one producer's, of which the service keeps only
    the last number. A live pipe has no bookmark, as it cannot be read again.
    """

    def __init__(
        self, stream: RemoteStream, path: str, label: str | None, skip_late: bool = False, live: bool = False
    ) -> None:
        self._stream = stream
        self._path = path
        self._skip_late = skip_late
        self._live = live
        self._prefix = _Prefix()
        self._bookmark = ""
        self._stored_position = START
        self._largest_part = sys.maxsize
        self.added = 0
        self.skipped = 0
        if label or is_stored(path):
            self._load_bookmark(f"label {label}" if label else f"file {os.path.realpath(path)}")

    @property
    def passed(self) -> int:
        """The items so far. The stream's bookmark is past all of them."""
        return self._prefix.items

    def take(self, rows: Rows) -> None:
        """The input's next items. Those that the stream has are compared, and the others are sent."""
        if not (self._bookmark or self._live):
            count = max(1, min(_NAMING_ITEMS, _NAMING_NUMBERS // math.prod(rows.values.shape[1:])))
            self._load_bookmark(f"pipe {_Prefix().extended(select_rows(rows, slice(count))).position}")
        start = min(self.items_to_compare, len(rows))
        if start:
            self._prefix = self._prefix.extended(select_rows(rows, slice(start)))
            if not self.items_to_compare and self._prefix.position != self._stored_position:
                raise self._changed("those have changed since, or are read with other options")
        while start < len(rows):
            part = select_rows(rows, slice(start, start + self._largest_part))
            try:
                self._send(part)
                start += len(part)
            except TooLarge:  # The service has a low limit on bodies.
                if len(part) == 1:
                    raise
                self._largest_part = len(part) // 2

    def finish(self, unread: int = 0) -> None:
        """Refuses an input that is shorter than it was, with `unread` items that are yet to be taken."""
        if self.items_to_compare > unread:
            raise self._changed(f"now it has only {self.passed:,}")

    def rewind(self) -> None:
        """Takes the bookmark back to the start, for an input that has been replaced by a new one."""
        if self._stored_position != START:
            self._post(no_rows(self._stream.settings), f"{self._bookmark} {self._stored_position} {START}")

    def _load_bookmark(self, source: str) -> None:
        self._bookmark = f"push.{xxhash.xxh3_128_hexdigest(os.fsencode(source))}"
        self._stored_position = self._stream.bookmark(self._bookmark)

    @property
    def _stored_items(self) -> int:
        return 0 if self._stored_position == START else int(self._stored_position.partition(".")[0])

    @property
    def items_to_compare(self) -> int:
        """How many more items of the input the stream already has."""
        return max(0, self._stored_items - self.passed)

    def _send(self, rows: Rows) -> None:
        after = self._prefix.extended(rows)
        move = f"{self._bookmark} {self._prefix.position} {after.position}"
        kept = np.arange(len(rows))
        part = rows
        while True:
            try:
                self._post(part, move)
                break
            except InvalidInput as error:
                if error.code != "outside_window" or error.item is None or part.times is None:
                    raise
                late = part.times < error.allowed[0]
                if not (late.any() and self._skip_late):
                    remedy = "--skip-bad-rows leaves out late rows" if late[error.item] else None
                    raise error.replace(
                        path=("time", self.passed + kept[error.item]), remedy=remedy
                    ) from None
                kept = kept[~late]
                part = select_rows(part, ~late)
        self._prefix = after
        self.added += len(part)
        self.skipped += len(rows) - len(part)

    def _post(self, rows: Rows, move: str) -> None:
        if not self._live:
            # With this key, it does no harm if a killed push's last batch lands after the bookmark was read.
            self._stream.post(rows, key=move, bookmark=move)
            return
        ticket = take_ticket()
        try:
            self._stream.post(rows, key=ticket.key, bookmark=move if self._bookmark else None)
        finally:
            release_ticket(ticket)

    def _changed(self, how: str) -> Conflict:
        return Conflict(
            f"the stream has {counted(self._stored_items, 'item')} from an earlier push of this input, and "
            f"{how}. Nothing was added. To add all its rows as new ones, use --source with a new label; to "
            f"replace the old ones, `corestream delete {self._stream.name}` and push again",
            source=label_of(self._path),
            code=CHANGED,
        )
