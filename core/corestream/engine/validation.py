"""Checks of settings and other input, and the wording of what they refuse."""

from corestream.settings import parse_settings
from corestream.validation.checks import shown
from corestream.validation.names import NAME, NAME_RULE, checked_name
from corestream.validation.schema import Model, described, parsed
from corestream.validation.times import Moment

__all__ = [
    "NAME",
    "NAME_RULE",
    "Model",
    "Moment",
    "checked_name",
    "described",
    "parse_settings",
    "parsed",
    "shown",
]
