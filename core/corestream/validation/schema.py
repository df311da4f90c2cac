"""What settings, queries and replies share: a strict base model, number types and error text."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import (
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    GetCoreSchemaHandler,
    GetPydanticSchema,
    Tag,
    TypeAdapter,
    ValidationError,
    model_validator,
)
from pydantic_core import CoreSchema, core_schema

from corestream.errors import InvalidInput
from corestream.limits import MAX_MAGNITUDE

T = TypeVar("T")

_PROBLEMS_SHOWN = 3


def _stop_lists_at_first_fault(schema: object) -> None:
    """Otherwise a long list of bad values takes hundreds of times its own size in error objects."""
    if isinstance(schema, dict):
        if schema.get("type") == "list":
            schema["fail_fast"] = True
        schema = list(schema.values())
    if isinstance(schema, list | tuple):
        for part in schema:
            _stop_lists_at_first_fault(part)


class Picklable(BaseModel):
    def __setstate__(self, state: dict[str, Any]) -> None:
        """What an earlier release pickled gets the defaults of the fields that came later."""
        defaults = self.model_construct()
        values = dict.fromkeys(type(self).model_fields) | vars(defaults) | state["__dict__"]
        private = state["__pydantic_private__"] or defaults.__pydantic_private__
        super().__setstate__(state | {"__dict__": values, "__pydantic_private__": private})


class Model(Picklable):
    """Refuses unknown fields, and text or booleans in place of numbers. NumPy values are welcome."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _without_numpy(cls, data: Any) -> Any:
        return (
            {name: _whole(_plain(value)) for name, value in data.items()} if isinstance(data, dict) else data
        )

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        schema = handler(source)
        _stop_lists_at_first_fault(handler.resolve_ref_schema(schema))
        return schema


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple) and not (value and type(value[0]) is float):
        return [_plain(element) for element in value]
    return list(value) if isinstance(value, tuple) else value


def _whole(value: Any) -> Any:
    """R and spreadsheets write an integer as 2.0, which JSON Schema counts as one too."""
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


def _within_range(source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
    """A check in pydantic's own compiled code, since a model may have millions of numbers."""
    in_range = core_schema.custom_error_schema(
        core_schema.float_schema(ge=-MAX_MAGNITUDE, le=MAX_MAGNITUDE),
        "out_of_range",
        custom_error_message=f"the value is beyond the limit of ±{MAX_MAGNITUDE:g}",
    )
    return core_schema.chain_schema([handler(source), in_range])


Finite = Annotated[float, Field(allow_inf_nan=False)]
Coordinate = Annotated[Finite, GetPydanticSchema(_within_range)]


# The members of a union that is told apart by the form of its value, so that only one of them complains.
_FORMS = ("<list>", "<object>", "<text>", "<number>")
AsList, AsObject, AsText, AsNumber = map(Tag, _FORMS)


def by_form(*forms: Tag) -> Discriminator:
    """For a union of members with these marks. The first gets any other value, and refuses it."""
    types = {AsList: list, AsObject: dict | BaseModel, AsText: str, AsNumber: int | float}

    def form_of(value: object) -> str:
        return next((form for form in forms if isinstance(value, types[form])), forms[0]).tag

    return Discriminator(form_of)


def parsed(adapter: TypeAdapter[T], data: object) -> T:
    """`data` as the adapter's type, or an InvalidInput that says what is wrong and where."""
    try:
        return adapter.validate_python(data)
    except ValidationError as error:
        raise InvalidInput(described(error.errors())) from None


def described(problems: Iterable[Mapping[str, Any]]) -> str:
    """Pydantic's list of problems as one line, such as "centers[2][0]: Input should be a finite number"."""
    lines = [_line(problem) for problem in problems]
    more = len(lines) - _PROBLEMS_SHOWN
    return "; ".join(lines[:_PROBLEMS_SHOWN]) + (f"; and {more} more" if more > 0 else "")


def _line(problem: Mapping[str, Any]) -> str:
    steps = [step for step in problem["loc"] if step not in _FORMS]
    place = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)
    text = "unknown field" if problem["type"] == "extra_forbidden" else problem["msg"]
    text = text.removeprefix("Value error, ")
    return f"{place.removeprefix('.')}: {text}" if place else text
