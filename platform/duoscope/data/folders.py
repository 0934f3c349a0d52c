"""A collection from a folder of images: flat, class folders, or class folders under train, val and test."""

import os
import re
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
    labels, splits = [], []
    for file in files:
        folders = file.parent.parts
        split = next((name for name in folders if name.casefold() in SPLIT_NAMES), None)
        labels.append(next((name for name in folders[above:] if name != split), None))
        splits.append(split)
    columns: dict[str, Sequence[str | None]] = {
        "id": [file.as_posix() for file in files],
        "image": [str(root.absolute() / file) for file in files],
        "label": labels,
        "group": [_patient(file) for file in files],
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


def _patient(file: Path) -> str | None:
    """Kermany's files are named `CLASS-patient-number`, in a folder named `CLASS`."""
    match = re.fullmatch(r"(.+)-(\d+)-\d+", file.stem)
    return match[2] if match and match[1].casefold() == file.absolute().parent.name.casefold() else None
