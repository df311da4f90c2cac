import pytest
from processes import Remote, Service
from traffic import SETTINGS


@pytest.fixture(scope="session")
def own(tmp_path_factory):
    """A service with low limits that tests may stop. Each leaves it running."""
    options = ("--max-body-mb", "1", "--max-streams", "6")
    with Service(tmp_path_factory.mktemp("faults"), *options, until="/healthz") as running:
        yield running
    assert "Traceback" not in running.log, running.log


@pytest.fixture
def stream(own):
    """A stream on `own`, which is left with none."""
    yield Remote(own.http, "written").create(**SETTINGS)
    for each in own.http.get("/v1/streams").json()["streams"]:
        own.http.delete(f"/v1/streams/{each['name']}")
