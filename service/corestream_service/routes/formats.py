"""The choice of a reply's format, for the routes that give items or predictions."""

from typing import Annotated

from fastapi import Query

from corestream.engine.formats import JSON, MEDIA_TYPES, OUTPUTS, PredictionsJson, coreset_type
from corestream_service.web.openapi import BINARY, schema_of_struct, schema_per_kind

Format = Annotated[str | None, Query(description=f"One of {', '.join(OUTPUTS)}. Overrides Accept.")]

_BINARIES = {MEDIA_TYPES[name]: BINARY for name in OUTPUTS}
CORESET_CONTENT = _BINARIES | {JSON: {"schema": schema_per_kind(coreset_type)}}
PREDICTIONS_CONTENT = _BINARIES | {JSON: {"schema": schema_of_struct(PredictionsJson)}}
