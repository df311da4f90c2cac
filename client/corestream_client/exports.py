"""Exports as files, which may be larger than memory."""

import mmap
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO


def mapped(source: os.PathLike[str] | IO[bytes]) -> memoryview:
    """The bytes at a path, or the rest of an open file, without holding them in memory."""
    if not isinstance(source, os.PathLike):
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(source, copy)
            copy.flush()
            return _view(copy)
    with open(source, "rb") as file:
        return _view(file) if os.path.isfile(source) else mapped(file)


def _view(file: IO[bytes]) -> memoryview:
    """It stays readable after the file is closed."""
    size = os.fstat(file.fileno()).st_size
    return memoryview(mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ) if size else b"")


@contextmanager
def whole_or_not_at_all(target: str | os.PathLike[str] | IO[bytes]) -> Iterator[IO[bytes]]:
    """A file that can be begun again. Only success reaches the target, so an earlier backup is not lost."""
    if not isinstance(target, str | os.PathLike):
        with tempfile.TemporaryFile() as file:
            yield file
            file.seek(0)
            shutil.copyfileobj(file, target)
    elif os.path.exists(target) and not os.path.isfile(target):
        with open(target, "wb") as device, whole_or_not_at_all(device) as file:
            yield file
    else:
        path = Path(target).resolve()
        partial = path.with_name(f".corestream-{secrets.token_hex(8)}.partial")
        try:
            with open(partial, "xb") as file:
                if path.exists():
                    shutil.copymode(path, partial)
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
