"""What line-sets, point-sets and incomplete points share: distances and covers."""

import numpy as np

from corestream.arrays import Floats, Ints
from corestream.items import Items
from corestream.node import Cover
from corestream.numerics.flats import Geometry, sites_at


class FlatKind:
    def __init__(self, geometry: Geometry, k: int) -> None:
        self.geometry, self._k = geometry, k

    def nearest(self, values: Floats, centers: Floats) -> tuple[Ints, Floats]:
        nearest = self.geometry.flats(values).nearest(sites_at(centers))
        return nearest.labels, nearest.squared

    def cover(self, items: Items) -> Cover:
        return Cover(items, np.zeros(len(items)))

    def thinned(self, cover: Cover) -> Cover:
        return cover

    def reach(self, cover: Cover, centers: Floats) -> float:
        return float(self.nearest(cover.items.values, centers)[1].max() ** 0.5)
