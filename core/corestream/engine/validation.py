"""Checks of settings and other input, and the wording of what they refuse."""

from corestream.settings import parse_settings
from corestream.validation.checks import shown
from corestream.validation.schema import Model, described, parsed
from corestream.validation.times import Moment

__all__ = ["Model", "Moment", "described", "parse_settings", "parsed", "shown"]
