"""Requests that schemathesis makes from the OpenAPI document. FUZZ_EXAMPLES=200 searches for longer."""

import os

import numpy as np
import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from processes import Remote
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import content_type_conformance, response_schema_conformance

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 8))
STREAMS = {
    "fuzz-points": ({"retain": True, "window": {}}, (30, 1)),
    "fuzz-incomplete": ({"kind": "incomplete_points"}, (30, 1)),
    "fuzz-sets": ({"kind": "point_sets", "set_size": 2, "colored": True}, (30, 2, 1)),
}


@pytest.fixture(scope="module")
def operations(service):
    for name, (chosen, shape) in STREAMS.items():
        Remote(service.http, name).create(dim=1, size=10, k=2, **chosen).add(
            np.random.default_rng(0).normal(size=shape)
        )
    yield [
        each.ok()
        for each in schemathesis.openapi.from_url(f"{service.url}/openapi.json").get_all_operations()
    ]
    for name in STREAMS:
        service.http.delete(f"/v1/streams/{name}")


@pytest.mark.parametrize("mode", GenerationMode)
def test_every_reply_is_as_documented_and_none_is_a_server_error(service, operations, mode):
    statuses = set()

    def ask(case, name):
        if "name" in (case.path_parameters or ()):
            # Other tests share the service, so only streams of this one are written to or deleted.
            case.path_parameters["name"] = "fuzz-made" if case.method in ("PUT", "DELETE") else name
        if case.path.endswith("/events"):
            case.query = {"limit": 1}
        response = case.call(timeout=60, allow_redirects=False)
        case.validate_response(
            response, checks=[not_a_server_error, content_type_conformance, response_schema_conformance]
        )
        statuses.add(response.status_code)
        if case.method == "PUT":
            service.http.delete("/v1/streams/fuzz-made")

    chosen = settings(
        max_examples=EXAMPLES,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    for operation in operations:
        # /v1/access takes no parameter and no body, so no request to it can be invalid.
        if "/v1/" in operation.path and (operation.path, mode) != ("/v1/access", GenerationMode.NEGATIVE):
            cases = operation.as_strategy(generation_mode=mode)
            chosen(given(cases, st.sampled_from(list(STREAMS)))(lambda case, name: ask(case, name)))()
    assert {200, 422} <= statuses
