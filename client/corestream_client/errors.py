"""The client's errors. A refusal that `Stream` also makes, such as InvalidInput, has the same type here."""

from typing import NamedTuple

import httpx

from corestream import CorestreamError, InvalidInput, NotSaved, TooLarge
from corestream.arrays import Floats
from corestream.errors import FIELDS


class ServiceError(CorestreamError):
    """A failure that only a remote stream can have. The message is the service's, where it gave one."""

    status: int | None = None
    """The HTTP status, if there was a reply."""


class Unauthorized(ServiceError):
    """The token is missing, wrong or read-only, or the service does not answer to this host name."""


class NotFound(ServiceError, LookupError):
    """There is no such stream."""


class NotSavedThere(NotFound, NotSaved):
    """The stream has no such model or monitor."""


class Conflict(ServiceError):
    """A request that contradicts what is stored, or one to a stream that has been replaced."""


class Unavailable(ServiceError):
    """The service stayed away or busy for as long as the client retried."""


class Item(NamedTuple):
    """An item that a writer took. `writer.add(*item)` adds it again."""

    values: Floats
    weight: float
    id: str | int | None
    time: float | None
    tags: dict[str, str | int | bool | None] | None = None


class ItemsRefused(InvalidInput):
    """Items of a writer that the service does not take. The writer's other items are not affected."""

    def __init__(self, first: InvalidInput, items: list[Item]) -> None:
        # The position in a batch means nothing to the writer's user.
        cause = first.replace(path=first.path[:1])
        super().__init__(
            f"the service refused {len(items)} of the writer's items, which are in `error.items`: {cause}",
            code=first.code,
        )
        self.items = items


STREAM_REPLACED = "stream_replaced"
RETRIED_STATUSES = (408, 429, 502, 503, 504)

_TYPES: dict[int, type[CorestreamError]] = {
    401: Unauthorized,
    403: Unauthorized,
    404: NotFound,
    413: TooLarge,
    422: InvalidInput,
    **dict.fromkeys(RETRIED_STATUSES, Unavailable),
}


def error_for(response: httpx.Response, conflict: type[CorestreamError] = Conflict) -> CorestreamError:
    """The error that a reply stands for."""
    status = response.status_code
    error_type = conflict if status == 409 else _TYPES.get(status, ServiceError)
    if response.headers.get("content-type", "").startswith("application/problem+json"):
        problem = response.json()
        fields = {"reason": problem.get("detail", response.reason_phrase)}
        fields |= {name: problem[name] for name in FIELDS if name in problem}
        if fields.get("code") == "unknown_stream":
            fields["remedy"] = f'create it with client.create("{problem["stream"]}", dim=…)'
        if fields.get("code") in ("unknown_model", "unknown_monitor"):
            error_type = NotSavedThere
        error = (Conflict if fields.get("code") == STREAM_REPLACED else error_type)(**fields)
    else:  # From a proxy or another program, whose 404 says nothing about a stream.
        error = (ServiceError if error_type is NotFound else error_type)(
            f"{response.url.copy_with(userinfo=b'')} answered {status} {response.reason_phrase}, "
            "which is not a reply of a corestream service"
        )
    if isinstance(error, ServiceError):
        error.status = status
    return error
