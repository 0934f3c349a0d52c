"""The files below a folder: which of them are images, and which image an article's or a record's name refers to."""

import posixpath
import re
from collections import defaultdict
from functools import cached_property

from duoscope.data.images.decode import has_image_suffix, without_image_suffix
from duoscope.data.images.formats.signatures import DICOM_START, is_dicom
from duoscope.errors import DuoscopeError
from duoscope.storage import files
from duoscope.storage.parallel_reads import map_files

#: Scanners name DICOM files `IM0001`, `1.2.840.113619`, `I10.001` or `scan.IMA`.
_MAYBE_DICOM = re.compile(r"|\.ima|\.img|\.dic|\..*\d.*")


class Listing:
    """The files below `root`, by their paths relative to it."""

    def __init__(self, root: str, names: list[str] | None = None) -> None:
        self.root = root
        with files.naming(root):
            self.names = files.walk(root) if names is None else names
        self._by_ending: dict[tuple[str, str], dict[str, list[str]]] = {}

    def location(self, name: str) -> str:
        return f"{self.root}/{name}"

    def ending_in(self, *suffixes: str) -> list[str]:
        """The files with one of these suffixes, which are not those of images."""
        return [name for name in self.others if name.lower().endswith(suffixes)]

    @cached_property
    def _not_named_as_images(self) -> list[str]:
        return [name for name in self.names if not has_image_suffix(name)]

    @cached_property
    def others(self) -> list[str]:
        """The files that are not images."""
        doubtful = [name for name in self._not_named_as_images if _may_be_dicom(name)]
        answers = map_files(_starts_as_dicom, [self.location(name) for name in doubtful])
        dicom = {name for name, answer in zip(doubtful, answers, strict=True) if answer}
        return [name for name in self._not_named_as_images if name not in dicom]

    @cached_property
    def images(self) -> list[str]:
        others = set(self.others)
        return [name for name in self.names if name not in others]

    def find(self, image: str, folder: str, *, anywhere: bool = False) -> str | None:
        """The image that a file in `folder` refers to: in or below `folder`, or with `anywhere` in the nearest above.

        Publishers leave the extension out, or name a TIFF and ship a JPEG; a GIF beside that is its thumbnail.
        """
        image = image.replace("\\", "/")
        while anywhere and folder and (folder, _stem(image)) not in self._by_folder_and_stem:
            folder = posixpath.dirname(folder)
        found = self._by_folder_and_stem.get((folder, _stem(image)))
        if not found:
            return None
        if len(found) > 1 and "/" in image:
            found = self._ending_like(image, folder) or found

        wanted = posixpath.normpath(posixpath.join(folder, image))
        found = [name for name in found if name == wanted] or found
        found = [name for name in found if _bare(name) == _bare(wanted)] or found
        found = [name for name in found if name.endswith(image)] or found
        if len({posixpath.dirname(name) for name in found}) > 1:
            raise DuoscopeError(f"{self.root}: '{image}' could be {found[0]} or {found[-1]}. Rename one.")
        return min(found, key=lambda name: files.suffix(name) == ".gif")

    @cached_property
    def _by_folder_and_stem(self) -> dict[tuple[str, str], list[str]]:
        """Each image under every folder above it, so that a look-up does not go through every `fig1`."""
        found = defaultdict(list)
        for name in self.images:
            stem = _stem(name)
            folder = name
            while folder:
                folder = folder.rpartition("/")[0]
                found[folder, stem].append(name)
        return found

    def _ending_like(self, image: str, folder: str) -> list[str] | None:
        """Those below `folder` whose paths end as `image` does, for when every patient has a `study/view.png`."""
        key = (folder, _stem(image))
        if key not in self._by_ending:
            endings = defaultdict(list)
            for name in self._by_folder_and_stem[key]:
                parts = _bare(name).split("/")
                for start in range(len(parts) - 1):
                    endings["/".join(parts[start:])].append(name)
            self._by_ending[key] = endings
        return self._by_ending[key].get(_bare(posixpath.normpath(image)))


def _bare(name: str) -> str:
    return name[: -len(".eps")] if files.suffix(name) == ".eps" else without_image_suffix(name)


def _stem(name: str) -> str:
    return _bare(posixpath.basename(name))


def _may_be_dicom(name: str) -> bool:
    return bool(_MAYBE_DICOM.fullmatch(files.suffix(name))) and posixpath.basename(name).upper() != "DICOMDIR"


def _starts_as_dicom(location: str) -> bool:
    try:
        return is_dicom(files.read_start(location, DICOM_START))
    except files.Unreadable:
        return False
