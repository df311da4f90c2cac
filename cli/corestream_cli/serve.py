"""`corestream serve`."""

import argparse
import os
from dataclasses import fields

from corestream_service.config import Config


def add_to(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = commands.add_parser(
        "serve",
        help="run the HTTP service",
        description="Runs the HTTP service. Without --redis-url it starts its own Redis in the data folder.",
        epilog="Every option is also a variable: --data-dir is CORESTREAM_DATA_DIR.",
    )
    add_options(parser)
    parser.set_defaults(run=run)


def add_options(parser: argparse.ArgumentParser) -> None:
    for option in fields(Config):
        shown = "" if option.default in (None, ()) else f" (default: {option.default})"
        parser.add_argument(
            f"--{option.name.replace('_', '-')}",
            default=os.environ.get(f"CORESTREAM_{option.name.upper()}") or option.default,
            **{**option.metadata, "help": option.metadata["help"] + shown},
        )


def config_from(arguments: argparse.Namespace) -> Config:
    return Config(**{option.name: getattr(arguments, option.name) for option in fields(Config)})


def run(arguments: argparse.Namespace) -> int:
    from corestream_service.process.server import serve

    serve(config_from(arguments))
    return 0
