"""Each way of installing gives a command that serves, away from the checkout and with no Redis on PATH."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from processes import Remote, Service, environment

ROOT = Path(__file__).parents[1]
PROJECT = ROOT / "pyproject.toml"
LOCK = ROOT / "requirements.lock"

pytestmark = pytest.mark.install


def uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], check=True, stdout=subprocess.DEVNULL)


@pytest.fixture
def python(tmp_path):
    """The interpreter of a new, empty environment."""
    uv("venv", "--python", sys.executable, tmp_path / "environment")
    return tmp_path / "environment/bin/python"


def assert_serves(python, directory, until):
    command = [python.with_name("corestream")]
    with Service(directory, command=command, until=until, PATH=str(python.parent), PYTHONPATH="") as service:
        stream = Remote(service.http, "installed").create(dim=2)
        stream.add(np.eye(2))
        assert stream.get("/coreset")["points"] == [[1, 0], [0, 1]]
        assert service.http.get("/docs").status_code == 200


def test_it_installs_from_git_with_the_locked_dependencies_and_serves(python, tmp_path):
    uv("pip", "install", "--python", python, "--constraints", LOCK, f"git+{ROOT.as_uri()}")
    assert_serves(python, tmp_path / "run", "/healthz")  # The other test waits for the kernels to compile.


def test_the_wheel_serves_and_runs_the_manual_with_the_oldest_dependencies_that_it_allows(python, tmp_path):
    uv("build", "--out-dir", tmp_path, ROOT)
    install = ("pip", "install", "--python", python, "--only-binary", ":all:")
    extras = ("--extra", "dask", "--extra", "sklearn")
    uv(*install, "--resolution", "lowest-direct", "--requirements", PROJECT, *extras)
    uv(*install, "pytest", "psutil", "polars", *tmp_path.glob("*.whl"))
    (arrow,) = python.parents[1].glob("lib/*/site-packages/pyarrow-*.dist-info")
    assert f'"pyarrow>={arrow.name.removeprefix("pyarrow-").partition(".")[0]},' in PROJECT.read_text()
    assert_serves(python, tmp_path / "run", "/readyz")
    tests = ["tests/test_docs.py", "tests/core/io/test_column_types.py", "-k", "examples or column_types"]
    command = [python, "-m", "pytest", "-p", "no:cacheprovider", *tests]
    subprocess.run(command, cwd=ROOT, env=environment(PYTHONPATH=""), check=True)


@pytest.mark.parametrize(
    "platform", ["x86_64-apple-darwin", "aarch64-apple-darwin", "aarch64-manylinux_2_28"]
)
def test_the_locked_dependencies_have_wheels_on_other_machines(platform):
    target = ("--python-platform", platform, "--python-version", "3.11", "--only-binary", ":all:")
    uv("pip", "compile", PROJECT, "--constraints", LOCK, *target)
