"""Surroundings that must not stop a start."""

import os
import subprocess
import sys

import numpy as np
import pytest
from processes import Remote, Service, environment, eventually

from corestream_cli import _parsed
from corestream_cli.serve import config_from


def test_it_starts_in_a_pod_with_a_missing_locale_and_the_variables_of_other_programs(tmp_path):
    variables = {
        "LANG": "xx_XX.UTF-8",
        "LC_ALL": "xx_XX.UTF-8",
        "CORESTREAM_TOKEN": "\n",
        "WEB_CONCURRENCY": "auto",
        "PROMETHEUS_MULTIPROC_DIR": str(tmp_path / "absent"),
    }
    # Without a PATH, the bundled server runs. It warns of a missing locale, where Redis 8 exits.
    with Service(tmp_path, until="/healthz", PATH="", **variables) as service:
        assert Remote(service.http, "a").create(dim=2).add(np.eye(2))["count"] == 2
        assert "LOCALE" not in (service.data_dir / "redis/redis.log").read_text()
        assert "corestream_items_total 2.0" in service.http.get("/metrics").text


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("port", "tcp://10.96.0.12:80", 8000),
        ("port", "9000\r\n", 9000),
        ("redis_url", "redis://localhost:7000\n", "redis://localhost:7000"),
        ("data_dir", "~/streams", os.path.expanduser("~/streams")),
    ],
)
def test_a_variable_means_what_its_author_meant(monkeypatch, name, text, value):
    monkeypatch.setenv(f"CORESTREAM_{name.upper()}", text)
    assert str(getattr(config_from(_parsed(["serve"])), name)) == str(value)


@pytest.mark.parametrize("command", ["serve", "demo"])
def test_without_a_unix_it_says_where_it_runs(tmp_path, command):
    script = "import sys; sys.modules['fcntl'] = None; from corestream_cli import main; sys.exit(main())"
    ended = subprocess.run(
        [sys.executable, "-c", script, command, "--port", "0"],
        capture_output=True,
        text=True,
        cwd=tmp_path,
        env=environment(),
        timeout=60,
    )
    assert ended.returncode == 1
    assert ended.stderr.startswith("corestream: the service runs on Linux and macOS")


def test_readiness_comes_after_a_warm_up_that_failed_once(tmp_path):
    script = """
import sys
from unittest.mock import Mock
from corestream_cli import main
from corestream_service import app
app.warm_up = Mock(side_effect=[OSError("No space left on device"), None])
app._WARM_UP_RETRY_SECONDS = 0
sys.exit(main())
"""
    with Service(tmp_path, command=[sys.executable, "-c", script], until="/healthz") as service:
        eventually(lambda: service.http.get("/readyz").is_success)
        assert "No space left" in service.log
