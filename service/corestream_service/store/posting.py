"""A batch on its way into a stream, and the receipt that its idempotency key keeps."""

import hashlib
import struct
from collections.abc import Callable
from functools import cached_property

import xxhash

from corestream import InvalidInput, Receipt
from corestream.items import Batch
from corestream.scheme import Scheme
from corestream.tree import Prepared, prepare
from corestream.validation import shown
from corestream_service.store.bookmarks import Move
from corestream_service.store.state import State

_RECORD = struct.Struct("<16sQQQ")  # The body's fingerprint, then the receipt.


class Posting:
    def __init__(self, body: bytearray, read: Callable[[bytearray, Scheme], Batch], key: str | None) -> None:
        self._body, self._read, self._key = body, read, key
        self._prepared: tuple[bytes, Prepared] | None = None
        self.size = len(body)
        self.move: Move | None = None
        self.field = None if key is None else hashlib.blake2b(key.encode(), digest_size=16).digest()
        """Where its receipt is kept. A digest, so that a long key takes no more room than a short one."""

    def prepared(self, state: State) -> Prepared:
        """Parsed and reduced once, unless the stream is replaced meanwhile."""
        if self._prepared is None or self._prepared[0] != state.identity:
            batch = self._read(self._body, state.scheme)
            self._prepared = (state.identity, prepare(state.scheme, batch, state.head))
        return self._prepared[1]

    def record(self, receipt: Receipt) -> bytes:
        return _RECORD.pack(self.fingerprint, receipt.version, receipt.accepted, receipt.count)

    def repeated(self, record: bytes) -> Receipt:
        """The first reply to this key, provided that it was for the same body."""
        fingerprint, version, accepted, count = _RECORD.unpack(record)
        if fingerprint != self.fingerprint:
            raise InvalidInput(
                f"the Idempotency-Key {shown(self._key)} was used for another body, in version {version}; "
                "give each batch its own key"
            )
        return Receipt(version=version, accepted=accepted, count=count)

    @cached_property
    def fingerprint(self) -> bytes:
        return xxhash.xxh3_128_digest(self._body)
