"""`{"model": "baseline"}`, which stands for a saved model wherever a query is taken."""

from collections.abc import Mapping

from corestream.errors import InvalidInput, shown
from corestream.validation.names import checked_name
from corestream.validation.schema import Model


class SavedModel(Model):
    """A model that is saved with the stream."""

    model: str
    """Its name."""


def saved_name(data: object) -> str | None:
    """The name, if this stands for a saved model. In Python, so does the name alone."""
    if isinstance(data, str):
        return checked_name("model", data)
    if not isinstance(data, Mapping) or "model" not in data or "type" in data:
        return None
    if not isinstance(data["model"], str):
        raise InvalidInput(
            "model must be the name of a saved model",
            remedy="of a fit's reply, give only what is under model",
        )
    for field in data.keys() - {"model"}:
        raise InvalidInput(f"{shown(field)} is an unknown field; a saved model is given by its name alone")
    return checked_name("model", data["model"])


def start_name(request: object) -> str | None:
    """The name, if a fit request's `init` stands for a saved model. Text alone would read as a method's."""
    start = request.get("init") if isinstance(request, Mapping) else None
    return saved_name(start) if isinstance(start, Mapping) else None
