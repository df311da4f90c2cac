"""`corestream demo`."""

import secrets
import tempfile
import threading
from dataclasses import fields
from pathlib import Path

from corestream_cli.options import Arguments, Commands, add_command
from corestream_cli.serve import run_service
from corestream_service.config import Config, is_loopback


def add_to(commands: Commands) -> None:
    parser = add_command(
        commands,
        "demo",
        run,
        "run a service with live generated streams, to look at",
        "Runs a service with live generated streams: points, lines, and pumps with tags and a drift. "
        "Its data is in a temporary folder, which goes when it stops.",
    )
    for option in fields(Config):
        if option.name in ("host", "port"):
            help = f"{option.metadata['help']} (default: {option.default})"
            parser.add_argument(
                f"--{option.name}", default=option.default, **{**option.metadata, "help": help}
            )
    parser.add_argument("--open", action="store_true", help="open the dashboard in a browser")


def run(arguments: Arguments) -> None:
    from corestream_cli.demo_streams import feed

    token = None if is_loopback(arguments.host) else secrets.token_urlsafe(32)
    stop = threading.Event()

    def listening(port: int) -> None:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(arguments.host, arguments.host)
        url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        threading.Thread(target=feed, args=(url, token, arguments.open, stop), daemon=True).start()

    with tempfile.TemporaryDirectory(prefix="corestream-demo-") as folder:
        try:
            run_service(
                Config(host=arguments.host, port=arguments.port, data_dir=Path(folder), token=token),
                listening,
            )
        finally:
            stop.set()
