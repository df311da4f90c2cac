"""k-means, k-median and their robust forms."""

from collections.abc import Callable
from typing import Literal, Self

from pydantic import Field, model_validator

from corestream.arrays import sums_by
from corestream.items import Items
from corestream.numerics.losses import LOSSES, SCALED_LOSSES, Loss
from corestream.queries.base import Centers, Costs, SumQuery, center_array
from corestream.retained import Retained
from corestream.schema import Coordinate


class KMeansQuery(SumQuery):
    """The weighted sum of the loss of each item's distance to its nearest centre."""

    type: Literal["kmeans"] = "kmeans"
    centers: Centers
    loss: Loss = "squared"
    scale: Coordinate | None = Field(default=None, gt=0)
    """The distance at which `huber` turns linear and `tukey` turns flat."""

    @model_validator(mode="after")
    def _scale_suits_loss(self) -> Self:
        if self.loss in SCALED_LOSSES and self.scale is None:
            raise ValueError(f"the {self.loss} loss needs a scale")
        if self.loss not in SCALED_LOSSES and self.scale is not None:
            raise ValueError(f"the {self.loss} loss takes no scale; huber and tukey do")
        return self

    def pricing(self, retained: Retained) -> Callable[[Items], Costs]:
        centers, kind = center_array("centers", self.centers, retained), retained.scheme.kind

        def price(items: Items) -> Costs:
            labels, squared = kind.nearest(items.values, centers)
            served = sums_by(labels, items.weights, len(centers))
            return Costs(LOSSES[self.loss](squared, self.scale or 1.0), served)

        return price
