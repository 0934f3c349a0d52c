"""The patient key, and the keyed hashes that stand for patients wherever data may leave the workspace.

A plain hash would hide nothing, since record numbers are few enough to try one by one.
"""

import hmac
import os
import re
import secrets
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from duoscope.data.images.image_file import content_digest
from duoscope.errors import DuoscopeError
from duoscope.host.workspace import home, workspace
from duoscope.storage.job_storage import Folder, is_shared, storage

VARIABLE = "DUOSCOPE_PATIENT_KEY"
#: A DICOM patient's group, perhaps after its site. The captures are the site and the key's mark.
DICOM_PSEUDONYM = re.compile(r"(.*/)?dicom-([0-9a-f]{8})-[0-9a-f]{20}")
#: Any other group, as a model holds it. The capture is the key's mark.
GROUP_PSEUDONYM = re.compile(r"group-(?P<key>[0-9a-f]{8})-[0-9a-f]{20}")
#: Begins the entries of a split record that say which key named a site's DICOM patients.
DICOM_KEY_ENTRY = "patient-key"

_FILE = "patient.key"
_SHORTEST_KEY = 16


class KeyTooShort(DuoscopeError):
    pass


def patient_key() -> bytes:
    """Read the key from the environment, or else from the storage or the workspace, where it is made on first use."""
    key = os.environ.get(VARIABLE, "").strip()
    source = VARIABLE if key else _FILE
    key = key or _stored_key()
    if len(key) < _SHORTEST_KEY:
        raise KeyTooShort(
            f"{source} is too short to keep patients' ids secret. Use at least {_SHORTEST_KEY} random characters."
        )
    return key.encode()


def key_for_reading() -> bytes:
    """Return the patient key or, where none exists and none can be stored, one that lasts as long as this process.

    A model must open from a read-only workspace, and without any.
    """
    try:
        return patient_key()
    except KeyTooShort:
        raise
    except (DuoscopeError, OSError):
        # A key that exists but cannot be read is never replaced by another.
        if is_shared() or os.path.exists(home() / _FILE):  # noqa: PTH110 (Path's may raise)
            raise
        return _temporary_key()


@cache
def _temporary_key() -> bytes:
    return secrets.token_hex(32).encode()


def _stored_key() -> str:
    """A cluster's storage takes the key of the first workspace to use it, and outlives the cluster's head."""
    shared = storage()
    key = shared.read(_FILE)
    if key is None:
        # Of two jobs that start at once, the first one's key stays.
        own = Folder(str(workspace()))
        own.create(_FILE, secrets.token_hex(32).encode(), private=True)
        shared.create(_FILE, own.read(_FILE) or b"", private=True)
        key = shared.read(_FILE) or b""
    if not shared.is_remote:
        _make_private(Path(shared.location, _FILE))
    return key.decode(errors="replace").strip()


def _make_private(path: Path) -> None:
    """Earlier releases left the storage's copy readable by all."""
    with suppress(OSError):  # it is read-only, or another user's
        if path.stat().st_mode & 0o077:
            path.chmod(0o600)


def keyed_hash(text: str, key: bytes) -> str:
    return hmac.digest(key, text.encode(errors="surrogateescape"), "sha256").hex()[:20]


@cache
def key_mark(key: bytes) -> str:
    """Return a short name that tells keys apart, and gives away nothing of them."""
    return keyed_hash("key", key)[:8]


def pseudonym(patient: str, key: bytes) -> str:
    """Return `dicom-KEY-PATIENT`, the group of the DICOM files with this patient id."""
    return f"dicom-{key_mark(key)}-{keyed_hash(f'patient {patient}', key)}"


def unkeyed_hash(group: str) -> str:
    """Return the hash by which models before format 3 recorded a group."""
    return content_digest(f"group {group}".encode())


def pseudonym_of_hash(unkeyed: str, key: bytes) -> str:
    """Return `group-KEY-GROUP`. It is made from the unkeyed hash, so that an older model's record can be converted."""
    return f"group-{key_mark(key)}-{keyed_hash(unkeyed, key)}"


def is_pseudonym(group: str) -> bool:
    return bool(GROUP_PSEUDONYM.fullmatch(group) or DICOM_PSEUDONYM.fullmatch(group))


def group_pseudonyms(groups: Sequence[str | None]) -> list[str | None]:
    """Return each group as a model holds it. One that is a pseudonym already stays as it is."""
    real = [group for group in set(groups) if group and not is_pseudonym(group)]
    if not real:
        return list(groups)
    key = key_for_reading()
    hashed: dict[str | None, str] = {group: pseudonym_of_hash(unkeyed_hash(group), key) for group in real}
    return [hashed.get(group, group) for group in groups]


def group_aliases(group: str) -> set[str]:
    """Return each form in which a group that a user names may be held: as given, hashed, or as a DICOM patient."""
    if is_pseudonym(group):
        return {group}
    key = key_for_reading()
    site, slash, patient = group.partition("/")
    aliases = {group, pseudonym_of_hash(unkeyed_hash(group), key), pseudonym(group, key)}
    if slash:
        aliases.add(f"{site}/{pseudonym(patient, key)}")
    return aliases


def keys_among(groups: Iterable[str | None]) -> set[str]:
    """Return the marks of the keys that made the `group-` pseudonyms among `groups`."""
    matches = (GROUP_PSEUDONYM.fullmatch(group) for group in groups if group and group.startswith("group-"))
    return {match["key"] for match in matches if match}


def key_marks(groups: Iterable[str | None]) -> set[str]:
    """Return the entries for a split record that say which key named each site's DICOM patients."""
    entries = set()
    for group in set(groups):
        match = DICOM_PSEUDONYM.fullmatch(group or "")
        if match:
            site, mark = match.groups("")
            entries.add(f"{DICOM_KEY_ENTRY} {content_digest(site.encode())} {mark}")
    return entries


def key_changed(recorded: Iterable[str], groups: Iterable[str | None]) -> bool:
    """Tell whether a split record knows the DICOM patients of a site in `groups` under another key."""
    marks = key_marks(groups)
    if not marks:
        return False
    sites = tuple(mark.rpartition(" ")[0] for mark in marks)
    return any(entry.startswith(sites) and entry not in marks for entry in recorded)
