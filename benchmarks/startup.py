"""How long a first run of the README's library example takes, and `corestream list`, as whole processes."""

import argparse
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import Table
from serving import served

README = Path(__file__).parents[1] / "README.md"


def seconds(command, repeats=1, **variables):
    """The least wall time and the least CPU time of some runs."""
    runs = []
    for _ in range(repeats):
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        start = time.perf_counter()
        subprocess.run(command, env=os.environ | variables, capture_output=True, check=True)
        runs.append(
            (time.perf_counter() - start, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)
        )
    return [min(times) for times in zip(*runs, strict=True)]


def time_example(pythons):
    example = re.search(r"```python\n(.*?)```", README.read_text("utf-8"), re.DOTALL)[1]
    table = Table("the README's example", "first run, s", "its CPU s", "later runs, s", "their CPU s")
    for label, python in pythons.items():
        with tempfile.TemporaryDirectory() as cache:
            first = seconds([python, "-c", example], NUMBA_CACHE_DIR=cache)
            table.row(label, *first, *seconds([python, "-c", example], 3, NUMBA_CACHE_DIR=cache))


def time_list():
    table = Table("command", "s", "CPU s", "times the imports' s", "times their CPU s")
    with served() as service:
        service.create("one", dim=2)
        imports = seconds([sys.executable, "-c", "import httpx, numpy, pydantic"], 10)
        listing = seconds(
            [sys.executable, "-m", "corestream_cli", "list", "--url", str(service.http.base_url)], 10
        )
    table.row("importing httpx, NumPy and pydantic", *imports, 1, 1)
    table.row("`corestream list`", *listing, listing[0] / imports[0], listing[1] / imports[1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["example", "list"])
    parser.add_argument(
        "--beside", metavar="PYTHON", help="the interpreter of another version, to compare with"
    )
    options = parser.parse_args()
    if options.only != "list":
        time_example(
            {"this version": sys.executable} | ({"the other": options.beside} if options.beside else {})
        )
    if options.only != "example":
        time_list()


if __name__ == "__main__":
    main()
