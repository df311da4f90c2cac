"""Making, finding, listing and deleting streams.

The index has another Cluster slot than a stream, so one script cannot change both. An entry is therefore
added before its stream and removed after it, and a listing skips entries without a stream.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from corestream import DamagedData, Settings, TooLarge
from corestream.engine.storage import Head, encode_head, encode_settings, scheme_for
from corestream.engine.validation import shown
from corestream_service.config import Config
from corestream_service.errors import Conflict, PreconditionFailed, Unavailable, UnknownStream
from corestream_service.store.connection import Connection
from corestream_service.store.keys import INDEX, check_reachable, keys_of
from corestream_service.store.preconditions import NO_PRECONDITIONS, Preconditions
from corestream_service.store.state import FIELDS, State, decoded_state, new_token

_NAMES_PER_SEARCH = 1000


@dataclass(frozen=True)
class Listing:
    states: list[State]
    damaged: list[str]
    unavailable: list[str]
    """The streams whose shard of a Cluster is away."""
    cursor: str | None
    """The name after which the next page starts."""


class Catalog:
    def __init__(self, redis: Connection, most_streams: int = Config.max_streams) -> None:
        self._redis = redis
        self._most_streams = most_streams

    def state(self, name: str) -> State:
        with self._redis.client() as client:
            return decoded_state(name, client.hmget(keys_of(name).state, FIELDS))

    def create(
        self, name: str, settings: Settings, preconditions: Preconditions = NO_PRECONDITIONS
    ) -> tuple[State, bool]:
        """The stream with these settings, and whether it is new."""
        scheme_for(settings)
        identity = new_token()
        try:
            state = self.state(name)
        except UnknownStream:
            check_reachable(name)
            if preconditions.if_match is not None:
                raise PreconditionFailed(f"If-Match is given, and there is no stream named {name}") from None
            state = self._insert(name, identity, settings)
        if state.identity != identity:
            preconditions.check(state)
        if "covariance" not in settings.model_fields_set:
            settings = settings.model_copy(update={"covariance": state.scheme.settings.covariance})
        for setting, stored in state.scheme.settings:
            if stored != (asked := getattr(settings, setting)):
                raise Conflict(
                    f"the stream {name} exists, and its {setting} is {shown(stored)}, not {shown(asked)}; "
                    "settings cannot change, so use another name or delete it first"
                )
        return state, state.identity == identity

    def delete(self, name: str, preconditions: Preconditions = NO_PRECONDITIONS) -> None:
        """Decodes nothing, so it also removes a damaged stream."""
        keys = keys_of(name)
        with self._redis.client() as client:
            deleted = False
            while not deleted:
                if not client.exists(*keys):
                    raise UnknownStream(name)
                identity, revision = (
                    each or b"" for each in client.hmget(keys.state, "identity", "revision")
                )
                preconditions.check_fields(name, identity, revision)
                self._redis.admit(frees=True)
                deleted = self._redis.run(
                    "delete", name, identity, revision if preconditions.on_revision else b"", deletes=True
                )
            client.zrem(INDEX, _entry(name, identity))

    def names(self, limit: int, after: str | None) -> tuple[list[str], str | None]:
        """At most `limit` names in order, and the name after which more follow, if any do."""
        start = "-" if after is None else f"({after}!"  # "!" sorts between a space and any name's characters.
        with self._redis.client() as client:
            entries = client.zrange(INDEX, start, "+", bylex=True, offset=0, num=limit + 1)
        names = list(dict.fromkeys(entry.split()[0].decode() for entry in entries[:limit]))
        return names, names[-1] if len(entries) > limit else None

    def page(self, limit: int, after: str | None, search: str = "") -> Listing:
        """At most `limit` streams that have `search` in their name, in order of name."""
        found: list[str] = []
        while len(found) < limit:
            names, after = self.names(_NAMES_PER_SEARCH if search else limit - len(found), after)
            found += [name for name in names if search.lower() in name.lower()]
            if after is None:
                break
        return self.listing(found[:limit], found[limit - 1] if len(found) > limit else after)

    def listing(self, listed: list[str], cursor: str | None = None) -> Listing:
        """Those of these streams that exist, in order of name."""
        records: dict[str, Any] = {}
        for names in self._redis.by_shard(listed):
            with suppress(Unavailable):
                records |= self._fetch_states(names)
        page = Listing([], [], [name for name in listed if name not in records], cursor)
        for name, fields in sorted(records.items()):
            if isinstance(fields, Exception):
                page.damaged.append(name)
                continue
            try:
                page.states.append(decoded_state(name, fields))
            except UnknownStream:
                continue
            except DamagedData:
                page.damaged.append(name)
        return page

    def _fetch_states(self, names: list[str]) -> dict[str, Any]:
        """Each stream's FIELDS, or the error that its key holds something else."""
        with self._redis.client() as client:
            pipeline = client.pipeline(transaction=False)
            for name in names:
                pipeline.hmget(keys_of(name).state, FIELDS)
            records = pipeline.execute(raise_on_error=False)
            for failure in (each for each in records if isinstance(each, Exception)):
                if not str(failure).startswith("WRONGTYPE"):  # Any other is Redis's, and not one stream's.
                    raise failure
        return dict(zip(names, records, strict=True))

    def _insert(self, name: str, identity: bytes, settings: Settings) -> State:
        records = encode_settings(settings), encode_head(Head(identity.decode()))
        self._redis.admit(sum(map(len, records)))
        with self._redis.client() as client:
            client.zadd(INDEX, {_entry(name, identity): 0})
            if client.zcard(INDEX) > self._most_streams:  # Counted afterwards, so that no race passes it.
                client.zrem(INDEX, _entry(name, identity))
                raise TooLarge(
                    f"there are {self._most_streams} streams, which is the limit; delete one, or raise "
                    "--max-streams"
                )
            fields = self._redis.run("create", name, identity, *records)
            if fields[0] != identity:
                client.zrem(INDEX, _entry(name, identity))
        return decoded_state(name, fields)


def _entry(name: str, identity: bytes) -> bytes:
    return b"%s %s" % (name.encode(), identity)
