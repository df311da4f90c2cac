"""What line-sets, point-sets and incomplete points share: distances and covers."""

import numpy as np

from corestream.arrays import Floats, Ints, Reals
from corestream.data.items import Items
from corestream.data.node import Cover
from corestream.geometry.bundles import (
    are_valid_bundles,
    bundle_items,
    bundle_radius_bound,
    merge_bundles,
    recenter_bundles,
)
from corestream.geometry.flats import Geometry, sites_at

# A leaf's cover has LEAF_BUNDLES. A merged cover that passes MAX_BUNDLES is thinned to THINNED_BUNDLES.
# Widths add up each time, so it is thinned seldom and by much.
LEAF_BUNDLES = 256
MAX_BUNDLES = 2048
THINNED_BUNDLES = 512
# Bundles are anchored near 1.5 k pilot centres, and at most this many.
MAX_PILOT_CENTERS = 32


class FlatKind:
    """The part of `Kind` that is the same for all items that are sets of flats."""

    def __init__(self, geometry: Geometry, k: int) -> None:
        self.geometry = geometry
        self._pilot_k = min(k + k // 2, MAX_PILOT_CENTERS)

    def nearest(self, values: Reals, centers: Floats) -> tuple[Ints, Floats]:
        nearest = self.geometry.flats(values).nearest(sites_at(centers))
        return nearest.labels, nearest.squared

    def cover(self, items: Items) -> Cover:
        rows, bundles = bundle_items(self.geometry.flats(items.values), self._pilot_k, LEAF_BUNDLES)
        return Cover(items.take(rows), bundles)

    def thin_cover(self, cover: Cover) -> Cover:
        if len(cover) <= MAX_BUNDLES:
            return cover
        lengths = self.geometry.flats(cover.items.values).lengths
        rows, bundles = merge_bundles(self.geometry, cover.radii, lengths, self._pilot_k, THINNED_BUNDLES)
        return Cover(cover.items.take(rows), bundles)

    def recenter_regions(self, radii: Floats, items: Items) -> Cover:
        rows, bundles = recenter_bundles(radii, self.geometry.flats(items.values))
        return Cover(items.take(rows), bundles)

    def is_valid_cover(self, cover: Cover) -> bool:
        return are_valid_bundles(self.geometry, cover.radii)

    def radius_bound(self, cover: Cover, centers: Floats) -> float:
        return bundle_radius_bound(self.geometry, cover.radii, sites_at(centers), np.ones(len(centers)))
