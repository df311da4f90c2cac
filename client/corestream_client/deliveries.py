"""Checked items on their way into a stream, as one batch or several."""

import math
from urllib.parse import quote

import numpy as np

from corestream import InvalidInput, Receipt, TooLarge
from corestream.io.rows import Rows
from corestream_client.bodies import items_per_part, select_rows
from corestream_client.links import StreamLink
from corestream_client.producers import Ticket, release_ticket, take_ticket


class Delivery:
    """If `send` raises, it can be called again, and then goes on without doubling an item.

    Without a key of the caller's, the first batch goes with a producer's ticket. Later batches have keys
    that derive from it; they follow megabytes of items, beside which their records are nothing.
    """

    def __init__(self, link: StreamLink, rows: Rows, key: str | None = None) -> None:
        self._link = link
        self.rows = rows
        self.confirmed = 0
        """How many of `rows`, from the first, the service is known to have."""
        self._key = key
        self._ticket = Ticket.from_key(key) if key else None
        self._borrowed: Ticket | None = None
        self._largest_part = items_per_part(link.kind)

    def claim_key(self) -> str:
        """The key with which a new delivery of the same items would go on from this one."""
        if not self._key:
            self._ticket = self._borrowed = take_ticket()
            self._key = self._ticket.key
        return self._key

    async def send(self) -> Receipt:
        """The receipt of the last batch, with `accepted` counting them all."""
        async with self._link.write_gate.slot():
            while True:
                try:
                    receipt = await self._send_part()
                except TooLarge:  # The service has a low limit on bodies.
                    if self._part_size() <= 1:
                        raise
                    self._largest_part = self._part_size() // 2
                    continue
                if self.confirmed == len(self.rows):
                    self.release()
                    return receipt.model_copy(update={"accepted": self.confirmed})

    def release(self) -> None:
        """Ends the delivery, so that its producer can make other writes."""
        if self._borrowed:
            release_ticket(self._borrowed)
            self._borrowed = None

    def remove_refused(self, error: InvalidInput) -> Rows:
        """Takes out and returns the unconfirmed items that an error of `send` is about.

        Those are the item that it names and any others with the same fault, or all if it names none.
        """
        refused = np.full(len(self.rows), error.item is None)
        if error.item is not None:
            refused[error.item] = True
        if error.code == "outside_window" and self.rows.times is not None:
            earliest, end = error.allowed
            refused |= (self.rows.times < earliest) | (self.rows.times >= end)
        refused[: self.confirmed] = False
        removed = select_rows(self.rows, refused)
        self.rows = select_rows(self.rows, ~refused)
        return removed

    def _part_size(self) -> int:
        """The items that are left are cut into equal parts."""
        left = len(self.rows) - self.confirmed
        return left and math.ceil(left / math.ceil(left / self._largest_part))

    async def _send_part(self) -> Receipt:
        start = self.confirmed
        part = select_rows(self.rows, slice(start, start + self._part_size()))
        key = f"{quote(self.claim_key())}@{start}"
        try:
            receipt = await self._link.post(part, key, None if start else self._ticket)
        except InvalidInput as error:
            raise error.shifted(start) from None
        self.confirmed += len(part)
        return receipt
