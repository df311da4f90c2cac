"""The query parameters with which a read chooses a part of a stream, and groups it."""

from typing import Annotated

from fastapi import Query

from corestream.engine.reads import Where, checked_where, parse_terms
from corestream_service.store.state import State

_FORMS = "RFC 3339, Unix seconds, or a way back such as `-1h`. Only for a stream with a window."

Since = Annotated[str | None, Query(description=f"The start of the range: {_FORMS}")]
Until = Annotated[str | None, Query(description=f"The end, which is left out: {_FORMS}")]
Terms = Annotated[
    list[str] | None,
    Query(
        description="Only the items whose tags match, as in `carrier:UA`. Values of one tag are "
        "alternatives; different tags must all match. Nothing after the colon stands for null."
    ),
]
By = Annotated[
    str | None, Query(description="A tag. The reply then has `groups`, one for each of its values.")
]


def where_of(state: State, terms: Terms) -> Where:
    return checked_where(parse_terms(terms), state.scheme.settings)
