"""Each way of installing gives a command that serves, away from the checkout and with no Redis on PATH."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from processes import Remote, Service

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.install


def uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], check=True)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_installs_into_a_new_environment_and_serves(source, tmp_path):
    target = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        uv("build", "--out-dir", tmp_path, ROOT)
        (target,) = tmp_path.glob("*.whl")
    programs = tmp_path / "environment/bin"
    uv("venv", "--python", sys.executable, programs.parent)
    uv("pip", "install", "--python", programs / "python", "--constraints", ROOT / "requirements.lock", target)
    # Compiling everything once shows that it can be done, and a second time would only take long.
    until = "/readyz" if source == "wheel" else "/healthz"
    command = [programs / "corestream"]
    with Service(
        tmp_path / "run", command=command, until=until, PATH=str(programs), PYTHONPATH=""
    ) as service:
        stream = Remote(service.http, "installed").create(dim=2)
        stream.add(np.eye(2))
        assert stream.get("/coreset")["points"] == [[1, 0], [0, 1]]
        assert service.http.get("/docs").status_code == 200
