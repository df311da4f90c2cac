"""What an Arrow body will take in memory, read from its metadata. pyarrow only tells after allocating it.

Slots are those of the format's Message.fbs and File.fbs, which are FlatBuffers.
"""

import struct
from collections.abc import Iterator

import pyarrow as pa

from corestream.io.formats import ARROW_FILE_MAGIC

_MESSAGE_HEADER = 2
_MESSAGE_METADATA = 4
_DICTIONARY_DATA = 1
_BATCH_BUFFERS = 2
_BATCH_COMPRESSION = 3
_FOOTER_DICTIONARIES = 2
_FOOTER_BATCHES = 3


def unpacked_sizes(body: pa.Buffer) -> Iterator[int]:
    """The size of each buffer after decompression. Damaged metadata raises struct.error or Arrow's errors."""
    for message in _messages(body):
        if message.type not in ("record batch", "dictionary"):
            continue
        data = memoryview(message.metadata)
        if _child(data, _target(data, 0), _MESSAGE_METADATA) and b"experimental_compression" in bytes(data):
            raise pa.ArrowInvalid("it has the compression of Arrow 0.17; write it with a later release")
        batch = _child(data, _target(data, 0), _MESSAGE_HEADER)
        if message.type == "dictionary":
            batch = _child(data, batch, _DICTIONARY_DATA)
        compressed = _child(data, batch, _BATCH_COMPRESSION)
        for offset, length in _structs(data, _child(data, batch, _BATCH_BUFFERS), "<QQ"):
            if compressed and length:
                length = max(length, struct.unpack_from("<q", message.body, offset)[0])
            yield length


def _messages(body: pa.Buffer) -> Iterator[pa.Message]:
    if body[: len(ARROW_FILE_MAGIC)].to_pybytes() != ARROW_FILE_MAGIC:
        yield from pa.ipc.MessageReader.open_stream(body)
        return
    end = len(body) - len(ARROW_FILE_MAGIC) - 4
    footer = memoryview(body)[end - struct.unpack_from("<I", body, end)[0] : end]
    for slot in (_FOOTER_DICTIONARIES, _FOOTER_BATCHES):
        for offset, _, _ in _structs(footer, _child(footer, _target(footer, 0), slot), "<Qi4xq"):
            yield pa.ipc.read_message(body[offset:])


def _target(data: memoryview, at: int) -> int:
    return at + int(struct.unpack_from("<I", data, at)[0])


def _child(data: memoryview, table: int, slot: int) -> int:
    """Where the table or vector in this slot starts, or 0 if it is absent."""
    slots = table - struct.unpack_from("<i", data, table)[0]
    if 4 + 2 * slot >= struct.unpack_from("<H", data, slots)[0]:
        return 0
    offset = struct.unpack_from("<H", data, slots + 4 + 2 * slot)[0]
    return _target(data, table + offset) if offset else 0


def _structs(data: memoryview, vector: int, form: str) -> Iterator[tuple[int, ...]]:
    count = struct.unpack_from("<I", data, vector)[0] if vector else 0
    return struct.iter_unpack(form, data[vector + 4 : vector + 4 + count * struct.calcsize(form)])
