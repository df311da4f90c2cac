import pytest
from processes import Service


@pytest.fixture(scope="session")
def own(tmp_path_factory):
    """A service with low limits that tests may stop. Each leaves it running."""
    options = ("--max-body-mb", "1", "--max-streams", "6")
    with Service(tmp_path_factory.mktemp("faults"), *options, until="/healthz") as running:
        yield running
    assert "Traceback" not in running.log, running.log
