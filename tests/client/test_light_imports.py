"""A program that only talks to a service loads neither numba nor SciPy."""

import re
import subprocess
import sys

import pytest
from processes import environment

CHECK = """
import sys
sys.exit(sorted({"numba", "llvmlite", "scipy"} & set(sys.modules)) or 0)
"""

CLIENT = """
import numpy as np, pyarrow as pa
from corestream_client import Client

rows = np.random.default_rng(0).normal(size=(40, 2))
with Client() as client:
    for kind, items, settings in [
        ("points", rows, {}),
        ("incomplete_points", np.where(rows > 1, np.nan, rows), {}),
        ("point_sets", [rows[:2], rows[:1]], {"set_size": 2}),
        ("line_sets", rows.reshape(-1, 2, 2, 2), {"set_size": 2}),
    ]:
        stream = client.create(f"{NAME}-{kind}", kind=kind, columns=["x", "y"], **settings)
        stream.add(items, weights=np.ones(len(items)), ids=list(range(len(items))))
        with stream.writer() as writer:
            writer.add(items[0])
        assert len(stream.coreset()) == stream.summary().count == len(items) + 1
    client.stream(f"{NAME}-points").add(pa.table({"y": rows[:, 1], "x": rows[:, 0]}))
"""

COMMANDS = """
from pathlib import Path
from corestream_cli import main

Path("rows.csv").write_text("x,y\\n" + "".join(f"{i},{i * i % 7}\\n" for i in range(40)))
for line in [
    f"push {NAME} rows.csv",
    f"push {NAME}-sets rows.csv --kind point_sets",
    "list",
    f"show {NAME}",
    f"get {NAME} -o coreset.csv",
    f"get {NAME}-sets -o sets.json",
    f"export {NAME} -o stream.bin",
    f"merge {NAME}-copy stream.bin",
    *(f"fit {NAME} --type {type} -k 2 -o {type}.json" for type in ("gmm", "kmeans", "kcenter")),
    *(f"evaluate {NAME} {type}.json" for type in ("gmm", "kmeans", "kcenter")),
    f"delete {NAME} --yes",
]:
    assert main(line.split()) == 0, line
"""


def test_importing_the_client_loads_no_model_and_no_tree():
    script = "import sys, corestream_client; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "corestream.settings" in loaded
    assert not re.findall(r"corestream\.(?:queries|models|methods|trees)|pyarrow", loaded)


@pytest.mark.parametrize("script", [CLIENT, COMMANDS], ids=["client", "commands"])
def test_talking_to_a_service_loads_neither_numba_nor_scipy(script, service, name, tmp_path):
    ran = subprocess.run(
        [sys.executable, "-c", f"NAME = {name!r}\n{script}{CHECK}"],
        cwd=tmp_path,
        env=environment(CORESTREAM_URL=service.url),
        capture_output=True,
        text=True,
    )
    assert ran.returncode == 0, ran.stderr
