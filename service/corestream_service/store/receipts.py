"""Stored receipts, by which a repeated write gets its first reply and stores nothing.

A write is known in one of two ways. An idempotency key takes a record for each write. A producer numbers
its writes and sends them one at a time, so it takes a single record: that of its latest write.
scripts/trim_receipts.lua removes old records.
"""

import hashlib
import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from corestream import InvalidInput, Receipt
from corestream.errors import shown
from corestream_service.errors import Conflict
from corestream_service.store.connection import Connection
from corestream_service.store.keys import keys_of

LIFETIME_SECONDS = 24 * 3600
MAX_KEY_LENGTH = 256
STEP = 1000
"""The most records that Redis frees at once, which takes it about a millisecond."""

# A record is: a producer's sequence number, if any; _RECEIPT; and the receipt's other fields as JSON, if any.
_SEQUENCE = struct.Struct("<Q")
_RECEIPT = struct.Struct("<16sQQQ")  # The body's fingerprint, version, accepted, count.
# A string of RFC 9651, section 3.3.3.
_QUOTED = re.compile(r'"((?:[^"\\]|\\["\\])*)"')
_PRODUCER = re.compile(r"([A-Za-z0-9._-]{1,128}) ([0-9]{1,18})")


@dataclass(frozen=True)
class RetryKey:
    """What a write and its repeats have in common."""

    label: str
    """For messages."""
    fields: tuple[bytes, ...]
    """Where its record may be, in the hash `receipts`. A new record goes to the first."""
    sequence: int | None = None
    """The write's number, if it is a producer's."""

    def record(self, fingerprint: bytes, receipt: Receipt, remarks: dict[str, Any]) -> bytes:
        sequence = b"" if self.sequence is None else _SEQUENCE.pack(self.sequence)
        counts = _RECEIPT.pack(fingerprint, receipt.version, receipt.accepted, receipt.count)
        return sequence + counts + (msgspec.json.encode(remarks) if remarks else b"")

    def first_receipt(self, record: bytes, fingerprint: bytes) -> Receipt | None:
        """The reply that this write has already had, or None if it is a producer's next write."""
        if self.sequence is not None:
            (latest,) = _SEQUENCE.unpack_from(record)
            if self.sequence > latest:
                return None
            if self.sequence < latest:
                raise Conflict(
                    f"{self.label} is older than this producer's latest write, number {latest}",
                    remedy="give each concurrent sender its own name",
                )
            record = record[_SEQUENCE.size :]
        stored_fingerprint, version, accepted, count = _RECEIPT.unpack_from(record)
        if stored_fingerprint != fingerprint:
            raise InvalidInput(
                f"{self.label} was used for another body or other options, in version {version}",
                remedy=f"give each batch its own {'key' if self.sequence is None else 'number'}",
            )
        remarks = msgspec.json.decode(record[_RECEIPT.size :] or b"{}")
        return Receipt(version=version, accepted=accepted, count=count, **remarks)


def parse_idempotency_key(header: str) -> RetryKey:
    """`"k"` and `k` are one key. Release 0.1.0 stored the quotes too, so that form is also looked up."""
    quoted = _QUOTED.fullmatch(header)
    key = re.sub(r"\\(.)", r"\1", quoted[1]) if quoted else header
    if not 1 <= len(key) <= MAX_KEY_LENGTH:
        raise InvalidInput(
            f"the Idempotency-Key has {len(key)} characters; it must have 1 to {MAX_KEY_LENGTH}"
        )
    spellings = (key, header) if quoted else (key,)
    return RetryKey(f"the Idempotency-Key {shown(key)}", tuple(map(_digest, spellings)))


def parse_producer(header: str) -> RetryKey:
    if not (match := _PRODUCER.fullmatch(header)):
        raise InvalidInput(
            f"the Producer header is {shown(header)}; it must be a name of 1 to 128 letters, digits, '.', "
            "'_' and '-', a space, and the write's number, of up to 18 digits"
        )
    name, sequence = match.groups()
    label = f"the write {sequence} of the Producer {shown(name)}"
    return RetryKey(label, (_digest(name, person=b"producer"),), int(sequence))


def trim_receipts(redis: Connection, names: Sequence[str], most_records: int) -> None:
    """Frees the old records of those of these streams that have too many for Redis to expire at once."""
    with redis.client() as client:
        pipeline = client.pipeline(transaction=False)
        for name in names:
            pipeline.zcard(keys_of(name).expiries)
        counts = pipeline.execute()
    for name, count in zip(names, counts, strict=True):
        removed = count
        while count > STEP and removed:
            redis.admit(frees=True)
            removed = redis.run("trim", name, most_records, STEP)


def _digest(text: str, person: bytes = b"") -> bytes:
    """So that a long key takes no more room than a short one."""
    return hashlib.blake2b(text.encode(), digest_size=16, person=person).digest()
