"""An export on its way out. It is copied from Redis first, since writers may drop parts while it is sent."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from typing import Self

from corestream.engine.reads import View
from corestream.engine.runtime import checkpoint
from corestream.engine.storage import RecordOrKey, export_records, label_for, load_record
from corestream_service.config import MEGABYTE
from corestream_service.errors import Unavailable
from corestream_service.store.bookmarks import exported_bookmarks
from corestream_service.store.state import State
from corestream_service.store.trees import Trees

_IN_MEMORY_BYTES = 16 * MEGABYTE
# The embedded Redis may be on the same disk, and exits if that fills.
_SPARE_BYTES = 64 * MEGABYTE


class Spool:
    """Holds an export in memory, or past a few megabytes in a temporary file that has no name."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        self._places: dict[str, range] = {}
        """Where each stored part lies in the file, by key."""
        self._unread: list[range] = []
        """Where the records that are still to be sent lie in the file, last first."""
        self.size = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):  # It closes even if it cannot write what `fill` has failed to.
            self._file.close()

    def fill(self, trees: Trees, state: State) -> None:
        """Copies the stream's newest state. If that changes meanwhile, only new parts are fetched."""
        try:
            self._unread = trees.read(state.name, state.kept_span(), self._copy, with_bookmarks=True)[::-1]
            self._file.flush()
        except OSError as error:
            raise _no_room(error.strerror) from None
        self.size = sum(map(len, self._unread))

    def read(self, size: int) -> bytes:
        return b"".join(self._pieces(size))

    def _pieces(self, size: int) -> Iterator[bytes]:
        while size and self._unread:
            place = self._unread.pop()
            self._file.seek(place.start)
            yield (piece := self._file.read(min(size, len(place))))
            self._unread += [place[size:]] if size < len(place) else []
            size -= len(piece)

    def _copy(self, state: State, view: View) -> list[range]:
        """Stored parts go first: if a writer cuts this short, the next attempt can reuse all of them."""

        def write(record: RecordOrKey) -> range:
            checkpoint()
            data = load_record(view.forest.source, record)
            start = self._file.tell()
            is_on_disk = start + len(data) > _IN_MEMORY_BYTES
            if is_on_disk and shutil.disk_usage(tempfile.gettempdir()).free < len(data) + _SPARE_BYTES:
                raise _no_room("the disk is full")
            self._file.write(label_for(data))
            self._file.write(data)
            return range(start, self._file.tell())

        records = export_records(view.forest, view.span, exported_bookmarks(state))
        for record in records:
            if isinstance(record, str) and record not in self._places:
                self._places[record] = write(record)
        return [self._places[record] if isinstance(record, str) else write(record) for record in records]


def _no_room(cause: str | None) -> Unavailable:
    return Unavailable(
        f"the export cannot be put in a temporary file: {cause}; free some space, or set TMPDIR"
    )
