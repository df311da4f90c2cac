"""What line-sets, point-sets and incomplete points share: distances and covers."""

import numpy as np

from corestream.arrays import Floats, Ints
from corestream.data.items import Items
from corestream.data.node import Cover
from corestream.geometry.bundles import are_bundles, bundle_reach, bundled_items, merged_bundles
from corestream.geometry.flats import Geometry, sites_at

LEAF_BUNDLES = 256
# Widths add up each time that a cover is thinned, so it is thinned seldom and by much.
THINNED_BUNDLES = 512
MOST_BUNDLES = 2048
# Bundles are anchored near a rough solution with at most this many centres.
MOST_GUIDES = 32


class FlatKind:
    def __init__(self, geometry: Geometry, k: int) -> None:
        self.geometry, self._guides = geometry, min(k + k // 2, MOST_GUIDES)

    def nearest(self, values: Floats, centers: Floats) -> tuple[Ints, Floats]:
        nearest = self.geometry.flats(values).nearest(sites_at(centers))
        return nearest.labels, nearest.squared

    def cover(self, items: Items) -> Cover:
        rows, bundles = bundled_items(self.geometry.flats(items.values), self._guides, LEAF_BUNDLES)
        return Cover(items.take(rows), bundles)

    def thinned(self, cover: Cover) -> Cover:
        if len(cover) <= MOST_BUNDLES:
            return cover
        lengths = self.geometry.flats(cover.items.values).lengths
        rows, bundles = merged_bundles(self.geometry, cover.radii, lengths, self._guides, THINNED_BUNDLES)
        return Cover(cover.items.take(rows), bundles)

    def is_sound(self, cover: Cover) -> bool:
        return are_bundles(self.geometry, cover.radii)

    def reach(self, cover: Cover, centers: Floats) -> float:
        return bundle_reach(self.geometry, cover.radii, sites_at(centers), np.ones(len(centers)))
