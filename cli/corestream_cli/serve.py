"""`corestream serve`."""

import argparse
import os
import re
from collections.abc import Callable
from dataclasses import fields

from corestream_service.config import Config
from corestream_service.errors import CannotStart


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
            default=_from_environment(option.name) or option.default,
            **{**option.metadata, "help": option.metadata["help"] + shown},
        )


def config_from(arguments: argparse.Namespace) -> Config:
    return Config(**{option.name: getattr(arguments, option.name) for option in fields(Config)})


def run(arguments: argparse.Namespace) -> None:
    run_service(config_from(arguments))


def run_service(config: Config, listening: Callable[[int], object] = lambda port: None) -> None:
    """Serves until a signal stops it. `listening` is called with the port."""
    try:
        import fcntl  # noqa: F401  Stands for all that the service needs of a Unix.
    except ImportError:
        raise CannotStart(
            "the service runs on Linux and macOS; on Windows, run it in WSL or Docker, and point the other "
            "commands at it with --url"
        ) from None
    # The metrics library reads this as it is imported. Set for another program, it would mix their metrics.
    os.environ.pop("PROMETHEUS_MULTIPROC_DIR", None)
    from corestream_service.process.server import serve

    serve(config, listening)


def _from_environment(option: str) -> str:
    """The option's variable, without the line end that a secret's file or a Windows editor leaves."""
    value = os.environ.get(f"CORESTREAM_{option.upper()}", "").strip()
    # Kubernetes and Docker's links set NAME_PORT=tcp://address:port for a service that is called NAME.
    return "" if option == "port" and re.match("(tcp|udp|sctp)://", value) else value
