"""The models that a stream can fit."""

from typing import Annotated

from pydantic import Field, TypeAdapter

from corestream.fits.base import Fit, Fitted
from corestream.fits.gmm import MixtureFit
from corestream.fits.hyperplanes import HyperplanesFit
from corestream.fits.kcenter import KCenterFit
from corestream.fits.kernel_kmeans import KernelKMeansFit
from corestream.fits.kmeans import KMeansFit
from corestream.schema import parsed

__all__ = [
    "AnyFit",
    "Fit",
    "Fitted",
    "HyperplanesFit",
    "KCenterFit",
    "KMeansFit",
    "KernelKMeansFit",
    "MixtureFit",
    "parse_fit",
]

AnyFit = Annotated[
    MixtureFit | KMeansFit | KCenterFit | HyperplanesFit | KernelKMeansFit, Field(discriminator="type")
]

_ANY_FIT: TypeAdapter[Fit] = TypeAdapter(AnyFit)


def parse_fit(data: object) -> Fit:
    """A checked request from a mapping. A request passes through."""
    return parsed(_ANY_FIT, data)
