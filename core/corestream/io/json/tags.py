"""The tags of a JSON batch: an object with a list of values for each name."""

import math
from typing import Any

import msgspec

from corestream.data.tag_input import checked_tag
from corestream.data.tags import Tag, Tags, joined_tag
from corestream.errors import InvalidInput, items_from, shown
from corestream.io.buffers import BufferFile
from corestream.io.json.documents import DECODE_ERRORS, repeated_fields
from corestream.io.json.outline import PIECE_BYTES, outline_of
from corestream.io.limits import check_tag_size
from corestream.kinds import kind_for
from corestream.limits import MAX_TAGS
from corestream.settings import Settings

_FORM = 'it must map each of the stream\'s tags to a list, as in {"carrier": ["UA", "DL"]}'


def read_tags(text: bytes | msgspec.Raw | None, settings: Settings, count: int, exactly: bool = True) -> Tags:
    """Each list must have `count` values: `exactly`, or at most."""
    if text is None:
        return {}
    data = bytearray(text)
    # A long text is parsed a piece at a time, so that only its distinct values are ever held.
    outline = outline_of(BufferFile(data), most_lists=MAX_TAGS) if len(data) > PIECE_BYTES else None
    top = data if outline is None else outline.text
    if len(top) > PIECE_BYTES * 4:
        raise InvalidInput(f"tags has other values than lists; {_FORM}")
    lists = _decode(top, dict[str, list[Any]] | None) or {}
    if top.count(b":") > len(lists):
        for name in repeated_fields(top):
            raise InvalidInput(f"the tag {shown(name)} is given more than once; join its lists")
    numbers = math.prod(kind_for(settings).item_shape)
    tags = {}
    size = 0
    for name, values in lists.items():
        pieces = [] if outline is None else outline.lists[values[0]]
        length = len(values) if outline is None else sum(piece.items for piece in pieces)
        if length > count or (exactly and length < count):
            raise InvalidInput(f"has {length} values; the batch has {count} items", path=("tags", name))
        parts = [checked_tag(name, values, length)] if outline is None else [Tag.null(0)]
        start = 0
        for piece in pieces:
            assert outline is not None
            if piece.tokens > 2 * PIECE_BYTES:  # Only a piece's last value can be long.
                raise InvalidInput(
                    "is a long list or object; a tag cannot be", path=("tags", name, start + piece.items - 1)
                )
            with items_from(start):
                parts.append(checked_tag(name, _decode(outline.listed(piece), list[Any]), piece.items))
            start += piece.items
            check_tag_size(size := size + parts[-1].nbytes, count, numbers)
        tags[name] = joined_tag(parts)
    return tags


def _decode(text: bytes | bytearray, type: Any) -> Any:
    try:
        return msgspec.json.decode(text, type=type)
    except DECODE_ERRORS as error:
        raise InvalidInput(f"tags cannot be read ({error}); {_FORM}") from None
