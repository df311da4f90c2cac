"""The argument that gives a command its model: the name of a saved one, or a file."""

import argparse
import os
from typing import TYPE_CHECKING, Any

from corestream_cli import inputs
from corestream_cli.options import Arguments

if TYPE_CHECKING:
    from corestream.queries import Query


def add_query_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "query",
        metavar="QUERY",
        help="a saved model's name, or a JSON file with a query or what `fit` wrote; - is standard input",
    )


def query_from(arguments: Arguments) -> "Query | str":
    """A file that exists comes before a saved model of the same name."""
    from corestream.queries import parse_query
    from corestream.validation.names import NAME

    given: str = arguments.query
    is_file = given == inputs.STANDARD or given.lower().endswith(".json") or os.path.isfile(given)
    if NAME.fullmatch(given) and not is_file:
        return given
    with inputs.blamed(given):
        document = read_json(given)
        query = document.get("model", document)
        return query if isinstance(query, str) else parse_query(query)


def read_json(path: str) -> dict[str, Any]:
    from corestream.io.json.documents import read_document

    return read_document(bytearray(inputs.read_bytes(path)))
