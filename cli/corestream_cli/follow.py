"""`corestream push --follow`: sends what a growing file or a slow pipe has, each second."""

import mmap
import os
import queue
import re
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import xxhash

from corestream import InvalidInput
from corestream.io.compression import Gunzipped
from corestream.io.options import TableOptions
from corestream_cli import inputs
from corestream_cli.growing import wait_for_length
from corestream_cli.pieces import PieceReader
from corestream_cli.terminal import counted, listed, tell
from corestream_cli.uploads import CHANGED, Destination, Upload
from corestream_client import Conflict

SECONDS = 1.0

_PIECE_BYTES = 2**23
_PIPE_BYTES = 2**16
# A file is known to be the same while it has its first and its latest bytes, this many of each, in place.
_KNOWN_BYTES = 1024
# What logrotate and others add to a name: .1, .2.gz, -20300501, .2030-05-01
_ROTATED = r"[-._][0-9][-._0-9]*"


class _Sender:
    """One input's bytes on their way into the stream, which is made when the first item comes."""

    def __init__(self, follower: "Follower") -> None:
        self._follower = follower
        self.reader = PieceReader(follower.options, follower.destination.settings_for)
        self.upload = follower.new_upload() if follower.destination.stream else None

    def send(self, data: bytes, ended: bool = False) -> None:
        follower = self._follower
        skipped = self.reader.skipped_rows + (self.upload.skipped if self.upload else 0)
        with inputs.blamed(follower.path):
            for rows in self.reader.feed(data, ended):
                if self.upload is None:
                    assert self.reader.settings is not None
                    follower.destination.create(self.reader.settings)
                    self.upload = follower.new_upload()
                before = self.upload.added
                try:
                    self.upload.take(rows)
                finally:
                    follower.added += self.upload.added - before
        if self.upload and self.upload.added:
            follower.remark_on(
                self.reader.ignored_columns, self.reader.skipped_rows + self.upload.skipped - skipped
            )


class Follower:
    """What following a file and following a pipe share."""

    def __init__(self, destination: Destination, path: str, label: str | None, options: TableOptions) -> None:
        self.destination = destination
        self.path = path
        self.options = options
        self._label = label
        self._ignored = set[str]()
        self.added = 0

    def new_upload(self) -> Upload:
        assert self.destination.stream is not None
        return Upload(self.destination.stream, self.path, self._label, self.options.skip_bad_rows, live=True)

    def remark_on(self, ignored: list[str], skipped: int) -> None:
        label = inputs.label_of(self.path)
        if new := [name for name in ignored if name not in self._ignored]:
            self._ignored.update(new)
            tell(f"{label}: ignored {counted(len(new), 'column')}: {listed(new)}")
        if skipped:
            tell(f"{label}: skipped {counted(skipped, 'bad or late row')}")

    def run(self) -> None:
        raise NotImplementedError


class PipeFollower(Follower):
    def run(self) -> None:
        """Until the pipe ends. After Ctrl-C or SIGTERM, the whole rows that were read are still sent."""
        arrivals = queue.Queue[bytes | OSError](_PIECE_BYTES // _PIPE_BYTES)
        threading.Thread(target=self._read, args=[arrivals], daemon=True).start()
        sender = _Sender(self)
        with _deferred_interrupt() as interrupted:
            ended = False
            while not ended:
                stopping = interrupted.is_set()
                data, ended = _gather(arrivals, 0 if stopping else SECONDS)
                # The writer gets Ctrl-C too, and may leave half a line.
                sender.send(data, ended and not interrupted.is_set())
                ended |= stopping

    def _read(self, arrivals: "queue.Queue[bytes | OSError]") -> None:
        # Without a buffer, as Python cannot exit while a thread holds the lock of one.
        try:
            source = sys.stdin.fileno() if self.path == inputs.STANDARD else self.path
            with open(source, "rb", buffering=0, closefd=source == self.path) as pipe:
                while data := pipe.read(_PIPE_BYTES):
                    arrivals.put(data)
            arrivals.put(b"")
        except OSError as error:
            arrivals.put(error)


def _gather(arrivals: "queue.Queue[bytes | OSError]", seconds: float) -> tuple[bytes, bool]:
    """What arrives in this time, up to about a piece, and whether the pipe has ended."""
    deadline = time.monotonic() + seconds
    data = bytearray()
    with suppress(queue.Empty):
        while len(data) <= _PIECE_BYTES:
            more = arrivals.get(timeout=max(deadline - time.monotonic(), 0))
            if isinstance(more, OSError):
                raise more
            if not more:
                return bytes(data), True
            data += more
    return bytes(data), False


@contextmanager
def _deferred_interrupt() -> Iterator[threading.Event]:
    """The first signal sets the event, and interrupts after the block. A second one does so at once."""
    interrupted = threading.Event()

    def handle(*_: Any) -> None:
        if interrupted.is_set():
            raise KeyboardInterrupt
        interrupted.set()

    with ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM):
            stack.callback(signal.signal, number, signal.signal(number, handle))
        yield interrupted
    if interrupted.is_set():
        raise KeyboardInterrupt


class _OpenFile(_Sender):
    """A file that is read from its start. It remembers enough of its bytes to notice when they change."""

    def __init__(self, follower: Follower, file: IO[bytes]) -> None:
        super().__init__(follower)
        self.file = file
        self.length = 0
        self._digest = xxhash.xxh3_128()
        self._first = b""
        self._latest = b""

    def catch_up(self) -> None:
        while self.is_intact() and (data := self.file.read(_PIECE_BYTES)):
            self.length += len(data)
            self._digest.update(data)
            self._first += data[: _KNOWN_BYTES - len(self._first)]
            self._latest = (self._latest + data[-_KNOWN_BYTES:])[-_KNOWN_BYTES:]
            self.send(data)

    def is_intact(self) -> bool:
        self.file.seek(0)
        first = self.file.read(len(self._first))
        self.file.seek(self.length - len(self._latest))
        return (first, self.file.read(len(self._latest))) == (self._first, self._latest)

    def begins(self, other: IO[bytes]) -> bool:
        """Whether the other file starts with all that was read of this one."""
        digest = xxhash.xxh3_128()
        other.seek(0)
        while data := other.read(min(_PIECE_BYTES, self.length - other.tell())):
            digest.update(data)
        return digest.digest() == self._digest.digest()

    def overlaps(self, other: IO[bytes]) -> bool:
        """Whether the other file has this one's first rows or its latest, as an edited copy would."""
        if not (self.reader.has_first_lines and os.fstat(other.fileno()).st_size):
            return False
        with mmap.mmap(other.fileno(), 0, access=mmap.ACCESS_READ) as text:
            first = self.reader.first_lines
            return text[: len(first)] == first or text.find(self._latest) >= 0


class FileFollower(Follower):
    """The stream's bookmark is that of a plain `push`. A new file takes it back to the start."""

    _current: _OpenFile
    _real_path: str
    _checked_at: float
    """When the file was last seen to be the same, in Unix seconds."""

    def run(self) -> None:
        with self.resumed():
            while True:
                time.sleep(SECONDS - time.monotonic() % SECONDS)
                self.poll()

    @contextmanager
    def resumed(self) -> Iterator[None]:
        """Sends what the stream lacks, also of files that were rotated away since the last push."""
        self._open()
        try:
            try:
                self._current.catch_up()
                if self._current.upload:
                    # A plain push takes a last line or set that has been still for a while.
                    self._current.upload.finish(unread=bool(self._current.reader.unread.strip()))
            except Conflict as error:
                if error.code != CHANGED or not self._finish_rotated(since=0):
                    raise
                self._start_again("was rotated since the last push")
            yield
        finally:
            self._current.file.close()

    def poll(self) -> None:
        """Sends what is new, and moves on to a file that has taken this one's place."""
        current = self._current
        current.catch_up()
        try:
            status = os.stat(self.path)
        except FileNotFoundError:  # It was renamed, and its writer may not know yet.
            return None
        renamed = not os.path.samestat(status, os.fstat(current.file.fileno()))
        if (status.st_size == 0) if renamed else current.is_intact():
            self._checked_at = time.time()
            return None
        file = open(self.path, "rb", buffering=0)  # noqa: SIM115
        with ExitStack() as stack:
            stack.enter_context(file)
            wait_for_length(file, current.length)
            if current.begins(file):  # It was written again, whole.
                current.file.close()
                current.file = file
                stack.pop_all()
                return current.catch_up()
            if current.overlaps(file):
                raise Conflict(
                    "was edited while it was followed, so it is not known which of its rows are new",
                    source=self.path,
                    remedy="to add all its rows as new ones, use --source with a new label",
                )
        if renamed:
            current.catch_up()
            current.send(b"", ended=True)
        elif current.upload and current.upload.passed:
            self._finish_rotated(since=self._checked_at - SECONDS)
        return self._start_again("was replaced" if renamed else "was truncated")

    def _open(self) -> None:
        self._real_path = os.path.realpath(self.path)
        self._checked_at = time.time()
        self._current = _OpenFile(self, open(self.path, "rb", buffering=0))  # noqa: SIM115

    def _start_again(self, why: str) -> None:
        tell(f"{self.path}: {why}, so it is read from its start")
        # A link that now leads to another file has that file's own bookmark.
        if self.destination.stream and (self._label or os.path.realpath(self.path) == self._real_path):
            self.new_upload().rewind()
        self._current.file.close()
        self._open()
        self._current.catch_up()

    def _finish_rotated(self, since: float) -> bool:
        """Finds the rotated copy that starts with the stored items, and sends its rest and newer copies."""
        copies = [copy for copy in _rotated_copies(Path(self.path)) if copy.stat().st_mtime >= since]
        for place in reversed(range(len(copies))):
            if self._send_copy(copies[place]):
                for newer in copies[place + 1 :]:
                    self.new_upload().rewind()
                    self._send_copy(newer)
                return True
        return False

    def _send_copy(self, path: Path) -> bool:
        """False if it does not start with the items of the bookmark. Nothing is sent then."""
        sender = _Sender(self)
        assert sender.upload is not None
        try:
            with path.open("rb") as stored:
                file: Any = Gunzipped(stored) if path.suffix == ".gz" else stored
                while data := file.read(_PIECE_BYTES):
                    sender.send(data)
            sender.send(b"", ended=True)
            sender.upload.finish()
        except (Conflict, InvalidInput) as error:
            if error.code == CHANGED or sender.upload.items_to_compare:
                return False
            raise error.replace(source=str(path)) from None
        if sender.upload.added:
            tell(f"{path}: added the {counted(sender.upload.added, 'item')} that the stream lacked")
        return True


def _rotated_copies(path: Path) -> list[Path]:
    """Such as log.csv.1, log.csv.2.gz and log-2030-05-01.csv for log.csv, oldest first."""
    name, stem, suffix = map(re.escape, (path.name, path.stem, path.suffix))
    pattern = re.compile(rf"(?:{name}{_ROTATED}|{stem}{_ROTATED}{suffix})(?:\.gz)?")
    copies = [each for each in path.parent.iterdir() if pattern.fullmatch(each.name) and each.is_file()]
    return sorted(copies, key=lambda copy: copy.stat().st_mtime_ns)
