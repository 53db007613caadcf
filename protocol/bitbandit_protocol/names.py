"""Names of contexts and actions. The number 7 and the string "7" are one name."""

import re

import numpy as np

from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.limits import MAX_NAME_CHARACTERS

# A spreadsheet would run these as formulas or trim them, so CSV puts an apostrophe before them.
ESCAPED_IN_SPREADSHEETS = re.compile(r"^'*([=+\-@\s]|$)|\s$")
_LARGEST_NUMBER = 10**MAX_NAME_CHARACTERS


def as_name(value: object) -> str:
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        value = str(value) if abs(int(value)) < _LARGEST_NUMBER else "9" * (MAX_NAME_CHARACTERS + 1)
    if not isinstance(value, str):
        raise Invalid(f"{value!r:.40} is not a name: use a string or a whole number")
    if len(value) > MAX_NAME_CHARACTERS:
        raise Invalid(f"the name {value[:20]!r}... is over {MAX_NAME_CHARACTERS} characters")
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:
            raise Invalid(f"the name {value!a:.40} is not valid Unicode") from None
    return str(value)
