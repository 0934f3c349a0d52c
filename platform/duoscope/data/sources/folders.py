"""A collection from a folder of images: flat, class folders, or class folders under train, val and test."""

import posixpath
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from duoscope.data.collection import Collection
from duoscope.data.sources.listing import Listing
from duoscope.data.splits import SPLIT_NAMES
from duoscope.errors import DuoscopeError

_KERMANY = re.compile(r"([^/]+)/([^/]+)-(\d+)-\d+\.[^./]+$")


def read_folder(listing: Listing) -> Collection:
    names = listing.images
    places = _places(listing.root, list(dict.fromkeys(name.rpartition("/")[0] for name in names)))
    found = [places[name.rpartition("/")[0]] for name in names]
    locators = [listing.location(name) for name in names]
    columns: dict[str, Sequence[str | None]] = {
        "id": names,
        "image": locators,
        "label": [label for label, _, _ in found],
        "group": [patient_of(locator) or group for locator, (_, group, _) in zip(locators, found, strict=True)],
        "split": [split for _, _, split in found],
    }
    return replace(Collection.of(columns, listing.root), guessed_groups=True)


def _places(root: str, folders: list[str]) -> dict[str, tuple[str | None, str | None, str | None]]:
    """The label, group and split that each folder gives its images."""
    paths = [tuple(folder.split("/")) if folder else () for folder in folders]
    # An unpacked archive often wraps its splits or classes in a folder or two.
    above = len(posixpath.commonprefix(paths))
    wrapping = next((name for name in paths[0][:above] if _is_split(name)), None) if paths else None
    paths = [path[above:] for path in paths]
    # `valid` beside `invalid` is a class. A split has class folders under it, or only other splits beside it.
    tops = {path[0] for path in paths if path}
    split_folders = set(filter(_is_split, tops))
    loosely = set(map(split_in, tops))  # `Training Set` beside `Test Set`
    if None not in loosely and len(loosely) == len(tops) > 1 and all(len(path) > 1 for path in paths):
        split_folders = tops
    if split_folders != tops:
        split_folders &= {path[0] for path in paths if len(path) > 1}
    if not split_folders and not wrapping and paths and all(len(path) > 1 and _is_split(path[1]) for path in paths):
        if any(len(path) > 2 for path in paths):
            raise DuoscopeError(
                f"{root} seems to hold several collections, each with its own splits: {', '.join(sorted(tops))}. "
                "Give the path of one; it may lead into a zip."
            )
        return {folder: (path[0], None, path[1]) for folder, path in zip(folders, paths, strict=True)}
    splits = [split_in(path[0]) if path and path[0] in split_folders else wrapping for path in paths]
    paths = [path[1:] if path and path[0] in split_folders else path for path in paths]
    if split_folders and all(len(path) > 1 and (path[0].casefold() == "images" or path[0] in tops) for path in paths):
        paths = [path[1:] for path in paths]
    if nested := [folder for folder, path in zip(folders, paths, strict=True) if any(map(_is_split, path[1:-1]))]:
        raise DuoscopeError(
            f"{root} has splits further down, as in {nested[0]}, and other images beside them. Give the path of "
            "the folder that holds the splits, and move any second copy out of it."
        )

    # Under each class, a few folders may be kinds of it; many are patients or volumes.
    below = Counter(label for label, _ in {path[:2] for path in paths if len(path) > 1})
    by_folder = min(below.values(), default=0) >= 5
    return {
        folder: (path[0] if path else None, path[1] if by_folder and len(path) > 1 else None, split)
        for folder, path, split in zip(folders, paths, splits, strict=True)
    }


def _is_split(name: str) -> bool:
    return name.casefold() in SPLIT_NAMES


def split_in(name: str) -> str | None:
    """The split that a path such as `data/train-00000-of-00002.parquet` names last."""
    return next(filter(_is_split, reversed(re.split(r"[\W_\d]+", name))), None)


def patient_of(location: str) -> str | None:
    """Kermany's files are named `CLASS-patient-number`, in a folder named `CLASS`."""
    match = _KERMANY.fullmatch("/".join(location.rsplit("/", 2)[-2:]))
    return match[3] if match and match[1].casefold() == match[2].casefold() else None
