"""A pytest plugin for CI, where every program is installed: a skipped test fails the run."""

import pytest


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if reporter and reporter.stats.get("skipped") and session.exitstatus == pytest.ExitCode.OK:
        reporter.write_line("\nNo test may be skipped here.", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
