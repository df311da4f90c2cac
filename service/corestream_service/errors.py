"""The service's own errors. Each message names the cause, and web/problems.py gives it a status."""


class ServiceError(Exception):
    """The base of every error below."""


class CannotStart(ServiceError):
    """Options or surroundings with which the service cannot run."""


class UnknownStream(ServiceError):
    def __init__(self, name: str) -> None:
        super().__init__(
            f"there is no stream named {name}; create it with PUT /v1/streams/{name} and a body such as "
            '{"dim": 2}'
        )


class Conflict(ServiceError):
    """A request that contradicts what is stored."""


class Busy(ServiceError):
    """More work than the service takes at once. Nothing was stored."""


class Unavailable(ServiceError):
    """Redis is away or refuses, or the service is still starting."""
