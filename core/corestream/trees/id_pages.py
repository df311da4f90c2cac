"""Which leaves may hold an id, found without reading them: one small page of hashes for each leaf."""

from collections.abc import Collection, Sequence

import numpy as np
import xxhash
from numpy.typing import NDArray

from corestream.data.items import Items
from corestream.trees.head import Kept, Page
from corestream.trees.parts import Source, fetched

Hashes = NDArray[np.uint32]

_IDS_PER_PAGE = 2048


def hashes_of(ids: Collection[object]) -> Hashes:
    return np.fromiter(map(xxhash.xxh32_intdigest, map(str.encode, map(str, ids))), np.uint32, len(ids))


def pages_of(leaf: str, items: Items) -> list[Page]:
    hashes = hashes_of([] if items.ids is None else [each for each in items.ids.tolist() if each is not None])
    count = -(-len(hashes) // _IDS_PER_PAGE)
    numbers = hashes % max(count, 1)
    return [Page(f"{leaf}/{n}", np.sort(hashes[numbers == n]).astype("<u4").tobytes()) for n in range(count)]


def leaves_with(source: Source, leaves: Sequence[Kept], hashes: Hashes) -> set[int]:
    """The numbers of the leaves that have an id with one of these hashes."""
    counts = {len(kept.pages) for kept in leaves} - {0}
    wanted = {
        count: {int(n): hashes[hashes % count == n] for n in np.unique(hashes % count)} for count in counts
    }
    probes = [
        (number, kept.pages[page], sought)
        for number, kept in enumerate(leaves)
        for page, sought in wanted.get(len(kept.pages), {}).items()
    ]
    pages = fetched(source, Page, [key for _, key, _ in probes], keep=False)
    return {number for (number, _, sought), page in zip(probes, pages, strict=True) if _has(page, sought)}


def _has(page: Page, sought: Hashes) -> bool:
    held = np.frombuffer(page.hashes, "<u4")
    return bool((held.searchsorted(sought) < held.searchsorted(sought, "right")).any())
