"""What /docs and --help tell a user to do works."""

import json
import re
import subprocess
import sys
import time
from dataclasses import fields
from pathlib import Path

from processes import checked, environment

from corestream_service.config import Config

ROOT = Path(__file__).parents[2]


def test_the_examples_of_the_docs_page_work_in_its_order(service):
    document, calls = service.http.get("/openapi.json").json(), []
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            url = path
            for parameter in operation.get("parameters", []):
                if parameter["in"] == "path":
                    url = url.replace(
                        f"{{{parameter['name']}}}", *(e["value"] for e in parameter["examples"].values())
                    )
                elif parameter["name"] == "limit" and "examples" in parameter:
                    url += f"?limit={parameter['examples']['one']['value']}"
            content = operation.get("requestBody", {}).get("content", {}).get("application/json")
            bodies = [example["value"] for example in content["examples"].values()] if content else [None]
            calls.extend((method, url, body, operation) for body in bodies)
    assert len(calls) >= 15
    settings = next(body for method, _, body, _ in calls if method == "put")
    tags = [tag["name"] for tag in document["tags"]]
    for method, url, body, operation in sorted(calls, key=lambda call: tags.index(call[3]["tags"][0])):
        for source in (body or {}).get("streams", ()):  # The example's name says to make them first.
            checked(service.http.put(f"/v1/streams/{source}", json=settings))
        if url.endswith("/drift"):  # And this one's, that it needs earlier rows.
            earlier = {
                "points": [[i % 7, i % 5] for i in range(200)],
                "time": [time.time() - 10 * i for i in range(200)],
            }
            checked(service.http.post(url.replace("/drift", "/batches"), json=earlier))
        sent = {"json": body}
        if url.endswith("/preview"):
            table = operation["requestBody"]["content"]["text/csv"]["example"]
            sent = {"content": table, "headers": {"Content-Type": "text/csv"}}
        response = service.http.request(method, url, **sent)
        assert response.is_success, (url, response.text)
        assert str(response.status_code) in operation["responses"]


def test_every_reference_in_the_document_resolves(service):
    document = checked(service.http.get("/openapi.json"))
    names = set(re.findall(r'"#/components/schemas/([^"]+)"', json.dumps(document)))
    assert {"Settings", "Problem", "Receipt"} <= names <= set(document["components"]["schemas"])


def test_the_docs_page_loads_nothing_from_elsewhere(service):
    links = re.findall(r'(?:src|href)="([^"]+)"', service.http.get("/docs").text)
    assert links
    for link in links:
        assert re.match("/[a-z]", link)
        assert service.http.get(link).status_code == 200


def test_help_loads_no_numeric_library_and_shows_no_secret():
    command = [sys.executable, "-X", "importtime", "-m", "corestream_cli", "serve", "--help"]
    variables = environment(CORESTREAM_TOKEN="open-sesame")
    ran = subprocess.run(command, capture_output=True, text=True, env=variables, check=True)
    assert "corestream_cli" in ran.stderr
    assert not re.search("numpy|numba|fastapi|pydantic", ran.stderr)
    assert "--data-dir" in ran.stdout
    assert "open-sesame" not in ran.stdout


def test_the_manual_lists_every_option():
    manual = (ROOT / "docs/operating.md").read_text()
    assert [
        option.name for option in fields(Config) if f"`--{option.name.replace('_', '-')}`" not in manual
    ] == []
