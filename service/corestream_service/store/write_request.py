"""A batch, merge or deletion on its way into a stream."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import xxhash

from corestream import Receipt
from corestream.engine.formats import TableBatch
from corestream.engine.runtime import reserve
from corestream.engine.storage import Batch, Scheme, Write, bytes_in_memory, prepare
from corestream_service.store import demands
from corestream_service.store.bookmarks import Move
from corestream_service.store.preconditions import NO_PRECONDITIONS, Preconditions
from corestream_service.store.receipts import RetryKey
from corestream_service.store.state import State

Parse = Callable[[bytearray, Scheme], Batch | Write]


@dataclass(eq=False, repr=False)
class WriteRequest:
    body: bytearray
    parse: Parse
    key: RetryKey | None = None
    options: str = ""
    """Whatever else decides how the body is read. A repeat must have the same."""
    move: Move | None = None
    preconditions: Preconditions = NO_PRECONDITIONS
    remarks: dict[str, Any] = field(default_factory=dict, init=False)
    """The fields that reading a table adds to the receipt."""
    parsed_bytes: int = field(default=0, init=False)
    """The memory that a batch's items take, once it is parsed."""
    _prepared: tuple[bytes, Write] | None = field(default=None, init=False)
    """The identity of the stream that the write was prepared for, and the write."""

    @property
    def size(self) -> int:
        return len(self.body)

    @property
    def receipt_fields(self) -> tuple[bytes, ...]:
        return self.key.fields if self.key else ()

    @cached_property
    def fingerprint(self) -> bytes:
        return xxhash.xxh3_128_digest(self.body, seed=xxhash.xxh3_64_intdigest(self.options.encode()))

    def first_receipt(self, records: Mapping[bytes, bytes]) -> Receipt | None:
        """The reply that this request has already had, if these stored records show it to be a repeat."""
        # The spelling as sent comes last, and its record is the surer match.
        for each in reversed(self.receipt_fields):
            if self.key and each in records:
                return self.key.first_receipt(records[each], self.fingerprint)
        return None

    def prepare(self, state: State) -> Write:
        """Parses and reduces the body. That is done once, unless the stream is replaced meanwhile."""
        if self._prepared is None or self._prepared[0] != state.identity:
            write = self.parse(self.body, state.scheme)
            self.remarks = write.remarks if isinstance(write, TableBatch) else {}
            if isinstance(write, Batch):
                self.parsed_bytes = bytes_in_memory(write.items)
                reserve(demands.preparing(state.scheme, write.items))
                write = prepare(state.scheme, write, state.head, time.time())
            self._prepared = (state.identity, write)
        return self._prepared[1]
