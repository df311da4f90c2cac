"""The Python client of a corestream service, blocking and asynchronous."""

from corestream import CorestreamError, EmptyStream, Incompatible, InvalidInput, NotSaved, Stopped, TooLarge
from corestream.results import StreamInfo, Update
from corestream_client.clients import AsyncClient, Client
from corestream_client.errors import (
    Conflict,
    Item,
    ItemsRefused,
    NotFound,
    ServiceError,
    Unauthorized,
    Unavailable,
)
from corestream_client.streams import AsyncRemoteStream, RemoteStream
from corestream_client.writers import AsyncWriter, Writer

__all__ = [
    "AsyncClient",
    "AsyncRemoteStream",
    "AsyncWriter",
    "Client",
    "Conflict",
    "CorestreamError",
    "EmptyStream",
    "Incompatible",
    "InvalidInput",
    "Item",
    "ItemsRefused",
    "NotFound",
    "NotSaved",
    "RemoteStream",
    "ServiceError",
    "Stopped",
    "StreamInfo",
    "TooLarge",
    "Unauthorized",
    "Unavailable",
    "Update",
    "Writer",
]
