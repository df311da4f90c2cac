"""An export on its way out. It is copied from Redis first, since writers may drop parts while it is sent."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from typing import Self

from corestream.reads.view import View
from corestream.trees.codec import label_for
from corestream.trees.exports import Piece, pieces_of, record_of
from corestream_service.config import MEGABYTE
from corestream_service.errors import Unavailable
from corestream_service.store.state import State
from corestream_service.store.trees import Trees

_IN_MEMORY_BYTES = 16 * MEGABYTE
# The embedded Redis may be on the same disk, and exits if that fills.
_SPARE_BYTES = 64 * MEGABYTE


class Spool:
    """Past a few megabytes it is a temporary file that has no name."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        self._places: dict[str, range] = {}
        self._unread: list[range] = []
        """Where the export lies in the file, last part first."""
        self.size = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):  # It closes even if it cannot write what `fill` has failed to.
            self._file.close()

    def fill(self, trees: Trees, state: State) -> None:
        """With the stream's newest state. If that changes meanwhile, only new parts are fetched."""
        try:
            self._unread = trees.read(state.name, state.span(), self._copied)[::-1]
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

    def _copied(self, _: State, view: View) -> list[range]:
        def written(piece: Piece) -> range:
            record, start = record_of(view.forest.source, piece), self._file.tell()
            end = start + len(record)
            if (
                end > _IN_MEMORY_BYTES
                and shutil.disk_usage(tempfile.gettempdir()).free < len(record) + _SPARE_BYTES
            ):
                raise _no_room("the disk is full")
            self._file.write(label_for(record))
            self._file.write(record)
            return range(start, self._file.tell())

        pieces = pieces_of(view.forest, view.span)
        for piece in pieces:
            if isinstance(piece, str) and piece not in self._places:
                self._places[piece] = written(piece)
        return [self._places[piece] if isinstance(piece, str) else written(piece) for piece in pieces]


def _no_room(cause: str | None) -> Unavailable:
    return Unavailable(
        f"the export cannot be put in a temporary file: {cause}; free some space, or set TMPDIR"
    )
