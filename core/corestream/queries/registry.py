"""The classes that a request chooses among by its `type`."""

import pkgutil
from collections.abc import Mapping
from functools import cache, cached_property, reduce
from importlib import import_module
from operator import or_
from typing import Annotated, Any, Generic, TypeVar

from pydantic import Field, GetCoreSchemaHandler, GetJsonSchemaHandler, TypeAdapter
from pydantic_core import CoreSchema, core_schema

from corestream.errors import InvalidInput
from corestream.validation.checks import shown
from corestream.validation.schema import Model, parsed

Member = TypeVar("Member", bound=Model)
Class = TypeVar("Class", bound=type[Model])


@cache
def _import_models() -> None:
    """Imports every file of `corestream.models`, which registers its classes."""
    package = import_module("corestream.models")
    for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        import_module(module.name)


class Registry(Generic[Member]):
    """Classes by the name of their `type`.

    `Annotated[Base, registry]` validates as the union of them all, even of those that are registered later.
    """

    def __init__(self) -> None:
        self._registered: dict[str, Any] = {}

    @property
    def classes(self) -> dict[str, Any]:
        """The class of each type, by name."""
        _import_models()
        return dict(sorted(self._registered.items()))

    def register(self, member: Class) -> Class:
        """A class decorator. The default of the class's `type` field names it."""
        model: type[Model] = member
        name = model.model_fields["type"].default
        if self._registered.setdefault(name, member) is not member:
            raise TypeError(f"the type {name!r} already belongs to {self._registered[name].__name__}")
        vars(self).pop("_union", None)
        return member

    def parsed(self, data: object) -> Member:
        if isinstance(data, Mapping) and not (
            isinstance(name := data.get("type"), str) and name in self.classes
        ):
            found = shown(data["type"]) if "type" in data else "missing"
            raise InvalidInput(f"type is {found}; it must be one of {', '.join(self.classes)}")
        return parsed(self._union, data)

    @cached_property
    def _union(self) -> TypeAdapter[Member]:
        union: Any = Annotated[reduce(or_, self.classes.values()), Field(discriminator="type")]
        return TypeAdapter(union)

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_plain_validator_function(lambda data: self._union.validate_python(data))

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: GetJsonSchemaHandler) -> Any:
        return handler(self._union.core_schema)
