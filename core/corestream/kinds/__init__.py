"""The kinds of item that a stream can hold."""

from collections.abc import Callable

from corestream.errors import InvalidInput
from corestream.kinds.base import Kind
from corestream.kinds.points import Points
from corestream.settings import Settings
from corestream.validation import shown

__all__ = ["KINDS", "Kind", "kind_for"]

KINDS: dict[str, Callable[[Settings], Kind]] = {
    "points": Points,
}


def kind_for(settings: Settings) -> Kind:
    if settings.kind not in KINDS:
        raise InvalidInput(f"kind is {shown(settings.kind)}; it must be one of {', '.join(KINDS)}")
    return KINDS[settings.kind](settings)
