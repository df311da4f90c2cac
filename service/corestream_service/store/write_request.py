"""A batch or another write on its way into a stream, and the receipt that its idempotency key keeps."""

import hashlib
import struct
import time
from collections.abc import Callable
from functools import cached_property
from typing import Any

import msgspec
import xxhash

from corestream import InvalidInput, Receipt
from corestream.data.items import Batch
from corestream.io.bodies import TableBatch
from corestream.methods.scheme import Scheme
from corestream.trees.ingest import prepare
from corestream.trees.step import Write
from corestream.validation.checks import shown
from corestream_service.store.bookmarks import Move
from corestream_service.store.state import State

_RECORD = struct.Struct("<16sQQQ")  # The body's fingerprint, then the receipt. Its remarks follow as JSON.


class WriteRequest:
    def __init__(
        self,
        body: bytearray,
        read: Callable[[bytearray, Scheme], Batch | Write],
        key: str | None,
        manner: str = "",
    ) -> None:
        """`manner` is whatever else decides how the body is read."""
        self._body, self._read, self._key, self._manner = body, read, key, manner
        self._remarks: dict[str, Any] = {}
        self._prepared: tuple[bytes, Write] | None = None
        self.size = len(body)
        self.move: Move | None = None
        self.field = None if key is None else hashlib.blake2b(key.encode(), digest_size=16).digest()
        """Where its receipt is kept. A digest, so that a long key takes no more room than a short one."""

    def prepared(self, state: State) -> Write:
        """Parsed and reduced once, unless the stream is replaced meanwhile."""
        if self._prepared is None or self._prepared[0] != state.identity:
            batch = self._read(self._body, state.scheme)
            self._remarks = batch.remarks if isinstance(batch, TableBatch) else {}
            write = (
                prepare(state.scheme, batch, state.head, time.time()) if isinstance(batch, Batch) else batch
            )
            self._prepared = (state.identity, write)
        return self._prepared[1]

    def remarked(self, receipt: Receipt) -> Receipt:
        """The receipt, with what reading a table adds to it."""
        return receipt.model_copy(update=self._remarks) if self._remarks else receipt

    def record(self, receipt: Receipt) -> bytes:
        remarks = msgspec.json.encode(self._remarks) if self._remarks else b""
        return _RECORD.pack(self.fingerprint, receipt.version, receipt.accepted, receipt.count) + remarks

    def repeated(self, record: bytes) -> Receipt:
        """The first reply to this key, provided that it was for the same body."""
        fingerprint, version, accepted, count = _RECORD.unpack_from(record)
        if fingerprint != self.fingerprint:
            raise InvalidInput(
                f"the Idempotency-Key {shown(self._key)} was used for another body or other options, in "
                f"version {version}; give each batch its own key"
            )
        remarks = msgspec.json.decode(record[_RECORD.size :] or b"{}")
        return Receipt(version=version, accepted=accepted, count=count, **remarks)

    @cached_property
    def fingerprint(self) -> bytes:
        return xxhash.xxh3_128_digest(self._body, seed=xxhash.xxh3_64_intdigest(self._manner.encode()))
