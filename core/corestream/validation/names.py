"""The names of streams, and of what is saved with them. They stand in URLs, keys and metrics as they are."""

import re

from corestream.errors import InvalidInput, shown

NAME = re.compile(r"[A-Za-z0-9._-]{1,128}")
NAME_RULE = "1 to 128 of the letters A-Z and a-z, digits, '.', '_' and '-'"


def checked_name(sort: str, name: object) -> str:
    """HTTP clients would remove "." and ".." from a URL (RFC 3986, section 5.2.4)."""
    if not isinstance(name, str) or not NAME.fullmatch(name) or name in (".", ".."):
        raise InvalidInput(f"the {sort}'s name is {shown(name)}; it must be {NAME_RULE}, other than . and ..")
    return name
