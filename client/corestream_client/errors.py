"""The client's errors. A refusal that `Stream` also makes, such as InvalidInput, has the same type here."""

import httpx

from corestream import CorestreamError, InvalidInput, TooLarge
from corestream.errors import FIELDS


class ServiceError(CorestreamError):
    """A failure that only a remote stream can have. The message is the service's, where it gave one."""

    status: int | None = None
    """The HTTP status, if there was a reply."""


class Unauthorized(ServiceError):
    """The token is missing, wrong or read-only, or the service does not answer to this host name."""


class NotFound(ServiceError, LookupError):
    """There is no such stream."""


class Conflict(ServiceError):
    """A request that contradicts what is stored."""


class Unavailable(ServiceError):
    """The service stayed away or busy for as long as the client retried."""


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
    status, sort = response.status_code, (_TYPES | {409: conflict}).get(response.status_code, ServiceError)
    if response.headers.get("content-type", "").startswith("application/problem+json"):
        problem = response.json()
        fields = {name: problem[name] for name in FIELDS if name in problem}
        error = sort(**{"reason": problem.get("detail", response.reason_phrase)} | fields)
        if error.code == "unknown_stream":
            error = error.replace(remedy=f'create it with client.create("{problem["stream"]}", dim=…)')
    else:  # From a proxy or another program, whose 404 says nothing about a stream.
        error = (ServiceError if sort is NotFound else sort)(
            f"{response.url.copy_with(userinfo=b'')} answered {status} {response.reason_phrase}, "
            "not in the way of a corestream service"
        )
    if isinstance(error, ServiceError):
        error.status = status
    return error
