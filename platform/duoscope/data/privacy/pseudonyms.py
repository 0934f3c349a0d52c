"""A DICOM patient id as a group's name: a keyed hash, so that a list of ids cannot be tried against a model."""

import hmac
import os
import re
import secrets
from collections.abc import Iterable
from contextlib import suppress

from duoscope.data.images.image_file import content_digest
from duoscope.errors import DuoscopeError
from duoscope.host.workspace import workspace
from duoscope.storage.job_storage import storage

VARIABLE = "DUOSCOPE_PATIENT_KEY"
_PSEUDONYM = re.compile(r"(.*/)?dicom-([0-9a-f]{8})-[0-9a-f]{20}")
_MARK, _FILE = "patient-key", "patient.key"


def patient_key() -> bytes:
    """From the environment, or else from the storage or the workspace, where it is made on first use."""
    key, source = os.environ.get(VARIABLE, "").strip(), VARIABLE
    if not key:
        key, source = _stored_key(), _FILE
    if len(key) < 16:
        raise DuoscopeError(f"{source} is too short to keep patients' ids secret. Use at least 16 random characters.")
    return key.encode()


def _stored_key() -> str:
    """A cluster's storage takes the key of the first workspace to use it, and outlives the cluster's head."""
    if (shared := storage().read(_FILE)) is not None:
        return shared.decode().strip()
    path = workspace() / _FILE
    if not path.exists():
        scratch = path.with_name(f".{path.name}.{secrets.token_hex(8)}")
        scratch.touch(0o600)
        scratch.write_text(secrets.token_hex(32))
        with suppress(FileExistsError):  # of two jobs that start at once, the first one's stays
            path.hardlink_to(scratch)
        scratch.unlink()
    if storage().read(_FILE) is None:
        storage().write(_FILE, path.read_bytes())
    return path.read_text().strip()


def pseudonym(patient: str, key: bytes) -> str:
    """`dicom-KEY-PATIENT`. The first part tells keys apart, and gives away nothing of them."""
    of_key, of_patient = (hmac.digest(key, text.encode(), "sha256").hex() for text in ("key", f"patient {patient}"))
    return f"dicom-{of_key[:8]}-{of_patient[:20]}"


def key_marks(groups: Iterable[str | None]) -> set[str]:
    """For a split record: which key named the patients of each site among `groups`."""
    found = {match.groups("") for group in set(groups) if group and (match := _PSEUDONYM.fullmatch(group))}
    return {f"{_MARK} {content_digest(site.encode())} {key}" for site, key in found}


def key_changed(recorded: Iterable[str], groups: Iterable[str | None]) -> bool:
    """Whether the hashes of a split record know a site of `groups` under another key."""
    if not (marks := key_marks(groups)):
        return False
    sites = tuple(mark.rpartition(" ")[0] for mark in marks)
    return any(entry.startswith(sites) and entry not in marks for entry in recorded)
