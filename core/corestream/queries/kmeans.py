"""k-means, k-median and their robust forms."""

from collections.abc import Callable
from typing import Literal, Self

from pydantic import Field, model_validator

from corestream.arrays import sums_by
from corestream.items import Items
from corestream.numerics.losses import SCALED_LOSSES, Loss, LossName
from corestream.queries.base import Costs, SumQuery
from corestream.queries.centers import WithCenters
from corestream.retained import Retained
from corestream.schema import Coordinate, Model


class WithLoss(Model):
    loss: LossName = "squared"
    scale: Coordinate | None = Field(default=None, gt=0)
    """The distance at which `huber` turns linear and `tukey` turns flat."""

    @model_validator(mode="after")
    def _scale_suits_loss(self) -> Self:
        if self.loss in SCALED_LOSSES and self.scale is None:
            raise ValueError(f"the {self.loss} loss needs a scale")
        if self.loss not in SCALED_LOSSES and self.scale is not None:
            raise ValueError(f"the {self.loss} loss takes no scale; huber and tukey do")
        return self

    @property
    def loss_function(self) -> Loss:
        return Loss(self.loss, self.scale or 1.0)


class KMeansQuery(WithLoss, WithCenters, SumQuery):
    """The weighted sum of the loss of each item's distance to its nearest centre."""

    type: Literal["kmeans"] = "kmeans"

    def pricing(self, retained: Retained) -> Callable[[Items], Costs]:
        sites, kind = self.sites(retained), retained.scheme.kind

        def price(items: Items) -> Costs:
            labels, costs = self.served(kind, items, sites, self.loss_function)
            return Costs(costs, sums_by(labels, items.weights, len(sites)), labels)

        if self.colors is not None:  # A node's cover has its shortest set, which its sample may lack.
            for node in retained.nodes:
                price(node.cover.items)
        return price
