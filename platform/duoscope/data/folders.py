"""A collection from a folder of images: flat, class folders, or class folders under train, val and test."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from duoscope.data import files
from duoscope.data.collection import Collection
from duoscope.data.imagefile import DICOM_START, is_dicom
from duoscope.data.images import SUFFIXES
from duoscope.data.parallel import map_files
from duoscope.data.splits import SPLIT_NAMES
from duoscope.errors import DuoscopeError

#: Scanners name DICOM files `IM0001`, `1.2.840.113619`, `I10.001` or `scan.IMA`.
_MAYBE_DICOM = re.compile(r"|\.ima|\.img|\.dic|\..*\d.*")
_KERMANY = re.compile(r"([^/]+)/([^/]+)-(\d+)-\d+\.[^./]+$")


class Listing:
    """The files below `root`, by their paths relative to it."""

    def __init__(self, root: str, names: list[str] | None = None) -> None:
        self.root = root
        with files.naming(root):
            self.names = files.walk(root) if names is None else names
        self._suffixes = [files.suffix(name) for name in self.names]

    def location(self, name: str) -> str:
        return f"{self.root}/{name}"

    def ending_in(self, *suffixes: str) -> list[str]:
        return [name for name, suffix in zip(self.names, self._suffixes, strict=True) if suffix in suffixes]

    @cached_property
    def images(self) -> list[str]:
        doubtful = self.ending_in(*filter(_MAYBE_DICOM.fullmatch, set(self._suffixes)))
        doubtful = [name for name in doubtful if posixpath.basename(name).upper() != "DICOMDIR"]
        answers = map_files(_starts_as_dicom, [self.location(name) for name in doubtful])
        found = {name for name, answer in zip(doubtful, answers, strict=True) if answer}
        pairs = zip(self.names, self._suffixes, strict=True)
        return [name for name, suffix in pairs if suffix in SUFFIXES or name in found]

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for name in self.images:
            found[_stem(name)].append(name)
        return found

    @cached_property
    def _by_path(self) -> dict[tuple[str, str], list[str]]:
        """Each image under every folder above it, so that a look-up does not go through every `fig1`."""
        found = defaultdict(list)
        for stem, names in self._by_stem.items():
            for name in names:
                folder = name
                while folder:
                    folder = folder.rpartition("/")[0]
                    found[folder, stem].append(name)
        return found

    def find(self, image: str, folder: str, *, anywhere: bool = False) -> str | None:
        """The image that a file in `folder` refers to: in or below `folder`, or with `anywhere` in the nearest above.

        Publishers leave the extension out, or name a TIFF and ship a JPEG; a GIF beside that is its thumbnail.
        """
        image = image.replace("\\", "/")
        while not (found := self._by_path.get((folder, _stem(image)))) and folder and anywhere:
            folder = folder.rpartition("/")[0]
        if not found:
            return None
        wanted = posixpath.normpath(posixpath.join(folder, image))
        for closer in (wanted.__eq__, lambda name: _bare(name) == _bare(wanted), lambda name: name.endswith(image)):
            found = list(filter(closer, found)) or found
        if len({posixpath.dirname(name) for name in found}) > 1:
            raise DuoscopeError(f"{self.root}: '{image}' could be {found[0]} or {found[-1]}. Rename one.")
        return min(found, key=lambda name: files.suffix(name) == ".gif")


def _bare(name: str) -> str:
    return posixpath.splitext(name)[0] if files.suffix(name) in SUFFIXES | {".eps"} else name


def _stem(name: str) -> str:
    return _bare(posixpath.basename(name))


def _starts_as_dicom(location: str) -> bool:
    try:
        return is_dicom(files.read_start(location, DICOM_START))
    except files.Unreadable:
        return False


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
