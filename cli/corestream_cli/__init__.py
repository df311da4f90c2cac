"""The `corestream` command.

A subcommand is a module with `add_to(commands)`. It imports the numeric libraries only when it runs, so
that `--help` answers at once.
"""

import argparse
import atexit
import gc
import os
import re
import sys
from collections.abc import Sequence

from corestream import __version__
from corestream_cli import (
    demo,
    drift,
    get,
    merge,
    models,
    predict,
    push,
    reduce,
    saved_models,
    serve,
    streams,
)
from corestream_cli.exits import EXIT_CODES, Exit, exit_for
from corestream_cli.terminal import tell

COMMANDS = (serve, demo, push, get, models, predict, saved_models, drift, streams, merge, reduce)


def main(argv: Sequence[str] | None = None) -> int:
    atexit.register(gc.freeze)  # Spares Python a last search for garbage, a tenth of a short command's time.
    arguments = _parsed(sys.argv[1:] if argv is None else argv)
    try:
        arguments.run(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt as interrupt:
        tell(*getattr(interrupt, "__notes__", ()))
        return Exit.INTERRUPTED
    except BrokenPipeError:  # The reader has had enough, as `head` does. Python would flush again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Exit.BROKEN_PIPE
    except Exception as error:
        if (ending := exit_for(error)) is None:
            raise
        tell(f"corestream: {ending.message}", *getattr(error, "__notes__", ()))
        return ending.code
    return Exit.DONE


def _parsed(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="corestream",
        description="Streaming coresets for Gaussian mixtures, k-means and k-center.",
        epilog=f"corestream COMMAND --help describes a command. Exit codes: {EXIT_CODES}.",
    )
    parser.add_argument("--version", action="version", version=f"corestream {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in COMMANDS:
        command.add_to(commands)
    if argv and argv[0] in commands.choices:  # Only a parser without subcommands lets files follow options.
        return commands.choices[argv[0]].parse_intermixed_args(_with_negatives_attached(argv[1:]))
    return parser.parse_args(argv or ["--help"])


def _with_negatives_attached(words: Sequence[str]) -> list[str]:
    """`--since -1h` as `--since=-1h`, since argparse would take the value for an option.

    It knows plain negative numbers for values, and those stay apart, so that `--ids -5 7` has two.
    """
    joined: list[str] = []
    for word in words:
        if re.match(r"-(?!\d+$)\.?\d", word) and joined and re.fullmatch(r"--[a-z-]+", joined[-1]):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined
