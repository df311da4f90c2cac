"""The former home of these names. It goes once nothing imports it."""

from corestream.queries import Fitted, parse_fit

__all__ = ["Fitted", "parse_fit"]
