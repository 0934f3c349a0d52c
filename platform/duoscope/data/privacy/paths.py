"""Keeping absolute paths, which name users, projects and sometimes patients, out of models, reports and runs.

In a job, `/home/ann/trial/scans.csv` becomes `private:HASH/scans.csv`. The workspace notes which folder the hash
stands for, so the job can be repeated there.
"""

import posixpath
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import PurePath
from typing import Any, TypeVar

from duoscope.data.privacy.pseudonyms import key_for_reading, keyed_hash
from duoscope.errors import DuoscopeError
from duoscope.host.workspace import home
from duoscope.storage.job_storage import storage

Tree = TypeVar("Tree")

#: A setting that is a path or an address, or a feature that names an exported network by one.
_LOCATION = re.compile(r"(?P<feature>network/)?(?P<path>(?:/|s3://).+)", re.DOTALL)
#: Reading a job file puts the file's own folder before what looks like a relative path.
_HIDDEN = re.compile(r"(?:^/.*/)?private:(?P<hash>[0-9a-f]{20})(?=/)")
#: The folders of a path within a sentence. Any but the first may have spaces between its words.
_FOLDERS_IN_TEXT = re.compile(r"""(?:(?<![^\s'"`(\[=])/|s3://)[^\s/'"]+/(?:[^\s/'",;:]+(?: [^\s/'",;:]+){0,3}/)*""")
#: Stands for the workspace in a noted folder, since a workspace may be moved.
_WORKSPACE = "$DUOSCOPE_HOME"


def hide_paths(settings: Tree) -> Tree:
    """Return a copy of a tree of settings in which each absolute path shows only its last name."""
    return _map_texts(settings, _hidden)


def restore_paths(settings: Tree) -> Tree:
    """Undo `hide_paths`, or refuse if it was done in another workspace."""
    return _map_texts(settings, _restored)


def public_name(model: str) -> str:
    """Return a model's name without the folders above it. An export is named by its path."""
    return PurePath(model).name or model


def without_folders(text: str) -> str:
    """Return a message in which each absolute path is cut down to its last name."""
    return _FOLDERS_IN_TEXT.sub("", text)


def _map_texts(tree: Any, change: Callable[[str, str], str], key: str = "") -> Any:
    """Copy a tree, giving `change` each text or path in it with its dotted key."""
    if isinstance(tree, Mapping):
        return {name: _map_texts(value, change, f"{key}.{name}".lstrip(".")) for name, value in tree.items()}
    if isinstance(tree, list | tuple):
        return [_map_texts(value, change, key) for value in tree]
    if isinstance(tree, str | PurePath):
        changed = change(key, str(tree))
        return tree if changed == str(tree) else changed
    return tree


def _hidden(key: str, text: str) -> str:
    match = _LOCATION.fullmatch(text)
    if match is None or key.endswith("_pattern"):  # a regular expression may begin with a slash too
        return text
    folder, name = posixpath.split(match["path"].rstrip("/"))
    if folder == "s3:":  # a whole bucket
        folder = "s3:/"
    if PurePath(folder).is_relative_to(home()):
        folder = _WORKSPACE + folder.removeprefix(str(home()))
    folder_hash = keyed_hash(f"folder {folder}", key_for_reading())
    with suppress(DuoscopeError, OSError):  # a model can be exported from a read-only workspace
        if storage("sources").read(folder_hash) is None:
            storage("sources").write(folder_hash, folder.encode(errors="surrogateescape"))
    return f"{match['feature'] or ''}private:{folder_hash}/{name}"


def _restored(key: str, text: str) -> str:
    match = _HIDDEN.search(text)
    if match is None:
        return text
    noted = storage("sources").read(match["hash"])
    if noted is None:
        raise DuoscopeError(
            f"Only the workspace that ran the job knows where its {key or 'data'}, '{posixpath.basename(text)}', is. "
            "Give the path yourself: as the command's data, or for a job file with --set KEY=PATH."
        )
    folder = noted.decode(errors="surrogateescape")
    if folder.startswith(_WORKSPACE):
        folder = str(home()) + folder.removeprefix(_WORKSPACE)
    return text[: match.start()] + ("" if folder == "/" else folder) + text[match.end() :]
