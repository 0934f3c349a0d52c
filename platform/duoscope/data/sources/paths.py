"""What the settings say about images' paths: the globs that select them, and the patterns that find values in them."""

import fnmatch
import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

from duoscope.data.splits import SPLIT_NAMES
from duoscope.data.tables.headers import words_of


def glob_matcher(globs: Sequence[str]) -> Callable[[str], bool]:
    """A test of whether a relative path matches any of the `globs`.

    A glob may match the file or a folder above it, at any depth unless it starts with a slash. `*` crosses folders.
    """
    expressions = []
    for glob in globs:
        tidy = glob.replace("\\", "/").removeprefix("./").replace("**/", "*/").rstrip("/")
        anchored = tidy if tidy.startswith("/") else "*/" + tidy.removeprefix("*/")
        for form in dict.fromkeys([anchored, anchored.replace("/*/", "/") if "**/" in glob else anchored]):
            expressions += [fnmatch.translate(form), fnmatch.translate(f"{form}/*")]
    expression = re.compile("|".join(expressions) or "(?!)")
    return lambda path: expression.match(f"/{path}") is not None


def find_in_paths(pattern: str, paths: Iterable[str | None]) -> list[str | None]:
    """What the regular expression finds in each path: its groups with slashes between them, or its whole match.

    A pattern without a slash is tried on the file's name first, so that `^` is the name's start.
    """
    search = re.compile(pattern).search
    name_first = "/" not in pattern

    def find(path: str) -> str | None:
        match = search(path.rpartition("/")[2]) if name_first else None
        match = match or search(path)
        if match is None:
            return None
        return "/".join(filter(None, match.groups() or [match[0]])) or None

    return [find(path) if path else None for path in paths]


def is_split(name: str) -> bool:
    return name.casefold() in SPLIT_NAMES


@lru_cache(4096)
def split_in(name: str) -> str | None:
    """The split that a path such as `data/train-00000-of-00002.parquet` names last: train, val or test."""
    return next((SPLIT_NAMES[word] for word in reversed(words_of(name)) if word in SPLIT_NAMES), None)
