"""Runs each monitor when it is due, in whichever process first takes its lease."""

import asyncio
import logging
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import UTC, datetime

from corestream import DamagedData, InvalidInput, NotSaved
from corestream.engine.drift import Run, run_monitor, run_period
from corestream.engine.reads import View
from corestream.engine.runtime import reserve
from corestream.engine.storage import saved_entry
from corestream.errors import Stopped
from corestream_service.context import Context
from corestream_service.errors import ServiceError, Unavailable
from corestream_service.store.demands import ReadSize
from corestream_service.store.reports import LEASE_SECONDS, Claim, Status, Watched, status_of
from corestream_service.store.state import CLOCK, State

log = logging.getLogger("corestream")

_RENEWALS_PER_LEASE = 3
# More than one, so that a long report does not hold up the rest.
_RUNS_AT_ONCE = 2


class Monitors:
    """The monitors that the sweep has found due, and that wait for their turn in this process."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._queue: asyncio.Queue[Watched] = asyncio.Queue()
        self._taken: set[tuple[str, str]] = set()

    def find_due(self, states: Sequence[State], unread: Collection[str]) -> list[Watched]:
        """Among the streams that have monitors. It also brings the list of those up to date."""
        reports = self._context.reports
        names = {state.name for state in states}
        with suppress(Unavailable):
            listed = reports.monitored()
            # One of these may have got its first monitor since the sweep passed it.
            again = self._context.catalog.listing(list(listed - names - set(unread)))
            kept = {
                *again.unavailable,
                *unread,
                *(state.name for state in again.states if state.head.monitors),
            }
            reports.update_monitored(names - listed, listed - names - kept)
        now = CLOCK.read().now
        return [watched for watched in reports.watched(states)[0] if watched.due_since(now) <= now]

    def enqueue(self, watched: Watched) -> None:
        if (key := (watched.state.name, watched.entry.name)) not in self._taken:
            self._taken.add(key)
            self._queue.put_nowait(watched)

    async def keep_running(self) -> None:
        await asyncio.gather(*(self._run_in_turn() for _ in range(_RUNS_AT_ONCE)))

    async def _run_in_turn(self) -> None:
        while True:
            watched = await self._queue.get()
            try:
                await run_if_free(self._context, watched)
            except ServiceError:  # The stream is gone, the service busy or Redis away. The next sweep tells.
                pass
            except Exception:
                log.exception("The monitor %s of %s cannot be run", watched.entry.name, watched.state.name)
            self._taken.discard((watched.state.name, watched.entry.name))


async def run_if_free(context: Context, watched: Watched) -> bool:
    """Runs the monitor and stores the outcome. False if another process is at it, or has just done so."""
    lookups = context.pools.lookups
    if (claim := await lookups.run(context.reports.claim, watched)) is None:
        return False
    renewing = asyncio.create_task(_keep_renewing(context, claim))
    outcome = None
    try:
        with suppress(NotSaved, Stopped):
            outcome = await context.pools.reads.run(_run, context, watched)
    finally:
        renewing.cancel()
        await asyncio.shield(context.pools.commits.run(context.reports.release, claim, outcome))
    return True


async def _keep_renewing(context: Context, claim: Claim) -> None:
    while True:
        await asyncio.sleep(LEASE_SECONDS / _RENEWALS_PER_LEASE)
        with suppress(Unavailable):
            if not await context.pools.lookups.run(context.reports.renew, claim):
                return


def _run(context: Context, watched: Watched) -> tuple[Status, Run]:
    """On the stream's newest state. A failure that trying again would not mend is the run's outcome."""
    now = CLOCK.read().now
    state = watched.state
    entry = watched.entry

    def run_on(newest: State, view: View) -> Run:
        nonlocal state, entry
        state = newest
        entry = saved_entry(view.forest, "monitor", entry.name)
        reserve(ReadSize.of(view).drift())
        return run_monitor(view, entry, now)

    try:
        run = context.trees.read(state.name, state.span(), run_on)
    except (ServiceError, NotSaved, Stopped):
        raise
    except Exception as error:
        if not (is_expected := isinstance(error, InvalidInput | DamagedData)):
            log.exception("The monitor %s of %s has failed", entry.name, state.name)
        cause = str(error) if is_expected else "the service met an unexpected error; its log has the details"
        run = Run(ran_at=datetime.fromtimestamp(now, UTC), error=cause)
    return status_of(run, entry, run_period(state.scheme.settings, state.head, now), now), run
