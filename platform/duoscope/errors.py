"""Exceptions that mean "the user can mend this"."""

import re
from collections.abc import Iterable
from difflib import get_close_matches


class DuoscopeError(ValueError):
    """Bad input. The message names the file, row or key, and the mend."""


class UnresumableError(DuoscopeError):
    """Going on from the job's progress would end the same way, so it is not kept."""


def redacted(text: str) -> str:
    """The text without the user names and passwords of any addresses."""
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or lists them when none is near."""
    known = list(known)
    nearest = get_close_matches(word, known, n=1)
    if nearest:
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(known[:30])}." if known else "There are none yet."
