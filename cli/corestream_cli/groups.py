"""Printing the values of tags: their counts in a summary, and the groups of `--by`."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from corestream_cli.terminal import print_table, say, tell

if TYPE_CHECKING:
    from corestream import Group, Summary, Trend

_VALUES_SHOWN = 20


def print_tag_counts(summary: "Summary") -> None:
    """The commonest values of each tag."""
    for name, values in (summary.tags or {}).items():
        print()
        if values is None:
            say(f"The tag {name} has too many values to count.")
            continue
        commonest = sorted(values, key=lambda each: -each.weight)[:_VALUES_SHOWN]
        print_table(
            [name, "count", "weight"],
            ([value_label(each.value), each.count, each.weight] for each in commonest),
        )
        if len(values) > _VALUES_SHOWN:
            say(f"and {len(values) - _VALUES_SHOWN:,} more, which --json lists")


def print_groups(by: str, groups: "Sequence[Group]") -> None:
    print()
    print_table(_titles(by, groups), _rows(groups))


def print_bucket_groups(by: str, trend: "Trend") -> None:
    print()
    rows = ([bucket.since, *row] for bucket in trend.buckets for row in _rows(bucket.groups or ()))
    print_table(["since", *_titles(by, trend.groups or ())], rows)


def tell_estimates(estimates: Sequence[str] | None) -> None:
    if estimates:
        tell(f"Note: estimated from the sample: {', '.join(estimates)}.")


def _titles(by: str, groups: "Sequence[Group]") -> list[str]:
    shares = (f"share {center}" for center in range(_centers(groups)))
    return [by, "count", "total weight", "cost", "lower", "upper", *shares]


def _rows(groups: "Sequence[Group]") -> Iterator[list[object]]:
    absent = [None] * _centers(groups)
    for group in groups:
        shares = [round(share, 3) for share in group.shares] if group.shares else absent
        yield [
            value_label(group.value),
            group.count,
            group.total_weight,
            group.cost,
            group.lower,
            group.upper,
            *shares,
        ]


def _centers(groups: "Sequence[Group]") -> int:
    return max((len(group.shares or ()) for group in groups), default=0)


def value_label(value: str | int | bool | None) -> str:
    """As `--where` takes it, so that 2030 is not shown as 2,030."""
    from corestream.data.tags import text_of

    return text_of(value) or "(empty)"
