"""gzip, by ISA-L, which is several times faster than zlib."""

from typing import IO

from isal import igzip, isal_zlib

from corestream.errors import InvalidInput

GZIP_MAGIC = b"\x1f\x8b"


class Gunzipped:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = igzip.IGzipFile(fileobj=file, mode="rb")  # type: ignore[no-untyped-call]

    def seekable(self) -> bool:
        return False

    def read(self, size: int) -> bytes:
        try:
            return self._file.read(size)
        except (igzip.BadGzipFile, EOFError, isal_zlib.error) as error:  # type: ignore[misc]
            raise InvalidInput(f"the gzip data is cut off or damaged: {error}") from None


def gzipped(data: bytes) -> bytes:
    """The same bytes for the same data, as an ETag promises."""
    return bytes(igzip.compress(data, 1, mtime=0))
