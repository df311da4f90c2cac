"""Finding the leaves and segments that may hold an id, from one small page of hashes for each."""

from collections.abc import Collection, Sequence

import numpy as np
import xxhash
from numpy.typing import NDArray

from corestream.data.items import Items
from corestream.trees.head import IdPage, Segment, StoredLeaf
from corestream.trees.parts import Source, WriteBuffer, fetch

Hashes = NDArray[np.uint32]

_IDS_PER_PAGE = 2048


def hashes_of(ids: Collection[object]) -> Hashes:
    return np.fromiter(map(xxhash.xxh32_intdigest, map(str.encode, map(str, ids))), np.uint32, len(ids))


def put_id_pages(write_buffer: WriteBuffer, origin: str, key: str, items: Items) -> tuple[str, ...]:
    """Writes the pages of the items that are stored under `key`, and returns the pages' keys."""
    hashes = hashes_of([] if items.ids is None else [each for each in items.ids.tolist() if each is not None])
    count = -(-len(hashes) // _IDS_PER_PAGE)
    numbers = hashes % max(count, 1)
    pages = (
        IdPage(f"{key}/{n}", np.sort(hashes[numbers == n]).astype("<u4").tobytes()) for n in range(count)
    )
    return tuple(write_buffer.put(origin, page) for page in pages)


def positions_with_ids(
    source: Source, candidates: Sequence[StoredLeaf | Segment], hashes: Hashes
) -> set[int]:
    """The positions in `candidates` of those that have an id with one of these hashes."""
    page_counts = {len(candidate.pages) for candidate in candidates} - {0}
    hashes_by_page = {
        count: {int(n): hashes[hashes % count == n] for n in np.unique(hashes % count)}
        for count in page_counts
    }
    lookups = [
        (position, candidate.pages[number], sought)
        for position, candidate in enumerate(candidates)
        for number, sought in hashes_by_page.get(len(candidate.pages), {}).items()
    ]
    pages = fetch(source, IdPage, [key for _, key, _ in lookups], cache=False)
    return {
        position for (position, _, sought), page in zip(lookups, pages, strict=True) if _has(page, sought)
    }


def _has(page: IdPage, sought: Hashes) -> bool:
    held = np.frombuffer(page.hashes, "<u4")
    return bool((held.searchsorted(sought) < held.searchsorted(sought, "right")).any())
