"""What every type of model shares: parsing, sums and their intervals, and the steps of a fit."""

from corestream.queries.base import QUERIES, Query
from corestream.queries.fit import FITS, Fit, Fitted

__all__ = ["FITS", "QUERIES", "Fit", "Fitted", "Query", "parse_fit", "parse_query"]


def parse_query(data: object) -> Query:
    """A checked query from a mapping. A query passes through."""
    return QUERIES.parsed(data)


def parse_fit(data: object) -> Fit:
    """A checked request from a mapping. A request passes through."""
    return FITS.parsed(data)
