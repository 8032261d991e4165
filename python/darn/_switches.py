"""The environment variables that are either on or off. They are read without darn's library."""

import os

from ._errors import DarnError

ACTIVE, FALLBACK, QUIET = "DARN", "DARN_FALLBACK", "DARN_QUIET"
_WORDS = {
    **dict.fromkeys(("1", "on", "true", "yes"), True),
    **dict.fromkeys(("0", "off", "false", "no"), False),
}


def _word(variable: str) -> str:
    return os.environ.get(variable, "").strip(" \t\r\n\"'\ufeff").lower()


def is_on(variable: str) -> bool:
    """A variable that is unset or empty is off. Raises DarnError if it is neither on nor off."""
    word = _word(variable) or "off"
    if word not in _WORDS:
        raise DarnError(f"{variable} is {os.environ[variable]!r}; write {variable}=1 or {variable}=0")
    return _WORDS[word]


def is_turned_off(variable: str) -> bool:
    """Whether the variable is set, and says off."""
    return _WORDS.get(_word(variable)) is False


def check() -> None:
    """Raises DarnError if any of the variables is neither on nor off."""
    for variable in (ACTIVE, FALLBACK, QUIET):
        is_on(variable)
