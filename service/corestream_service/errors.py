"""The service's own errors. Each message names the cause, and web/problems.py gives it a status."""

from corestream.errors import StructuredError


class ServiceError(StructuredError):
    """The base of every error below."""


class CannotStart(ServiceError):
    """Options or surroundings with which the service cannot run."""


class UnknownStream(ServiceError):
    def __init__(self, name: str) -> None:
        remedy = f'create it with PUT /v1/streams/{name} and a body such as {{"dim": 2}}'
        super().__init__(f"there is no stream named {name}", remedy=remedy, code="unknown_stream")
        self.stream = name


class Conflict(ServiceError):
    """A request that contradicts what is stored."""


class PreconditionFailed(ServiceError):
    """If-Match or If-None-Match rules the request out. Nothing was changed."""


class Busy(ServiceError):
    """More work than the service takes at once. Nothing was stored."""


class Unavailable(ServiceError):
    """Redis is away or refuses, or the service is still starting."""


class RedisFull(Unavailable):
    """Redis has reached its limit on memory. It still takes reads and deletions."""
