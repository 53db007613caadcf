"""Names of contexts and actions. The number 7 and the string "7" are one name."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.limits import MAX_NAME_CHARACTERS
from bitbandit_protocol.plain import flat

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
    return str.__str__(value)


def as_names(values: Iterable[Any], subject: str) -> list[str]:
    """A caller's list of names. A refusal gives the place of the first that is not one."""
    given = flat(values, subject)
    given = given if isinstance(given, list) else given.tolist()
    kinds = set(map(type, given))
    if kinds == {int} and min(given) * 10 > -_LARGEST_NUMBER and max(given) < _LARGEST_NUMBER:
        return list(map(str, given))
    if kinds == {str} and "".join(given).isascii() and max(map(len, given)) <= MAX_NAME_CHARACTERS:
        return list(given)
    names: list[str] = []
    try:
        names.extend(map(as_name, given))
    except Invalid as error:
        raise Invalid(f"{subject}[{len(names)}]: {error}") from None
    return names
