"""Drift reports, and the monitors that repeat them."""

import asyncio
from contextlib import suppress

from fastapi import Request, Response

from corestream import Drift, Monitor
from corestream.engine.drift import (
    DriftRequest,
    MonitorList,
    check_drift,
    monitor_record,
    monitor_with,
    read_drift,
)
from corestream.engine.formats import SETTINGS_VALUES, read_document
from corestream.engine.reads import SavedModels
from corestream.engine.storage import Unsave, save_for, saved_entry, saved_index
from corestream_service.background.monitors import run_if_free
from corestream_service.context import Context, context_of
from corestream_service.errors import Busy, Unavailable
from corestream_service.routes.answers import answer_to
from corestream_service.routes.common import Name, json_bytes, json_response, stream_router
from corestream_service.routes.saving import MonitorName, commit_removal, commit_save
from corestream_service.scheduling.reads import Question
from corestream_service.store.demands import ReadSize
from corestream_service.store.reports import LEASE_SECONDS, Watched
from corestream_service.store.state import CLOCK, State
from corestream_service.web.bodies import read_body
from corestream_service.web.media import body_type
from corestream_service.web.openapi import request_body, schema_of
from corestream_service.web.stalls import while_connected

router = stream_router("Drift")

_POLL_SECONDS = 0.05
_BODY = request_body(
    schema_of(DriftRequest),
    {
        "the last five minutes; it needs 100 rows in 8 earlier buckets": {
            "reference": {"until": "-5m"},
            "current": {"since": "-5m"},
        }
    },
)


@router.post("/{name}/drift", response_model=Drift, openapi_extra=_BODY)
async def drift(request: Request, name: Name) -> Response:
    """Whether the current side differs from the reference by more than that varies within itself."""
    state, asked, now = await _read_request(request, name)
    spans = [state.span_at(now, side.since, side.until) for side in (asked.reference, asked.current)]
    question = Question(
        key=("drift", asked.model_dump_json(), *spans),
        compute=lambda view: json_bytes(read_drift(view, asked, now), exclude_none=False),
        demand=ReadSize.drift,
    )
    return json_response((await answer_to(request, state, state.span_at(now), question)).body)


async def _read_request(request: Request, name: str) -> tuple[State, DriftRequest, float]:
    """The stream, the checked request, and the time from which its ranges count back."""
    context = context_of(request)
    body_type(request)
    body = await read_body(request)
    state = await context.state(name)
    now = CLOCK.read().now

    def check() -> DriftRequest:
        return check_drift(state.scheme.settings, read_document(body, SETTINGS_VALUES), now)

    return state, await context.pools.reads.run(check), now


@router.put(
    "/{name}/monitors/{monitor}",
    status_code=201,
    response_model=Monitor,
    responses={200: {"model": Monitor, "description": "It replaced a monitor of that name"}},
    openapi_extra=_BODY,
)
async def save_monitor(request: Request, name: Name, monitor: MonitorName) -> Response:
    """Saves a drift request and runs it. It is run again whenever a bucket closes, and shows in /metrics."""
    context = context_of(request)
    state, asked, now = await _read_request(request, name)
    save = save_for(monitor_record(monitor, asked, state.scheme.settings, now))
    is_new = await commit_save(request, state, save)
    await context.pools.lookups.run(context.reports.forget, name, monitor)
    with suppress(Busy, Unavailable):  # It is saved all the same, and the sweep takes it up.
        await context.pools.lookups.run(context.reports.update_monitored, [name])
        await while_connected(request, _first_run(context, Watched(state, save.entry, b"", None)))
    return json_response(await _described(context, name, monitor), 201 if is_new else 200)


async def _first_run(context: Context, watched: Watched) -> None:
    """Returns once the monitor has run here, or in a process whose sweep was quicker, or after a while."""
    if await run_if_free(context, watched):
        return
    with suppress(TimeoutError):
        async with asyncio.timeout(LEASE_SECONDS):
            while not (
                await context.pools.lookups.run(context.reports.run_of, watched.state, watched.entry)
            ).ran_at:
                await asyncio.sleep(_POLL_SECONDS)


@router.get("/{name}/monitors/{monitor}", response_model=Monitor)
async def get_monitor(request: Request, name: Name, monitor: MonitorName) -> Response:
    """The request, with its latest report or error."""
    return json_response(await _described(context_of(request), name, monitor))


async def _described(context: Context, name: str, monitor: str) -> bytes:
    state = await context.state(name)

    def describe(saved: SavedModels) -> bytes:
        entry = saved_entry(saved.forest, "monitor", monitor)
        return json_bytes(
            monitor_with(context.reports.run_of(state, entry), saved.forest, entry), exclude_none=False
        )

    return await context.pools.lookups.run(context.trees.with_saved_models, state, describe)


@router.get("/{name}/monitors", response_model=MonitorList)
async def list_monitors(request: Request, name: Name) -> Response:
    """Each with its latest score or error, and without its report."""
    context = context_of(request)
    state = await context.state(name)

    def describe(saved: SavedModels) -> bytes:
        monitors = [
            monitor_with(
                context.reports.run_of(state, entry).model_copy(update={"report": None}), saved.forest, entry
            )
            for entry in saved_index(saved.forest).of("monitor")
        ]
        return json_bytes(MonitorList(monitors=monitors), exclude_none=False)

    return json_response(await context.pools.lookups.run(context.trees.with_saved_models, state, describe))


@router.delete("/{name}/monitors/{monitor}", status_code=204)
async def delete_monitor(request: Request, name: Name, monitor: MonitorName) -> Response:
    """Removes the monitor, its report and its metrics."""
    context = context_of(request)
    await commit_removal(request, name, Unsave("monitor", monitor))
    await context.pools.lookups.run(context.reports.forget, name, monitor)
    return Response(status_code=204)
