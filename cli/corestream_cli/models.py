"""`corestream evaluate` and `fit`."""

import argparse
import json
import re
from typing import TYPE_CHECKING

from corestream.io.options import parse_names
from corestream_cli import inputs, outputs
from corestream_cli.clusters import print_clusters
from corestream_cli.exits import UsageError
from corestream_cli.groups import print_bucket_groups, print_groups, tell_estimates
from corestream_cli.options import (
    Arguments,
    Commands,
    add_by_flag,
    add_range_flags,
    add_remote_command,
    add_stream_name,
    given,
    named_stream,
    range_from,
)
from corestream_cli.queries import add_query_argument, query_from, read_json
from corestream_cli.terminal import print_fields, print_json, print_table, progress, tell, text_of

if TYPE_CHECKING:
    from corestream import Evaluation, Fitted, Progress, Settings
    from corestream.queries import Query

# The fields of a reply that get no line of their own.
_UNLISTED = {"version", "total_weight", "cost", "lower", "upper", "bound", "phi", "model", "n_iter"}
_FIT_FLAGS = (
    "type",
    "k",
    "n_init",
    "seed",
    "covariance_type",
    "loss",
    "scale",
    "outliers",
    "columns",
    "standardize",
)


def add_to(commands: Commands) -> None:
    parser = add_remote_command(commands, "evaluate", evaluate, "the cost of a model on a whole stream")
    add_stream_name(parser)
    add_query_argument(parser)
    parser.add_argument("--trend", action="store_true", help="the cost in each bucket of the stream's window")
    add_by_flag(parser)
    add_range_flags(parser)

    parser = add_remote_command(commands, "fit", fit, "fit a model to a stream")
    add_stream_name(parser)
    parser.add_argument(
        "--type",
        help="of model, such as gmm, kmeans or kcenter (default: gmm for points, and otherwise kmeans)",
    )
    parser.add_argument(
        "-k",
        "--k",
        type=_clusters,
        metavar="N",
        help="centres or components (default: the stream's k); gmm and kmeans pick from 2-8 or 2,4,8",
    )
    parser.add_argument("--columns", type=_columns, metavar="A,B", help="fit on these columns only")
    parser.add_argument(
        "--standardize",
        action="store_const",
        const=True,
        help="measure each column in its standard deviations",
    )
    parser.add_argument("--n-init", type=int, metavar="N", help="the number of starts")
    parser.add_argument("--seed", type=int, metavar="N", help="of the starts")
    parser.add_argument("--covariance-type", metavar="TYPE", help="gmm: full, tied, diag or spherical")
    parser.add_argument("--loss", help="kmeans: squared, distance, huber or tukey")
    parser.add_argument(
        "--scale", type=_scale, metavar="X", help="kmeans: of the huber or tukey loss (default: auto)"
    )
    parser.add_argument("--outliers", type=float, metavar="WEIGHT", help="kcenter: the weight to ignore")
    parser.add_argument("--request", metavar="FILE.json", help="any other fields of the request")
    parser.add_argument("-o", "--output", metavar="MODEL.json", help="write the model to a file")
    parser.add_argument("--save", metavar="MODEL", help="keep the model with the stream, under this name")
    add_by_flag(parser)
    add_range_flags(parser)


def _clusters(text: str) -> int | list[int] | dict[str, int]:
    if span := re.fullmatch(r"(\d+)-(\d+)", text):
        return {"min": int(span[1]), "max": int(span[2])}
    try:
        return [int(each) for each in text.split(",")] if "," in text else int(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not like 5, 2-8 or 2,4,8") from None


def _columns(text: str) -> list[str]:
    try:
        return list(parse_names(text))
    except ValueError as expected:
        raise argparse.ArgumentTypeError(f"{text!r} is not {expected}") from None


def _scale(text: str) -> float | str:
    try:
        return text if text == "auto" else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is neither a number nor auto") from None


def evaluate(arguments: Arguments) -> None:
    query = query_from(arguments)
    with named_stream(arguments) as stream:
        if isinstance(query, str):  # The table that is printed needs the model itself.
            query = stream.model(query)
        result = (stream.trend if arguments.trend else stream.evaluate)(
            query, by=arguments.by, **range_from(arguments)
        )
    if arguments.json:
        print_json(result)
    elif arguments.trend:
        buckets = result.model_dump(exclude_none=True, exclude={"buckets": {"__all__": {"groups"}}})[
            "buckets"
        ]
        names = list(buckets[0]) if buckets else ["since", "until", "count", "total_weight", "cost"]
        print_table([name.replace("_", " ") for name in names], (list(each.values()) for each in buckets))
        if arguments.by is not None:
            print_bucket_groups(arguments.by, result)  # type: ignore[arg-type]
        tell_estimates(result.estimates)
    else:
        _print_cost(result, query)  # type: ignore[arg-type]
        _print_model(result, query, stream.settings.labels)  # type: ignore[arg-type]
        _print_groups(result, arguments.by)  # type: ignore[arg-type]


def fit(arguments: Arguments) -> None:
    with inputs.blamed(arguments.request):
        request = (read_json(arguments.request) if arguments.request else {}) | given(arguments, *_FIT_FLAGS)
    if arguments.output == inputs.STANDARD:
        raise UsageError("-o needs a file; --json prints the model")
    outputs.check_output(arguments.output or inputs.STANDARD)
    with named_stream(arguments) as stream, progress("Fitting") as show:
        request.setdefault("type", "gmm" if stream.settings.kind == "points" else "kmeans")
        fitted = stream.fit(
            request,
            progress=lambda now: show(0, _stage_text(now)),
            save=arguments.save,
            by=arguments.by,
            **range_from(arguments),
        )
    if arguments.output:
        model = fitted.model.model_dump(mode="json", exclude_none=True)
        outputs.write(arguments.output, json.dumps(model).encode() + b"\n")
    if arguments.json:
        return print_json(fitted)
    _print_fit(fitted, stream.settings)
    _print_groups(fitted, arguments.by)
    return tell(*(f"Note: {note}." for note in fitted.notes))


def _stage_text(now: "Progress") -> str:
    if now.total is not None:
        return f"{now.stage}: {now.done:,} of {now.total:,}"
    return f"{now.stage}: {now.done:,}" if now.done else now.stage


def _print_fit(fitted: "Fitted", settings: "Settings") -> None:
    named = fitted.model.model_dump(include={"type", "loss", "scale"})
    choices = (
        {"loss": named["loss"], "scale": named["scale"]} if named.get("loss", "squared") != "squared" else {}
    )
    if scores := fitted.scores:
        choices["k"] = f"{len(fitted.clusters)}, chosen from {scores[0].k} to {scores[-1].k}"
    _print_cost(fitted, fitted.model, **choices)
    # Where the centres are the clusters' means, one table shows both.
    centers_are_means = named["type"] == "gmm" or (
        named.get("loss") == "squared" and settings.set_size is None
    )
    if not centers_are_means:
        _print_model(fitted, fitted.model, settings.labels)
    print()
    print_clusters(fitted.clusters, settings.labels)


def _print_cost(result: "Evaluation", model: "Query", **more: object) -> None:
    named = model.model_dump(include={"type", "confidence"})
    span = f"{text_of(result.lower)} to {text_of(result.upper)}"
    bounds = {
        "exact": "exact",
        "certain": f"certainly {span}",
        "confidence": f"{span}, with {100 * named.get('confidence', 0):g}% confidence",
    }
    fields = {name: value for name, value in result if name not in _UNLISTED and not isinstance(value, list)}
    print_fields(
        {"model": named["type"], **more, "cost": f"{text_of(result.cost)} ({bounds[result.bound]})"} | fields
    )


def _print_model(result: "Evaluation", model: "Query", labels: list[str]) -> None:
    shares = [round(each, 6) for each in result.shares]
    columns = [("#", range(len(shares))), ("share", shares), *model.table(labels)]
    print()
    print_table([title for title, _ in columns], zip(*(values for _, values in columns), strict=True))


def _print_groups(result: "Evaluation", by: str | None) -> None:
    if by is not None:
        print_groups(by, result.groups or ())
    tell_estimates(result.estimates)
