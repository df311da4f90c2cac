"""The queries that a stream can evaluate."""

from typing import Annotated

from pydantic import Field, TypeAdapter

from corestream.queries.base import Query
from corestream.queries.gmm import MixtureQuery
from corestream.queries.hyperplanes import HyperplanesQuery
from corestream.queries.kcenter import KCenterQuery
from corestream.queries.kernel_kmeans import KernelKMeansQuery
from corestream.queries.kmeans import KMeansQuery
from corestream.schema import parsed

__all__ = [
    "AnyQuery",
    "HyperplanesQuery",
    "KCenterQuery",
    "KMeansQuery",
    "KernelKMeansQuery",
    "MixtureQuery",
    "Query",
    "parse_query",
]

AnyQuery = Annotated[
    MixtureQuery | KMeansQuery | KCenterQuery | HyperplanesQuery | KernelKMeansQuery,
    Field(discriminator="type"),
]

_ANY_QUERY: TypeAdapter[Query] = TypeAdapter(AnyQuery)


def parse_query(data: object) -> Query:
    """A checked query from a mapping. A query passes through."""
    return parsed(_ANY_QUERY, data)
