"""Which file or folder a manifest's value names, when it lacks an extension or a folder, or has folders too many."""

import math
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

from duoscope.data.images.decode import without_image_suffix

_BETWEEN_FILES = re.compile(r"(?<=\.[A-Za-z]{3});\s*|(?<=\.[A-Za-z]{4});\s*")


def names_in(value: str) -> list[str]:
    """The files that a cell names: one, or a list such as `front.png;side.png`."""
    return _BETWEEN_FILES.split(value) if ";" in value else [value]


def spread(values: Sequence[str], count: int) -> Sequence[str]:
    """At most `count` of the values, at even steps."""
    return values[:: math.ceil(len(values) / count) or 1]


def parts_of(value: str) -> list[str]:
    """The folders and the name in a path as any system writes it."""
    return [part for part in value.replace("\\", "/").split("/") if part not in ("", ".", "..")]


def _key(ending: str) -> str:
    """What two spellings of one file share: `Scan.dcm.PNG` and `scan`, or `007.png` and the number 7."""
    bare = without_image_suffix(without_image_suffix(ending)).casefold()
    return bare.lstrip("0") if bare.isdigit() else bare


class PathIndex:
    """Paths by how they end. A look-up takes constant time, however many paths have the same name."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = paths
        #: By the number of parts in the ending. Nearly every ending has one path, which is then not put in a list.
        self._endings: dict[int, dict[str, str | list[str]]] = {}

    def ending_in(self, parts: Sequence[str]) -> list[str]:
        """The paths whose last parts are `parts`, whatever their case and extension."""
        if not parts:
            return []
        found = self._of_depth(len(parts)).get(_key("/".join(parts)), [])
        return [found] if isinstance(found, str) else found

    def _of_depth(self, depth: int) -> dict[str, str | list[str]]:
        if depth in self._endings:
            return self._endings[depth]
        endings: dict[str, str | list[str]] = {}
        for path in self._paths:
            parts = path.rsplit("/", depth)
            if len(parts) < depth:
                continue
            key = _key("/".join(parts[-depth:]))
            earlier = endings.setdefault(key, path)
            if isinstance(earlier, list):
                earlier.append(path)
            elif earlier != path:
                endings[key] = [earlier, path]
        self._endings[depth] = endings
        return endings

    def hits(self, values: Iterable[str], dropped: int) -> int:
        """How many of the `values` end a path, once their first `dropped` folders are left off."""
        return sum(bool(self.ending_in(without_first(parts_of(value), dropped))) for value in values)

    def folders_to_drop(self, values: Sequence[str]) -> int:
        """How many leading folders the `values` have that the paths lack, such as the manifest's own.

        It is the fewest that find most of what can be found, so that a missing `CT/5.png` never becomes `MR/5.png`.
        """
        deepest = max((len(parts_of(value)) for value in values), default=1)
        if deepest <= 1 or 2 * self.hits(values, 0) > len(values):
            return 0
        hits = [self.hits(values, dropped) for dropped in range(deepest)]
        return next(dropped for dropped, count in enumerate(hits) if 2 * count >= max(hits))


def without_first(parts: list[str], dropped: int) -> list[str]:
    """`parts` without the first `dropped`. The last always stays."""
    return parts[min(dropped, len(parts) - 1) :]


class ImageFinder:
    """The images of one listing, and the folders that hold them, by how their paths end."""

    def __init__(self, images: Sequence[str]) -> None:
        self._images = images
        self.files = PathIndex(images)

    @cached_property
    def images_below(self) -> dict[str, list[str]]:
        """The images in or below each folder."""
        below = defaultdict(list)
        for image in self._images:
            folder = posixpath.dirname(image)
            while folder:
                below[folder].append(image)
                folder = posixpath.dirname(folder)
        return below

    @cached_property
    def folders(self) -> PathIndex:
        return PathIndex(list(self.images_below))
