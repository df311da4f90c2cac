"""Commits, by compare-and-swap on the stream's revision."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain

from corestream import InvalidInput, Receipt
from corestream.engine.runtime import reserve
from corestream.engine.storage import (
    Change,
    Deletion,
    Idle,
    Merge,
    Prepared,
    Unsave,
    Write,
    encode_head,
    encode_items,
    step,
)
from corestream_service import metrics
from corestream_service.config import Config
from corestream_service.errors import Busy, Unavailable
from corestream_service.store import demands, receipts
from corestream_service.store.bookmarks import check_move, merged_bookmarks
from corestream_service.store.branches import Branches
from corestream_service.store.connection import Command, Connection, Value
from corestream_service.store.keys import keys_of
from corestream_service.store.lease import WriterLease
from corestream_service.store.state import CLOCK, State, decoded_state, new_token
from corestream_service.store.trees import Outdated, StoredSource, Trees
from corestream_service.store.write_request import WriteRequest

Outcome = Receipt | Exception
Outcomes = dict[WriteRequest, Outcome]

_LOSSES_BEFORE_A_LEASE = 2
_PAUSE_SECONDS = 0.002
_PATIENCE_SECONDS = 120
# Lua copies and hashes each byte of its arguments. Past this size, items and nodes go beside the script as
# plain commands, which costs two more round trips and saves about 40% of Redis's time.
_LUA_BYTES = 2**18


@dataclass(frozen=True)
class _Start:
    """What a commit starts from, read at one moment."""

    state: State
    lease_holder: bytes | None
    records: dict[bytes, bytes]
    """The stored receipts that the requests' keys lead to."""
    branch: bytes
    """For `step`: it is new whenever Redis may have been rolled back."""


@dataclass
class _Group:
    """The writes that share one commit."""

    writes: dict[WriteRequest, Write] = field(default_factory=dict)
    _receipt_fields: set[bytes] = field(default_factory=set)
    bookmarks: dict[str, str] = field(default_factory=dict)
    """The new value of each bookmark that they move or bring."""

    def affects(self, request: WriteRequest) -> bool:
        """Whether the request's outcome depends on these writes, so that it must wait for their commit."""
        return (
            not self._receipt_fields.isdisjoint(request.receipt_fields)
            or (request.move is not None and request.move.bookmark in self.bookmarks)
            or (bool(self.writes) and request.preconditions.on_revision)
        )

    def takes(self, write: Write) -> bool:
        """Redis may refuse a batch and take a deletion, or refuse one merge alone. So those never mix."""
        first = next(iter(self.writes.values()), None)
        return first is None or (type(write) is type(first) and isinstance(write, Prepared | Deletion | Idle))

    def add(self, request: WriteRequest, write: Write) -> None:
        self.writes[request] = write
        self._receipt_fields.update(request.receipt_fields)
        if request.move:
            self.bookmarks[request.move.bookmark] = request.move.new

    @property
    def only_frees(self) -> bool:
        return all(isinstance(write, Deletion | Idle | Unsave) for write in self.writes.values())


class _NotSent(Exception):
    """A commit failed before Redis saw any of it, so its writes can be tried again one by one."""

    def __init__(self, cause: Exception) -> None:
        self.cause = cause


class Writer:
    """Call `add` for a stream from one thread at a time: Redis remembers one commit for each writer."""

    def __init__(self, redis: Connection, trees: Trees, most_receipts: int = Config.max_keys) -> None:
        self._redis = redis
        self._trees = trees
        self._most_receipts = most_receipts
        self._id = b"writer " + new_token()
        self._lease = WriterLease(redis, self._id)
        self._branches = Branches()

    def prepare(self, name: str, request: WriteRequest) -> Receipt | None:
        """Does a write's heavy work ahead of its commit. A repeat needs none, and gets its first receipt."""
        start = self._begin(name, [request])
        if (receipt := request.first_receipt(start.records)) is not None:
            return receipt
        request.preconditions.check(start.state)
        if request.key:
            request.fingerprint  # noqa: B018  Hashes the body here, outside the commit.
        request.prepare(start.state)
        return None

    def add(self, name: str, requests: Sequence[WriteRequest]) -> list[Outcome]:
        """Stores the good writes, sharing commits. Each request gets a receipt or its own error."""
        outcomes: Outcomes = {}
        group_size = len(requests)
        while waiting := [request for request in requests if request not in outcomes]:
            try:
                if not self._settle_next(name, waiting[:group_size], outcomes):
                    group_size = 1
            except Exception as error:  # The stream itself cannot be had, which fails all who still wait.
                outcomes |= dict.fromkeys(waiting, error)
        return [outcomes[request] for request in requests]

    def _settle_next(self, name: str, requests: Sequence[WriteRequest], outcomes: Outcomes) -> bool:
        """Makes at most one commit, and adds to `outcomes`. Returns False if a group has to be split."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        losses = 0
        longest_attempt = 0.0
        while (started := time.monotonic()) < deadline:
            if losses >= _LOSSES_BEFORE_A_LEASE:
                self._lease.acquire(name, longest_attempt)
            start = self._begin(name, requests)
            if start.lease_holder in (None, self._id):
                group = _Group()
                try:
                    self._fill(group, start, requests, outcomes)
                    outcomes |= self._apply(start, group)
                    return True
                except Outdated:
                    longest_attempt = max(longest_attempt, time.monotonic() - started)
                except _NotSent as failure:
                    if len(group.writes) == 1:
                        outcomes |= dict.fromkeys(group.writes, failure.cause)
                    return len(group.writes) == 1
                except Unavailable as error:
                    outcomes |= dict.fromkeys(group.writes, error)
                    return True
            else:
                time.sleep(_PAUSE_SECONDS)
            losses += 1
            self._lease.note_loss()
        raise Busy(f"other processes have kept the stream {name} busy for {_PATIENCE_SECONDS} s")

    def _begin(self, name: str, requests: Sequence[WriteRequest]) -> _Start:
        fields = [each for request in requests for each in request.receipt_fields]
        stored, lease_holder, found, replication_id = self._redis.run("begin", name, *fields)
        records = {each: record for each, record in zip(fields, found, strict=True) if record}
        state = decoded_state(name, stored)
        return _Start(state, lease_holder, records, self._branches.choose(state, replication_id))

    def _fill(
        self, group: _Group, start: _Start, requests: Sequence[WriteRequest], outcomes: Outcomes
    ) -> None:
        """Chooses the writes of the next commit. Repeats and refused requests get their outcomes here."""
        for request in requests:
            if request in outcomes or group.affects(request):
                continue
            try:
                if (receipt := request.first_receipt(start.records)) is not None:
                    outcomes[request] = receipt
                    continue
                request.preconditions.check(start.state)
                if request.move:
                    check_move(self._redis, start.state, request.move)
                if group.takes(write := request.prepare(start.state)):
                    group.add(request, write)
            except Outdated:
                raise
            except Exception as error:  # Whatever is wrong with one request must not fail the others.
                outcomes[request] = error

    def _apply(self, start: _Start, group: _Group) -> dict[WriteRequest, Receipt]:
        if not group.writes:
            return {}
        state = start.state
        try:
            change = self._step(start, list(group.writes.values()))
        except (Outdated, Unavailable):
            raise
        except Exception as error:
            raise _NotSent(error) from None
        for write in group.writes.values():
            if isinstance(write, Merge):
                group.bookmarks = merged_bookmarks(self._redis, state.name, write.bookmarks) | group.bookmarks
        stored = dict(zip(group.writes, change.receipts, strict=True))
        records = {
            request.key.fields[0]: request.key.record(request.fingerprint, receipt, request.remarks)
            for request, receipt in stored.items()
            if request.key
        }
        if change.head != state.head or records or group.bookmarks:
            with self._branches.committing(state, start.branch, change.head):
                self._commit(state, change, records, group)
            metrics.record_commit(
                [stored[each] for each in stored if isinstance(group.writes[each], Prepared)]
            )
        return {
            request: receipt.model_copy(update=request.remarks) if request.remarks else receipt
            for request, receipt in stored.items()
        }

    def _step(self, start: _Start, writes: Sequence[Write]) -> Change:
        state = start.state
        compacts = state.is_maintenance_due
        reserve(demands.committing(state.scheme, state.head, writes, compacts))
        added = sum(write.count for write in writes if isinstance(write, Prepared))
        fills_leaf = state.head.buffered + added >= state.scheme.schedule.leaf
        if fills_leaf and not self._lease.acquire_for_leaf(state):
            raise Outdated
        started = time.monotonic()
        source = StoredSource(self._trees, state)
        change = step(state.scheme, state.head, source, writes, CLOCK.read(), start.branch)
        if change.made:
            self._lease.note_leaf(state.name, time.monotonic() - started)
        return change

    def _commit(self, state: State, change: Change, records: dict[bytes, bytes], group: _Group) -> None:
        """Runs scripts/commit.lua. A commit that only frees memory is made even when Redis has none left."""
        revision = new_token()
        frees = group.only_frees
        deletes = change.head.deletions != state.head.deletions
        chunk = b"" if change.appended is None else encode_items(change.appended)
        made = {key.encode(): each.encoded.view() for key, each in change.made.items()}
        commands: list[Command] = []
        # Only a script can write to a full Redis, ask for a rewrite, or notice that a staged part is gone.
        needs_script = frees or deletes or change.adopted
        if len(chunk) + sum(map(len, made.values())) > _LUA_BYTES and not needs_script:
            commands = _plain_writes(state.name, made, chunk, revision)
            made = {}
            chunk = b""
        counts = {each.version: each.count for each in change.receipts if each.version > state.head.version}
        swap = [self._id, state.revision, revision]
        arguments: list[Value] = [
            *swap,
            encode_head(change.head),
            int(change.flushed),
            chunk,
            *(receipts.LIFETIME_SECONDS, self._most_receipts, receipts.STEP),
            *_counted(chain(*made.items())),
            *_counted(change.adopted),
            *_counted(change.dropped),
            *_counted(chain(*records.items())),
            *_counted(chain(*group.bookmarks.items())),
            *_counted(f"{version} {count}" for version, count in counts.items()),
        ]
        size = sum(len(each) for each in chain(arguments, *commands) if isinstance(each, bytes | memoryview))
        try:
            self._redis.admit(size, frees)
        except Unavailable as error:
            raise _NotSent(error) from None
        try:
            if commands:
                applied = self._redis.run_with("commit", state.name, swap, arguments, *commands)
            else:
                applied = self._redis.run(
                    "commit", state.name, *arguments, even_if_full=frees, deletes=deletes
                )
        except InvalidInput as error:  # Too large for Redis.
            raise _NotSent(error) from None
        except Unavailable as error:
            remedy = "the write is not confirmed; sent again with its Idempotency-Key, it counts once"
            raise error.replace(reason=str(error), remedy=remedy) from error
        if not applied:
            raise Outdated
        self._trees.committed(state, change, revision)


def _counted(values: Iterable[Value]) -> list[Value]:
    """A list as the commit script reads it: its length, and then its values."""
    listed = list(values)
    return [len(listed), *listed]


def _plain_writes(name: str, made: dict[bytes, memoryview], chunk: bytes, revision: bytes) -> list[Command]:
    """What the commit script would do with these. redis-py sends a memoryview without copying it."""
    keys = keys_of(name)
    commands: list[Command] = [("HSET", keys.parts, key, data) for key, data in made.items()]
    if chunk:
        commands += [("RPUSH", keys.pending, memoryview(chunk)), ("RPUSH", keys.marks, revision)]
    return commands
