"""The ways to reduce weighted items to fewer."""

from corestream.errors import InvalidInput
from corestream.methods.base import Method, Reduction
from corestream.methods.cells import cells_sample
from corestream.methods.dense import dense_sample
from corestream.methods.projective import projective_sample
from corestream.methods.sensitivity import sensitivity_sample
from corestream.methods.uniform import uniform_sample
from corestream.settings import Settings
from corestream.validation.checks import shown

__all__ = ["METHODS", "Method", "Reduction", "method_for"]

_FOR_SETS: dict[str, Method] = {
    "cells": cells_sample,
    "dense": dense_sample,
    "sensitivity": sensitivity_sample,
    "uniform": uniform_sample,
}
METHODS: dict[str, dict[str, Method]] = {
    "points": {
        "cells": cells_sample,
        "projective": projective_sample,
        "sensitivity": sensitivity_sample,
        "uniform": uniform_sample,
    },
    "line_sets": _FOR_SETS,
    "point_sets": _FOR_SETS,
    "incomplete_points": _FOR_SETS,
}


def method_for(settings: Settings) -> Method:
    methods = METHODS[settings.kind]
    if settings.method not in methods:
        choices = ", ".join(methods)
        raise InvalidInput(
            f"method is {shown(settings.method)}; for {settings.kind} it must be one of {choices}"
        )
    return methods[settings.method]
