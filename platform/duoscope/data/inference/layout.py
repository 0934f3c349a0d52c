"""Telling which kind of collection a path holds."""

import posixpath
from collections import Counter
from collections.abc import Sequence

import numpy as np

from duoscope.config.jobs.base import DataSettings, Layout
from duoscope.data.images.decode import SUFFIXES, has_image_suffix
from duoscope.data.inference.in_paths.folder_levels import FolderRoles
from duoscope.data.inference.in_paths.folders import agree
from duoscope.data.inference.in_tables.manifests import find_manifests, find_shards
from duoscope.data.inference.plan import Plan
from duoscope.data.sources import records, roco
from duoscope.data.sources.manifests import Manifest
from duoscope.data.sources.paths import find_in_paths
from duoscope.data.sources.read import chosen_columns, roco_files, xml_files
from duoscope.data.sources.source import Source
from duoscope.data.tables import read as table_formats
from duoscope.data.tables.grid import texts
from duoscope.errors import DuoscopeError
from duoscope.storage import files

_PACKED = (".tar", ".gz", ".tgz", ".bz2", ".xz", ".7z", ".rar")
_READABLE = (".csv", ".tsv", ".xlsx", ".jsonl", ".parquet", ".zip")


def asks_for_a_table(data: DataSettings) -> bool:
    """Whether the user gave a setting that only a table or XML records can honour."""
    names_one = any(data.columns.values()) or data.manifest or data.join or data.images
    return bool(names_one) or data.layout not in ("auto", "folders")


def choose_for_file(plan: Plan, source: Source) -> None:
    path = source.path
    suffix = files.suffix(path)
    found: Layout
    if suffix in records.SUFFIXES:
        found = "xml"
    elif roco.is_captions(path):
        found = "roco"
    elif suffix in table_formats.SUFFIXES | table_formats.UNREAD_SUFFIXES:
        found = "manifest"
    elif suffix == ".npz":
        found = "arrays"
    elif source.name.upper() == "DICOMDIR":
        found = "dicomdir"
    elif suffix in _PACKED and not has_image_suffix(path):
        raise DuoscopeError(f"{path} cannot be read in place, as a zip can. Unpack it, and give the folder.")
    else:
        raise DuoscopeError(f"{path} is not a collection. Give a folder, a zip, or a manifest such as a CSV file.")
    if plan.data.layout not in ("auto", found):
        raise DuoscopeError(f"data.layout is {plan.data.layout}, but {path} is one file. Remove the setting.")
    plan.set(layout=found)


def choose_for_folder(plan: Plan, source: Source) -> None:
    """Captions, articles or tables in the folder describe its images. With none, the folders do."""
    data = plan.data
    listing = source.listing
    if data.layout in ("auto", "manifest") and data.manifest:
        plan.set(layout="manifest")
    elif data.layout == "auto" and roco_files(source):
        plan.set(layout="roco")
    elif data.layout in ("auto", "manifest") and source.image_listing.images and find_manifests(plan, source):
        plan.set(layout="manifest")
    elif data.layout == "auto" and records.xml_kind(listing, xml_files(source), chosen_columns(data)):
        plan.set(layout="xml")
    elif data.layout in ("auto", "manifest") and not listing.images and find_shards(plan, source):
        plan.set(layout="manifest")
    elif data.layout == "auto" and not listing.images and listing.ending_in(".npz"):
        plan.set(layout="arrays")
    elif data.layout == "manifest":
        raise DuoscopeError(f"No table in {source.root} names its images. Name one with --set data.manifest=NAME.")
    elif data.layout in ("auto", "folders"):
        plan.set(layout="folders")
        if not listing.images:
            refusal = f"{source.root} holds no images ({', '.join(sorted(SUFFIXES))})."
            raise DuoscopeError(" ".join([refusal, *notes_on_other_files(source)]))


def count_other_files(source: Source, used: Sequence[str] = ()) -> str:
    """The folder's files that are neither images nor among the `used`, by their suffixes: `2 .csv, 1 .pdf`."""
    counts = Counter(files.suffix(name) or "without an extension" for name in _other_files(source, used))
    return ", ".join(f"{count:,} {suffix}" for suffix, count in counts.most_common(6))


def notes_on_other_files(source: Source, used: Sequence[str] = ()) -> list[str]:
    counted = count_other_files(source, used)
    notes = [f"Files that are not images were passed over: {counted}."] if counted else []
    readable = [name for name in _other_files(source, used) if files.suffix(name) in _READABLE]
    if readable:
        notes.append(f"To read a manifest or a zip, give its own path, such as {source.listing.location(readable[0])}.")
    return notes


def _other_files(source: Source, used: Sequence[str]) -> list[str]:
    return sorted(set(source.listing.others) - set(used))


def settle_unlisted(plan: Plan, manifest: Manifest, roles: FolderRoles) -> None:
    """A folder's images that a labelled table leaves out, such as a competition's test set, are no items.

    They are where the table has no labels, or the same ones as the class folders, or is Hugging Face's `metadata`.
    """
    if plan.data.unlisted is not None or not manifest.source.is_folder or manifest.grid.embedded:
        return
    named = manifest.columns(plan.data)
    is_metadata = all(posixpath.basename(name).startswith("metadata.") for name in plan.data.manifest)
    if is_metadata and named.headers.get("image") == ["file_name"]:
        plan.set(unlisted=True)
        return
    unlisted = "label" not in named.columns or not plan.needs_labels
    if not unlisted and roles.label and roles.has_classes:
        located = manifest.located(plan.data)
        folders = texts(find_in_paths(roles.label.pattern, located.paths))
        unlisted = agree(named.columns["label"].take(np.array(located.positions, int)), folders)
    plan.set(unlisted=unlisted)

    # The items are then those of the class folders, and keep the ids that they have without the table.
    has_text = "caption" in named.columns or "title" in named.columns
    if unlisted and roles.has_classes and not has_text and "id" in named.columns and plan.is_open("id"):
        plan.set_column("id", None)
