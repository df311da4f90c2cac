"""The query parameters with which a read chooses a part of a stream's window."""

from typing import Annotated

from fastapi import Query

_FORMS = "RFC 3339, Unix seconds, or a way back such as `-1h`. Only for a stream with a window."

Since = Annotated[str | None, Query(description=f"The start of the range: {_FORMS}")]
Until = Annotated[str | None, Query(description=f"The end, which is left out: {_FORMS}")]
