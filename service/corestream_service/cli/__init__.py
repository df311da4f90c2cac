"""The `corestream` command.

A subcommand is a module with `add_to(commands)`. It imports the numeric libraries only when it runs, so
that `--help` answers at once.
"""

import argparse
import sys
from collections.abc import Sequence

from corestream_service.cli import serve
from corestream_service.errors import ServiceError

COMMANDS = (serve,)

_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="corestream", description="Streaming coresets for Gaussian mixtures, k-means and k-center."
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in COMMANDS:
        command.add_to(commands)
    arguments = parser.parse_args(argv)
    try:
        return int(arguments.run(arguments))
    except ServiceError as error:
        print(f"corestream: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED
