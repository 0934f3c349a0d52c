"""The files below a folder: which of them are images, and which image a name refers to."""

import posixpath
import re
from collections import defaultdict
from functools import cached_property

from duoscope.data.images.decode import SUFFIXES
from duoscope.data.images.image_file import DICOM_START, is_dicom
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
        self._suffixes = [files.suffix(name) for name in self.names]
        self._by_ending: dict[tuple[str, str], dict[str, list[str]]] = {}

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
    def _by_path(self) -> dict[tuple[str, str], list[str]]:
        """Each image under every folder above it, so that a look-up does not go through every `fig1`."""
        found = defaultdict(list)
        for name in self.images:
            folder, stem = name, _stem(name)
            while folder:
                folder = folder.rpartition("/")[0]
                found[folder, stem].append(name)
        return found

    def _ending_like(self, image: str, folder: str) -> list[str] | None:
        """Those below `folder` whose paths end as `image` does, for when every patient has a `study/view.png`."""
        if (key := (folder, _stem(image))) not in self._by_ending:
            found = self._by_ending[key] = defaultdict[str, list[str]](list)
            for name in self._by_path[key]:
                parts = _bare(name).split("/")
                for start in range(len(parts) - 1):
                    found["/".join(parts[start:])].append(name)
        return self._by_ending[key].get(_bare(posixpath.normpath(image)))

    def find(self, image: str, folder: str, *, anywhere: bool = False) -> str | None:
        """The image that a file in `folder` refers to: in or below `folder`, or with `anywhere` in the nearest above.

        Publishers leave the extension out, or name a TIFF and ship a JPEG; a GIF beside that is its thumbnail.
        """
        image = image.replace("\\", "/")
        while not (found := self._by_path.get((folder, _stem(image)))) and folder and anywhere:
            folder = folder.rpartition("/")[0]
        if not found:
            return None
        if len(found) > 1 and "/" in image:
            found = self._ending_like(image, folder) or found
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
