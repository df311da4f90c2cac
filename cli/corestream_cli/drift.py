"""`corestream drift`, `monitors` and `delete-monitor`."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from corestream_cli.groups import value_label
from corestream_cli.options import (
    Arguments,
    Commands,
    add_remote_command,
    add_stream_name,
    named_stream,
)
from corestream_cli.terminal import (
    listed,
    print_fields,
    print_json,
    print_table,
    progress,
    say,
    tell,
    text_of,
)

if TYPE_CHECKING:
    from corestream import Drift, Monitor
    from corestream.drift.messages import Compared

# A report shows all that changed, up to this many, and fills up to the fewest with those that came nearest.
_MOST_SHOWN = 20
_FEWEST_SHOWN = 3


def add_to(commands: Commands) -> None:
    parser = add_remote_command(
        commands,
        "drift",
        drift,
        "whether a stream has changed, where and when",
        "Compares the current side with a reference, which is by default the rest of the window. "
        "For example: corestream drift sensors --since -1d --by device",
    )
    add_stream_name(parser)
    for title, prefix in (("the current side", "--"), ("the reference", "--reference-")):
        group = parser.add_argument_group(title)
        group.add_argument(f"{prefix}since", metavar="TIME", help="such as -1d, or 2030-05-01T12:00:00Z")
        group.add_argument(f"{prefix}until", metavar="TIME", help="the end of the range")
        group.add_argument(
            f"{prefix}where",
            action="append",
            metavar="TAG:VALUE",
            help="only the items with this value; repeatable",
        )
    parser.add_argument("--by", metavar="TAG", help="also judge each value of this tag")
    parser.add_argument(
        "--save", metavar="MONITOR", help="keep it as a monitor, which runs as each bucket closes"
    )

    parser = add_remote_command(
        commands, "monitors", monitors, "list a stream's monitors, or show one's report"
    )
    add_stream_name(parser)
    parser.add_argument("monitor", nargs="?", metavar="MONITOR", help="the one whose latest report to show")

    parser = add_remote_command(commands, "delete-monitor", delete_monitor, "remove a monitor")
    add_stream_name(parser)
    parser.add_argument("monitor", metavar="MONITOR", help="its name")


def drift(arguments: Arguments) -> None:
    request = {
        "reference": _side(arguments, "reference_"),
        "current": _side(arguments, ""),
        "by": arguments.by,
    }
    with named_stream(arguments) as stream, progress("Comparing"):
        reply = (
            stream.drift(**request)
            if arguments.save is None
            else stream.save_monitor(arguments.save, **request)
        )
    if arguments.json:
        print_json(reply, exclude_none=False)
    elif arguments.save is None:
        _print_report(reply, arguments.by)  # type: ignore[arg-type]
    else:
        _print_monitor(reply)  # type: ignore[arg-type]


def monitors(arguments: Arguments) -> None:
    with named_stream(arguments) as stream:
        if arguments.monitor is not None:
            monitor = stream.monitor(arguments.monitor)
            return print_json(monitor, exclude_none=False) if arguments.json else _print_monitor(monitor)
        found = stream.monitors()
    if arguments.json:
        return print_json({"monitors": found}, exclude_none=False)
    if not found:
        return say("The stream has no monitors. `corestream drift --save MONITOR` makes one.")
    rows = [(each.name, _to_seconds(each.ran_at), _rounded(each.score), _verdict(each)) for each in found]
    return print_table(["monitor", "ran at", "score", "state"], rows)


def delete_monitor(arguments: Arguments) -> None:
    with named_stream(arguments) as stream:
        stream.delete_monitor(arguments.monitor)
    if arguments.json:
        print_json({"deleted": arguments.monitor})
    else:
        say(f"Deleted the monitor {arguments.monitor}.")


def _side(arguments: Arguments, prefix: str) -> dict[str, Any]:
    from corestream.data.where import parse_terms

    since, until, terms = (getattr(arguments, prefix + name) for name in ("since", "until", "where"))
    return {"since": since, "until": until, "where": parse_terms(terms) or None}


def _verdict(monitor: "Monitor") -> str:
    if monitor.ran_at is None:
        return "not yet run"
    return "failing" if monitor.error else "drifting" if monitor.drifted else "steady"


def _print_monitor(monitor: "Monitor") -> None:
    ran = f" as of {text_of(_to_seconds(monitor.ran_at))}" if monitor.ran_at else ""
    cause = f": {monitor.error}" if monitor.error else ""
    say(f"The monitor {monitor.name} is {_verdict(monitor)}{ran}{cause}.")
    if monitor.report is not None:
        print()
        _print_report(monitor.report, monitor.request.by)


def _print_report(report: "Drift", by: str | None) -> None:
    print_fields(
        {
            "drifted": f"yes, in {report.change}" if report.drifted else "no",
            "score": f"{report.score:.2f} (above 1 is drift)",
            "began": None if report.onset is None else datetime.fromtimestamp(report.onset, UTC),
            "ended": None if report.ended is None else datetime.fromtimestamp(report.ended, UTC),
            "reference": _described(report.reference),
            "current": _described(report.current),
        }
    )
    columns = [
        (
            each.name,
            _rounded(each.score),
            (f"{each.change} with {each.other}" if each.other else each.change) if each.score > 1 else "none",
            _rounded(each.shift),
            _rounded(each.spread),
        )
        for each in report.columns
    ]
    changed = sum(each.score > 1 for each in report.columns)
    _print_most_changed(
        ["column", "score", "change", "shift, in deviations", "spread, as a ratio"], columns, changed
    )
    if report.groups is not None:
        groups = [
            (
                value_label(each.value),
                _rounded(each.score),
                each.change if each.drifted else "none",
                listed(each.columns),
            )
            for each in report.groups
        ]
        changed = sum(each.drifted for each in report.groups)
        _print_most_changed([by or "group", "score", "change", "columns"], groups, changed)
    tell(*(f"Note: {note}." for note in report.notes))


def _print_most_changed(titles: list[str], rows: list[Any], changed: int) -> None:
    shown = min(max(changed, _FEWEST_SHOWN), _MOST_SHOWN)
    print()
    print_table(titles, rows[:shown])
    if (rest := len(rows) - shown) > 0:
        say(f"and {rest:,} more, of which {max(0, changed - shown) or 'none'} changed")


def _described(side: "Compared") -> str:
    span = f"{text_of(side.since)} to {text_of(side.until)}, " if side.since else ""
    return f"{span}weight {text_of(side.total_weight)}"


def _rounded(number: float | None) -> float | None:
    return None if number is None else round(number, 2) + 0.0


def _to_seconds(time: datetime | None) -> datetime | None:
    return time and time.replace(microsecond=0)
