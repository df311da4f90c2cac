"""What the tree, the queries and the service need to know about a kind of item."""

from typing import Any, ClassVar, Protocol

from corestream.arrays import Floats, Ints, Reals
from corestream.data.items import Items
from corestream.data.node import LEAF_REGIONS, Cover
from corestream.data.statistics import Statistics
from corestream.geometry.flats import Geometry


class Kind(Protocol):
    """Made from a stream's settings.

    A cover is a few balls, or bundles for kinds other than points, that contain every item. Each keeps one of
    its items. Together they give certain bounds on the cost of any k-center query.
    """

    key: ClassVar[str]
    """The name that items stand under in a JSON batch and in a coreset."""
    json_type: ClassVar[Any]
    """The type of one item in JSON, for msgspec."""
    geometry: Geometry

    @property
    def item_shape(self) -> tuple[int, ...]:
        """The shape of one item's values."""

    def values(self, data: Any) -> Reals:
        """Checked values (n, *item_shape), from an array or from a list of items in their JSON form.

        They are float32 if they were sent so. The other methods take either width, and compute in float64.
        """

    def plain(self, values: Reals) -> list[Any]:
        """The items in their JSON form."""

    def statistics(self, items: Items) -> Statistics:
        """The exact statistics of the items' columns."""

    def nearest(self, values: Reals, centers: Floats) -> tuple[Ints, Floats]:
        """Each item's nearest centre, and its squared distance."""

    def cover(self, items: Items, regions: int = LEAF_REGIONS) -> Cover:
        """A cover of these items, of at most this many regions."""

    def regions_of_balls(self, balls: Floats) -> Floats:
        """The regions for balls (radius, *centre) that each hold an anchor of every member."""

    def thin_cover(self, cover: Cover, regions: int) -> Cover:
        """A cover of the same items as this larger one, of at most this many regions."""

    def recenter_regions(self, radii: Floats, items: Items) -> Cover:
        """For each of these regions of a cover, one that contains it and is centred on one of the items."""

    def is_valid_cover(self, cover: Cover) -> bool:
        """Whether the radii of a cover from outside have the shape and the range that kernels rely on."""

    def radius_bound(self, cover: Cover, centers: Floats) -> float:
        """A distance from the nearest centre that no covered item exceeds."""
