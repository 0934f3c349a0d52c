"""The images in a `.npz` file, each a row of one of its arrays."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np

from duoscope.data.images.formats import arrays
from duoscope.host.lru import SharedLru
from duoscope.storage import archives, files

#: An array is read whole, since a compressed one cannot give a part.
MAX_ARRAY_BYTES = 4 * 2**30

_ROW = re.compile(r"#row=(\d{1,12}),array=([^/]*)$")
#: One for each split, so that rows in any order inflate no array twice.
_arrays: SharedLru[np.ndarray] = SharedLru(3)


def row_locator(location: str, array: str, row: int) -> str:
    """`row` counts from 0."""
    return f"{location}#row={row + 1},array={array}"


def file_of(locator: str) -> str:
    return _ROW.sub("", locator)


@contextmanager
def _opened(location: str) -> Iterator[tuple[zipfile.ZipFile, archives.Directory]]:
    with ExitStack() as stack:
        if files.is_archived(location):  # a zip's member has no random access
            file = io.BytesIO(files.read_bytes(location, MAX_ARRAY_BYTES))
        else:
            file = stack.enter_context(files.open_file(location))  # type: ignore[assignment]
        directory = archives.read_directory(file)  # which refuses one that expands beyond reason
        try:
            yield stack.enter_context(zipfile.ZipFile(file)), directory
        except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, SyntaxError) as error:
            raise files.Unreadable(f"it cannot be read as a .npz file ({error})") from None


def read_headers(location: str) -> dict[str, arrays.ArrayHeader]:
    """The shape and type of each array, by its name."""
    headers = {}
    with _opened(location) as (archive, directory):
        for name, member in directory.items():
            if name.endswith(".npy"):
                with archive.open(member) as file:
                    headers[name.removesuffix(".npy")] = arrays.read_header(file)
    return headers


def check_readable(name: str, header: arrays.ArrayHeader) -> None:
    if header.dtype.hasobject:
        raise files.Unreadable(f"its array {name} is pickled, which is never read; save it as numbers or text")
    if header.size_in_bytes > MAX_ARRAY_BYTES:
        raise files.Unreadable(
            f"its array {name} is over the limit of {MAX_ARRAY_BYTES // 2**30} GiB; "
            "use a smaller size of the set, or save its images as files"
        )


def read_array(location: str, name: str) -> np.ndarray:
    with _opened(location) as (archive, directory):
        member = directory.get(f"{name}.npy")
        if member is None:
            raise files.Unreadable(f"it has no array named {name}")
        with archive.open(member) as file:
            check_readable(name, arrays.read_header(file))
            file.seek(0)
            return np.lib.format.read_array(file, allow_pickle=False)


def read_row(locator: str, limit: int) -> bytes | None:
    """The image that a `row_locator` names, as a file's content; or None for any other locator."""
    match = _ROW.search(locator)
    if match is None:
        return None
    location = locator[: match.start()]
    row = int(match[1]) - 1
    name = match[2]
    array = _arrays.get((files.version(location), name), lambda: read_array(location, name))
    if array.ndim < 1 or not 0 <= row < len(array):
        raise files.Unreadable(f"its array {name} has no such row")
    files.check_size(array[row].nbytes, limit)
    return arrays.to_content(array[row])
