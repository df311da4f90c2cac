"""What line-sets, point-sets and incomplete points share: distances and covers."""

import numpy as np

from corestream.arrays import Floats, Ints, Reals
from corestream.data.items import Items
from corestream.data.node import LEAF_REGIONS, Cover
from corestream.geometry.bundles import (
    are_valid_bundles,
    bundle_items,
    bundle_radius_bound,
    bundles_of_balls,
    merge_bundles,
    recenter_bundles,
)
from corestream.geometry.flats import Geometry, sites_at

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

    def cover(self, items: Items, regions: int = LEAF_REGIONS) -> Cover:
        rows, bundles = bundle_items(self.geometry.flats(items.values), self._pilot_k, regions)
        return Cover(items.take(rows), bundles)

    def regions_of_balls(self, balls: Floats) -> Floats:
        return bundles_of_balls(self.geometry, balls)

    def thin_cover(self, cover: Cover, regions: int) -> Cover:
        lengths = self.geometry.flats(cover.items.values).lengths
        rows, bundles = merge_bundles(self.geometry, cover.radii, lengths, self._pilot_k, regions)
        return Cover(cover.items.take(rows), bundles)

    def recenter_regions(self, radii: Floats, items: Items) -> Cover:
        rows, bundles = recenter_bundles(radii, self.geometry.flats(items.values))
        return Cover(items.take(rows), bundles)

    def is_valid_cover(self, cover: Cover) -> bool:
        return are_valid_bundles(self.geometry, cover.radii)

    def radius_bound(self, cover: Cover, centers: Floats) -> float:
        return bundle_radius_bound(self.geometry, cover.radii, sites_at(centers), np.ones(len(centers)))
