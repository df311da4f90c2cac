"""The parts of the OpenAPI document that FastAPI cannot see, since routes read their own bodies."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec
from fastapi import FastAPI
from pydantic import TypeAdapter

from corestream.engine.formats import JSON, KINDS
from corestream_service.web.access import OPEN_PATHS
from corestream_service.web.problems import MEDIA_TYPE, Problem

BINARY = {"schema": {"type": "string", "format": "binary"}}

_REFERENCE = "#/components/schemas/{model}"
_LAST_TAGS = ("Removing what was saved", "Removing the stream")
_schemas: dict[str, Any] = {}


def schema_of(model: Any) -> dict[str, Any]:
    """The schema of a type. The models in it are added to the document's components."""
    schemas, shared = TypeAdapter.json_schemas(
        [(0, "validation", TypeAdapter(model))], ref_template=_REFERENCE
    )
    _schemas.update(shared.get("$defs", {}))
    return schemas[0, "validation"]


def schema_of_struct(struct: Any) -> dict[str, Any]:
    """As `schema_of`, for a msgspec struct."""
    _, shared = msgspec.json.schema_components([struct], ref_template=_REFERENCE.format(model="{name}"))
    schema: dict[str, Any] = shared.pop(struct.__name__)
    _schemas.update(shared)
    return schema


def schema_per_kind(struct_for: Callable[[str, Any], Any]) -> dict[str, Any]:
    """The schema of a msgspec struct that depends on the key and the JSON type of a kind's items."""
    kinds: Mapping[str, Any] = KINDS
    structs = {name: struct_for(kind.key, kind.json_type) for name, kind in kinds.items()}
    return {"anyOf": [schema_of_struct(struct) | {"title": name} for name, struct in structs.items()]}


def request_body(
    schema: dict[str, Any], examples: Mapping[str, Any], others: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """A route's `openapi_extra`, for a JSON body and the other media types that it takes."""
    content = {"schema": schema, "examples": {name: {"value": value} for name, value in examples.items()}}
    return {"requestBody": {"required": True, "content": {JSON: content, **(others or {})}}}


def complete_openapi(app: FastAPI, secured: bool) -> None:
    """Completes the app's document when it is first asked for."""
    generated = app.openapi
    error = {"description": "An error", "content": {MEDIA_TYPE: {"schema": schema_of(Problem)}}}

    def openapi() -> dict[str, Any]:
        document = generated()
        components = document["components"]
        components["schemas"] = _schemas | components["schemas"]
        for name in ("HTTPValidationError", "ValidationError"):
            components["schemas"].pop(name, None)
        if secured:
            components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        for path, operations in document["paths"].items():
            for operation in operations.values():
                operation["responses"].pop("422", None)
                operation["responses"] |= {"4XX": error, "5XX": error}
                if secured and path not in OPEN_PATHS:
                    operation["security"] = [{"token": []}]
        _put_deletions_last(document)
        return document

    app.openapi = openapi  # type: ignore[method-assign]


def _put_deletions_last(document: dict[str, Any]) -> None:
    """/docs lists operations by tag, and each example needs what those above it have made."""
    tags: dict[str, None] = {}
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            if method == "delete":
                operation["tags"] = [_LAST_TAGS[path.endswith("{name}")]]
            else:
                tags |= dict.fromkeys(operation.get("tags", ()))
    document["tags"] = [{"name": name} for name in (*tags, *_LAST_TAGS)]
