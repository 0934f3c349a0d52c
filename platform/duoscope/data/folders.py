"""A collection from a folder of images: flat, class folders, or class folders under train, val and test."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from duoscope.data.collection import Collection
from duoscope.data.images import SUFFIXES
from duoscope.data.splits import SPLIT_NAMES
from duoscope.errors import DuoscopeError


def read_folder(root: Path) -> Collection:
    files = _image_files(root)
    if not files:
        raise DuoscopeError(f"{root} holds no images ({', '.join(sorted(SUFFIXES))}).")
    # An unpacked archive often wraps its splits or classes in a folder or two.
    above = len(Path(os.path.commonpath([file.parent for file in files])).parts)
    wrapping = [name for name in files[0].parts[:above] if name.casefold() in SPLIT_NAMES]
    paths = [file.parent.parts[above:] for file in files]
    # `valid` beside `invalid` is a class. A split has class folders under it, or only other splits beside it.
    tops = {path[0] for path in paths if path}
    split_folders = {top for top in tops if top.casefold() in SPLIT_NAMES}
    if split_folders != tops:
        split_folders &= {path[0] for path in paths if len(path) > 1}
    splits = [path[0] if path and path[0] in split_folders else next(iter(wrapping), None) for path in paths]
    paths = [path[1:] if path and path[0] in split_folders else path for path in paths]

    # Under each class, a few folders may be kinds of it; many are patients or volumes.
    below = Counter(label for label, _ in {path[:2] for path in paths if len(path) > 1})
    by_folder = min(below.values(), default=0) >= 5
    columns: dict[str, Sequence[str | None]] = {
        "id": [file.as_posix() for file in files],
        "image": [str(root.absolute() / file) for file in files],
        "label": [path[0] if path else None for path in paths],
        "group": [
            patient_of(root / file) or (path[1] if by_folder and len(path) > 1 else None)
            for file, path in zip(files, paths, strict=True)
        ],
        "split": splits,
    }
    return Collection.of(columns, str(root))


def _image_files(root: Path) -> list[Path]:
    """Relative paths in a fixed order, without hidden files and the litter that archivers add."""
    files, seen = [], set()
    for folder, below, names in os.walk(root, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            below.clear()
            continue
        seen.add(real)
        below[:] = sorted(name for name in below if not name.startswith((".", "__MACOSX")))
        relative = Path(folder).relative_to(root)
        files += [relative / name for name in sorted(names) if not name.startswith(".")]
    return [file for file in files if file.suffix.lower() in SUFFIXES]


def patient_of(file: Path) -> str | None:
    """Kermany's files are named `CLASS-patient-number`, in a folder named `CLASS`."""
    match = re.fullmatch(r"(.+)-(\d+)-\d+", file.stem)
    return match[2] if match and match[1].casefold() == file.absolute().parent.name.casefold() else None
