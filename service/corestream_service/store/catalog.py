"""Making, finding, listing and deleting streams.

The index has another Cluster slot than a stream, so one script cannot change both. An entry is therefore
added before its stream and removed after it, and a listing skips entries without a stream.
"""

from dataclasses import dataclass

from corestream import DamagedData, Settings, TooLarge
from corestream.methods.scheme import scheme_for
from corestream.trees.codec import encode_head, encode_settings
from corestream.trees.head import Head
from corestream.validation.checks import shown
from corestream_service.config import Config
from corestream_service.errors import Conflict, UnknownStream
from corestream_service.store.connection import Connection
from corestream_service.store.keys import INDEX, keys_of
from corestream_service.store.state import FIELDS, State, decoded_state, new_token


@dataclass(frozen=True)
class Listing:
    states: list[State]
    damaged: list[str]
    cursor: str | None
    """The name after which the next page starts."""


class Catalog:
    def __init__(self, redis: Connection, most_streams: int = Config.max_streams) -> None:
        self._redis, self._most_streams = redis, most_streams

    def state(self, name: str) -> State:
        with self._redis.client() as client:
            return decoded_state(name, client.hmget(keys_of(name).state, FIELDS))

    def create(self, name: str, settings: Settings) -> tuple[State, bool]:
        """The stream with these settings, and whether it is new."""
        scheme_for(settings)
        identity = new_token()
        try:
            state = self.state(name)
        except UnknownStream:
            state = self._created(name, identity, settings)
        for setting, stored in state.scheme.settings:
            if stored != (asked := getattr(settings, setting)):
                raise Conflict(
                    f"the stream {name} exists, and its {setting} is {shown(stored)}, not {shown(asked)}; "
                    "settings cannot change, so use another name or delete it first"
                )
        return state, state.identity == identity

    def delete(self, name: str) -> None:
        """Decodes nothing, so it also removes a damaged stream."""
        keys = keys_of(name)
        with self._redis.client() as client:
            if not client.exists(*keys):
                raise UnknownStream(name)
            self._redis.admit(frees=True)
            identity = client.hget(keys.state, "identity") or b""
            self._redis.run("delete", name, identity)
            client.zrem(INDEX, _entry(name, identity))

    def page(self, limit: int, after: str | None) -> Listing:
        """At most `limit` streams, in order of name."""
        start = "-" if after is None else f"({after}!"  # "!" sorts between a space and any name's characters.
        with self._redis.client() as client:
            found = client.zrange(INDEX, start, "+", bylex=True, offset=0, num=limit + 1)
            names = [entry.split()[0].decode() for entry in found]
            listed = list(dict.fromkeys(names[:limit]))
            pipeline = client.pipeline(transaction=False)
            for name in listed:
                pipeline.hmget(keys_of(name).state, FIELDS)
            records = pipeline.execute()
        page = Listing([], [], listed[-1] if len(names) > limit else None)
        for name, fields in zip(listed, records, strict=True):
            try:
                page.states.append(decoded_state(name, fields))
            except UnknownStream:
                continue
            except DamagedData:
                page.damaged.append(name)
        return page

    def _created(self, name: str, identity: bytes, settings: Settings) -> State:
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
