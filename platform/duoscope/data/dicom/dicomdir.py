"""An archive's export of DICOM files: its DICOMDIR, and its folders, which are named for people and studies."""

import posixpath
import re
from dataclasses import replace

from duoscope.data.collection import Collection
from duoscope.data.dicom.patients import is_placeholder
from duoscope.data.images.formats.signatures import DICOM_START, is_dicom
from duoscope.data.images.limits import LIMITS
from duoscope.errors import DuoscopeError
from duoscope.storage import files

_IDENTIFIERS = ("PatientID", "AccessionNumber", "StudyInstanceUID", "SeriesInstanceUID")


def is_dicomdir(location: str) -> bool:
    return posixpath.basename(location).upper() == "DICOMDIR"


def read_dicomdir(location: str) -> Collection:
    """The files that a DICOMDIR lists. They have no labels, and their groups come from their own headers."""
    names = _listed_files(location)
    if not names:
        raise DuoscopeError(f"{location} lists no files.")
    folder = posixpath.dirname(location)
    collection = Collection.of({"id": names, "image": [f"{folder}/{name}" for name in names]}, location)
    return replace(collection, guessed_groups=True)


def indexed_folders(location: str) -> set[str]:
    """The locations of the folders through which a DICOMDIR leads to its files."""
    root = posixpath.dirname(location)
    folders = set()
    for name in _listed_files(location):
        parts = name.split("/")[:-1]
        folders |= {"/".join([root, *parts[:depth]]) for depth in range(1, len(parts) + 1)}
    return folders


def _listed_files(location: str) -> list[str]:
    """Relative to the DICOMDIR, and spelled as on disk: the standard's names are upper case, and copies' often not."""
    from duoscope.data.images.formats import dicom_file

    with files.naming(location):
        content = files.read_bytes(location, LIMITS.file_bytes)
        with dicom_file.explained():
            records = dicom_file.parse(content, LIMITS).get("DirectoryRecordSequence")
            if records is None:
                raise ValueError("it is no directory of files")
            references = [record.ReferencedFileID for record in records if record.get("ReferencedFileID")]
        on_disk = {_as_on_media(name): name for name in files.walk(posixpath.dirname(location))}
    names = [parts if isinstance(parts, str) else "/".join(parts) for parts in references]
    if any(name.startswith("/") or ".." in name.split("/") for name in names):
        raise DuoscopeError(f"{location} lists a file outside its folder. Give the folder instead.")
    return list(dict.fromkeys(on_disk.get(_as_on_media(name), name) for name in names))


def _as_on_media(name: str) -> str:
    return re.sub(r"(\.DCM|\.?;1)$", "", name.upper())


def named_for_patient(folder_name: str, image_location: str) -> bool:
    """Whether a folder's name holds the name, id, accession number or UIDs of a DICOM file. False for other files."""
    try:
        if not is_dicom(files.read_start(image_location, DICOM_START)):
            return False
        from duoscope.data.images.formats import dicom_file

        with dicom_file.explained():
            data = dicom_file.parse(files.read_bytes(image_location, LIMITS.file_bytes), LIMITS)
            identifiers = [dicom_file.text_of(data, name) for name in _IDENTIFIERS]
            person = dicom_file.text_of(data, "PatientName")
    except files.Unreadable:  # `survey` will say why
        return False
    words = _words(folder_name)
    return any(_holds_identifier(words, identifier) for identifier in identifiers) or _holds_name(words, person)


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", text.casefold())


def _holds_identifier(words: list[str], identifier: str) -> bool:
    """A short id must be the whole name: patient 2 does not make `grade_2` a person."""
    wanted = _words(identifier)
    if is_placeholder(identifier):
        return False
    if len("".join(wanted)) < 4:
        return words == wanted
    return f" {' '.join(wanted)} " in f" {' '.join(words)} "


def _holds_name(words: list[str], person: str) -> bool:
    """`DOE^JANE` is in `Doe_Jane_1970`, `Jane Doe`, `JANEDOE` and `doe_j`."""
    family, _, given = person.partition("=")[0].partition("^")
    family_words = _words(family)
    if not family_words or is_placeholder(family):
        return False
    if set(family_words) <= set(words):
        return True
    first = "".join(_words(given)[:1])
    surname = "".join(family_words)
    return bool(first) and "".join(words).startswith((surname + first, first + surname))
