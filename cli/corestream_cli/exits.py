"""How a command ends. This is the one place that gives an error its exit code."""

from enum import IntEnum
from typing import NamedTuple

from corestream_service.errors import ServiceError


class Exit(IntEnum):
    DONE = 0
    FAILED = 1
    USAGE = 2
    BAD_INPUT = 3
    NOT_FOUND = 4
    CONFLICT = 5
    UNAUTHORIZED = 6
    UNAVAILABLE = 7
    INTERRUPTED = 130
    BROKEN_PIPE = 141


EXIT_CODES = ", ".join(f"{code.value} {code.name.lower().replace('_', ' ')}" for code in Exit)


class UsageError(Exception):
    """Arguments that parse, but do not go together."""


class Ending(NamedTuple):
    code: Exit
    message: str


def exit_for(error: Exception) -> Ending | None:
    """None for an error that is a fault of the program."""
    if isinstance(error, UsageError):
        return Ending(Exit.USAGE, str(error))
    if isinstance(error, ServiceError):
        return Ending(Exit.FAILED, str(error))
    if isinstance(error, OSError):
        code = Exit.NOT_FOUND if isinstance(error, FileNotFoundError) else Exit.FAILED
        return Ending(code, f"{error.filename}: {error.strerror}" if error.filename else str(error))

    import corestream
    import corestream_client as client

    advice = {
        Exit.UNAVAILABLE: ". Start the service with `corestream serve`, or name another with --url",
        Exit.UNAUTHORIZED: ". The command takes it from CORESTREAM_TOKEN or --token"
        * (getattr(error, "code", None) == "token"),
    }
    codes: dict[type[Exception], Exit] = {
        corestream.InvalidInput: Exit.BAD_INPUT,
        corestream.Incompatible: Exit.CONFLICT,
        corestream.EmptyStream: Exit.CONFLICT,
        client.NotFound: Exit.NOT_FOUND,
        client.Conflict: Exit.CONFLICT,
        client.Unauthorized: Exit.UNAUTHORIZED,
        client.Unavailable: Exit.UNAVAILABLE,
        corestream.CorestreamError: Exit.FAILED,
    }
    for sort in type(error).__mro__:
        if sort in codes:
            # The client's remedy for an unknown stream is Python code.
            message = str(error.replace(remedy=None) if isinstance(error, client.NotFound) else error)
            return Ending(codes[sort], message + advice.get(codes[sort], ""))
    return None
