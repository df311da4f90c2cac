"""Requests to one stream, which never reach a stream with other settings that has taken its name."""

from dataclasses import replace
from typing import Self
from urllib.parse import quote

import httpx

from corestream import InvalidInput, Receipt, Settings
from corestream.errors import shown
from corestream.io.rows import Rows
from corestream.kinds import kind_for
from corestream.results import StreamInfo
from corestream_client.bodies import body_of
from corestream_client.errors import STREAM_REPLACED, Conflict
from corestream_client.producers import Ticket
from corestream_client.session import Call, Model, Session

_IDENTITY = "Stream-Identity"


def path_of(name: str) -> str:
    return f"/v1/streams/{path_step(name)}"


def path_step(name: str) -> str:
    """The service checks names. This only keeps one from leading to another route."""
    if not isinstance(name, str) or not name or "/" in name:
        raise InvalidInput(f"{shown(name)} is not a name: use letters, digits, '.', '_' and '-'")
    return quote(name, safe="", errors="replace").replace(".", "%2E")


class StreamLink:
    def __init__(self, session: Session, name: str, settings: Settings, identity: str | None) -> None:
        self.session = session
        self.name = name
        self.path = path_of(name)
        self.settings = settings
        self.kind = kind_for(settings)
        self.write_gate = session.write_gate(name)
        self.opened_identity = identity
        self.identity = identity
        """Of the stream that requests go to. It changes if that is made again with the same settings."""

    @classmethod
    async def open(cls, session: Session, call: Call) -> Self:
        """The link to the stream that this request gets or makes."""
        response = await session.send(call)
        info = session.parse(response, StreamInfo)
        return cls(session, info.name, info.settings, response.headers.get(_IDENTITY))

    async def send(self, call: Call, only_to: str | None = None) -> httpx.Response:
        """Follows the name to a new stream with the same settings, unless `only_to` gives an identity."""
        while True:
            headers = {**call.headers, _IDENTITY: only_to or self.identity}
            try:
                return await self.session.send(replace(call, headers=headers))
            except Conflict as error:
                if only_to or error.code != STREAM_REPLACED:
                    raise
                current = await self.open(self.session, Call("GET", self.path))
                for setting, ours in self.settings:
                    if ours != (theirs := getattr(current.settings, setting)):
                        change = f"its {setting} is now {shown(theirs)}, not {shown(ours)}"
                        raise error.replace(reason=f"{error.reason}, and {change}") from None
                self.identity = current.identity

    async def ask(self, call: Call, reply: type[Model], only_to: str | None = None) -> Model:
        return self.session.parse(await self.send(call, only_to), reply)

    async def post(
        self, rows: Rows, key: str, ticket: Ticket | None = None, bookmark: str | None = None
    ) -> Receipt:
        """Sends one batch. With a ticket, the service stores no record of the key."""
        media_type, body = await self.session.runtime.compute(lambda: body_of(rows, self.kind))
        headers = {
            "Idempotency-Key": key,
            "Producer": ticket.header if ticket else None,
            "Bookmark": bookmark,
        }
        call = Call("POST", f"{self.path}/batches", headers=headers, body=body, media_type=media_type)
        return await self.ask(call, Receipt)
