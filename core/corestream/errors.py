"""The errors that corestream raises. Each message names the cause and the place."""


class CorestreamError(Exception):
    """The base of every error below."""


class InvalidInput(CorestreamError, ValueError):
    """Settings, a batch or a query that cannot be used. Nothing was stored."""


class TooLarge(InvalidInput):
    """Input that is past one of the stated limits."""


class Incompatible(InvalidInput):
    """A merge or a deletion that the stream's settings, or its identity, rule out."""


class DamagedData(CorestreamError):
    """Stored bytes that fail their checksum or do not have the expected form."""


class NewerFormat(DamagedData):
    """Stored bytes that a later release wrote."""


class EmptyStream(CorestreamError):
    """A request that needs items, made of a stream that has none of positive weight."""


class Stopped(CorestreamError):
    """A fit that was asked to stop before it had finished."""
