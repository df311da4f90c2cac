"""Commits, by compare-and-swap on the stream's revision.

A process that keeps losing, as one with slow merges would against one with tiny batches, claims the next
turn for a short while. The turn only gives fairness: the revision alone decides what is correct.
"""

import time
from collections.abc import Sequence
from itertools import chain

from corestream import InvalidInput, Receipt
from corestream.cache import Cache
from corestream.trees.codec import encode_head, encode_items
from corestream.trees.deletion import Deletion
from corestream.trees.forest import Change
from corestream.trees.ingest import Prepared
from corestream.trees.step import Idle, Write, step
from corestream_service import metrics
from corestream_service.config import MEGABYTE
from corestream_service.errors import Busy, Unavailable
from corestream_service.store.bookmarks import positions
from corestream_service.store.connection import Command, Connection, Value
from corestream_service.store.keys import keys_of
from corestream_service.store.state import State, decoded_state, new_token
from corestream_service.store.trees import Outdated, StoredSource, Trees
from corestream_service.store.write_request import WriteRequest

Outcome = Receipt | Exception

KEY_SECONDS = 24 * 3600

_LOSSES_BEFORE_A_TURN = 2
# A turn lasts this many times the attempt that was lost, which is all that a dead process can delay others.
_TURN_PER_ATTEMPT = 3
_SHORTEST_TURN_SECONDS = 0.05
_LEAF_TURN_SECONDS = 0.25
# A process takes itself to have rivals for this long after it has lost a race.
_RIVALRY_SECONDS = 5.0
_PAUSE_SECONDS = 0.002
_PATIENCE_SECONDS = 120
# Lua copies and hashes each byte of its arguments. Past this size, that costs more than two round trips.
_LUA_BYTES = 2**18


class Writer:
    """Call `add` for a stream from one thread at a time: Redis remembers one commit for each writer."""

    def __init__(self, redis: Connection, trees: Trees) -> None:
        self._redis, self._trees = redis, trees
        self._id = b"writer " + new_token()
        self._last_loss = -_RIVALRY_SECONDS
        self._leaf_seconds: Cache[str, float] = Cache(MEGABYTE)
        """How long each stream's last step with new nodes took."""

    def prepare(self, name: str, posting: WriteRequest) -> Receipt | None:
        """Does a batch's heavy work ahead of its commit. A repeat needs none, and gets its first receipt."""
        state, _, records, _ = self._begin(name, [posting])
        if posting.field in records:
            return posting.repeated(records[posting.field])
        if posting.field is not None:
            posting.fingerprint  # noqa: B018  Hashes the body here, outside the commit.
        posting.prepared(state)
        return None

    def add(self, name: str, postings: Sequence[WriteRequest]) -> list[Outcome]:
        """Stores the good batches in one commit. Each posting gets a receipt, or its own refusal."""
        deadline, losses, turn_seconds = time.monotonic() + _PATIENCE_SECONDS, 0, _SHORTEST_TURN_SECONDS
        while (started := time.monotonic()) < deadline:
            if losses >= _LOSSES_BEFORE_A_TURN:
                self._claim_turn(name, turn_seconds)
            state, turn, records, branch = self._begin(name, postings)
            if turn not in (None, self._id):
                time.sleep(_PAUSE_SECONDS)
                losses, self._last_loss = losses + 1, started
                continue
            try:
                return self._attempt(state, postings, records, branch)
            except InvalidInput as error:  # A refused merge or too large a commit must not fail the others.
                return [error] if len(postings) == 1 else [self.add(name, [each])[0] for each in postings]
            except Outdated:
                losses, self._last_loss = losses + 1, started
                turn_seconds = max(turn_seconds, _TURN_PER_ATTEMPT * (time.monotonic() - started))
        raise Busy(f"other processes have kept the stream {name} busy for {_PATIENCE_SECONDS} s")

    def _claim_turn(self, name: str, seconds: float) -> bytes | None:
        """The stream's revision, unless it is another writer's turn."""
        revision: bytes | None = self._redis.run("turn", name, self._id, round(seconds * 1000))
        return revision

    def _may_go_on(self, state: State, writes: Sequence[Write]) -> bool:
        """Among rivals, adding a leaf takes a turn. Otherwise each would reduce the same items and nodes."""
        if time.monotonic() - self._last_loss > _RIVALRY_SECONDS:
            return True
        joining = sum(write.count for write in writes if isinstance(write, Prepared))
        if state.head.pending + joining < state.scheme.schedule.leaf:
            return True
        seconds = max(_LEAF_TURN_SECONDS, _TURN_PER_ATTEMPT * (self._leaf_seconds.get(state.name) or 0))
        return self._claim_turn(state.name, seconds) == state.revision

    def _begin(
        self, name: str, postings: Sequence[WriteRequest]
    ) -> tuple[State, bytes | None, dict[bytes, bytes], bytes]:
        """The state, the writer whose turn it is, the records of keys used before, and the branch."""
        fields = [posting.field for posting in postings if posting.field is not None]
        state, turn, found, history = self._redis.run("begin", name, *fields)
        records = {field: record for field, record in zip(fields, found, strict=True) if record}
        return decoded_state(name, state), turn, records, history + name.encode()

    def _attempt(
        self, state: State, postings: Sequence[WriteRequest], records: dict[bytes, bytes], branch: bytes
    ) -> list[Outcome]:
        outcomes: dict[WriteRequest, Outcome] = {}
        fresh: dict[WriteRequest, Write] = {}
        taken = set(records)
        bookmarks = positions(self._redis, state.name, (each.move.bookmark for each in postings if each.move))
        for posting in postings:
            if posting.field not in taken:
                try:
                    if posting.move:
                        posting.move.check(bookmarks[posting.move.bookmark])
                    fresh[posting] = posting.prepared(state)
                except Exception as error:  # Whatever is wrong with one batch must not fail the others.
                    outcomes[posting] = error
                else:
                    taken.update([posting.field] if posting.field else [])
                    bookmarks |= {posting.move.bookmark: posting.move.new} if posting.move else {}
        if fresh:
            if not self._may_go_on(state, writes := list(fresh.values())):
                raise Outdated
            source, started = StoredSource(self._trees, state), time.monotonic()
            change = step(state.scheme, state.head, source, writes, time.time(), branch)
            if change.made:
                self._leaf_seconds.put(state.name, time.monotonic() - started, 0)
            receipts = dict(zip(fresh, change.receipts, strict=True))
            issued = {each.field: each.record(receipt) for each, receipt in receipts.items() if each.field}
            frees = all(isinstance(write, Deletion | Idle) for write in writes)
            if change.head != state.head or issued:
                self._commit(state, change, issued, bookmarks, frees)
                metrics.record_commit([receipts[each] for each in fresh if isinstance(fresh[each], Prepared)])
            outcomes, records = outcomes | receipts, records | issued
        return [outcomes.get(posting) or _repeated(posting, records) for posting in postings]

    def _commit(
        self, state: State, change: Change, issued: dict[bytes, bytes], bookmarks: dict[str, str], frees: bool
    ) -> None:
        """A commit that only `frees` memory is made even when Redis has none left."""
        revision = new_token()
        chunk = b"" if change.appended is None else encode_items(change.appended)
        made = [(key.encode(), each.data) for key, each in change.made.items()]
        size = len(chunk) + sum(len(data) for _, data in made)
        # Only a script can write to a full Redis, or write nothing if a staged part is gone.
        plain = size > _LUA_BYTES and not frees and not change.adopted
        beside = _plain_writes(state.name, made, chunk, revision) if plain else []
        if beside:
            made, chunk = [], b""
        swap = [self._id, state.revision, revision]
        arguments: list[Value] = [*swap, encode_head(change.head)]
        arguments += [int(change.flushed), chunk, KEY_SECONDS]
        moved = list(chain(*bookmarks.items()))
        counts = {each.version: each.count for each in change.receipts if each.version > state.head.version}
        logged = [f"{version} {count}" for version, count in counts.items()]
        parts = (list(chain(*made)), change.adopted, change.dropped)
        for values in (*parts, list(chain(*issued.items())), moved, logged):
            arguments += [len(values), *values]
        words = chain(arguments, *beside)
        self._redis.admit(sum(len(each) for each in words if isinstance(each, bytes | memoryview)), frees)
        try:
            if beside:
                applied = self._redis.run_with("commit", state.name, swap, arguments, *beside)
            else:
                applied = self._redis.run("commit", state.name, *arguments, even_if_full=frees)
        except Unavailable as error:
            raise Unavailable(
                f"{error}. The batch is not confirmed; sent again with its Idempotency-Key, it counts once"
            ) from error
        if not applied:
            raise Outdated
        self._trees.committed(state, change, revision)


def _plain_writes(
    name: str, made: Sequence[tuple[bytes, bytes]], chunk: bytes, revision: bytes
) -> list[Command]:
    """What the commit script would do with these. redis-py sends a memoryview without copying it."""
    keys = keys_of(name)
    commands: list[Command] = [("HSET", keys.parts, key, memoryview(data)) for key, data in made]
    if chunk:
        commands += [("RPUSH", keys.pending, memoryview(chunk)), ("RPUSH", keys.marks, revision)]
    return commands


def _repeated(posting: WriteRequest, records: dict[bytes, bytes]) -> Outcome:
    assert posting.field is not None
    try:
        return posting.repeated(records[posting.field])
    except InvalidInput as error:
        return error
