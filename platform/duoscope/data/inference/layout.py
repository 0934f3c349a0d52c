"""Telling which kind of collection a path holds."""

import posixpath
from collections import Counter

import pyarrow.compute as pc

from duoscope.config.jobs.base import Column, DataSettings, Layout
from duoscope.data.images.decode import SUFFIXES, has_image_suffix
from duoscope.data.inference import tables
from duoscope.data.inference.folder_levels import FolderRoles
from duoscope.data.inference.plan import Plan, Topic
from duoscope.data.sources import records, roco
from duoscope.data.sources.manifests import Manifest
from duoscope.data.sources.paths import find_in_paths
from duoscope.data.sources.read import chosen_columns, roco_files, xml_files
from duoscope.data.sources.source import Source
from duoscope.data.tables import read as table_formats
from duoscope.data.tables.grid import Texts, texts
from duoscope.data.tables.headers import as_list
from duoscope.errors import DuoscopeError
from duoscope.storage import files

_PACKED = (".tar", ".gz", ".tgz", ".bz2", ".xz", ".7z", ".rar")
_TOPICS: dict[Column, Topic] = {
    "caption": "text",
    "title": "text",
    "label": "labels",
    "group": "groups",
    "split": "splits",
}


def asks_for_a_table(data: DataSettings) -> bool:
    """Whether the user gave a setting that only a table or XML records can honour."""
    return bool(any(data.columns.values()) or data.manifest or data.join or data.images) or data.layout not in (
        "auto",
        "folders",
    )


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
    elif data.layout in ("auto", "manifest") and source.image_listing.images and tables.find_manifests(plan, source):
        plan.set(layout="manifest")
    elif data.layout == "auto" and records.xml_kind(listing, xml_files(source), chosen_columns(data)):
        plan.set(layout="xml")
    elif data.layout in ("auto", "manifest") and not listing.images and tables.find_shards(plan, source):
        plan.set(layout="manifest")
    elif data.layout == "auto" and not listing.images and listing.ending_in(".npz"):
        plan.set(layout="arrays")
    elif data.layout == "manifest":
        raise DuoscopeError(f"No table in {source.root} names its images. Name one with --set data.manifest=NAME.")
    elif data.layout in ("auto", "folders"):
        plan.set(layout="folders")
        if not listing.images:
            refusal = f"{source.root} holds no images ({', '.join(sorted(SUFFIXES))})."
            raise DuoscopeError(" ".join([refusal, *other_files(source, [])]))


def other_files(source: Source, used: list[str]) -> list[str]:
    """Notes on the folder's files that are neither images nor among the `used`."""
    others = sorted(set(source.listing.others) - set(used))
    notes = []
    if others:
        counts = Counter(files.suffix(name) or "without an extension" for name in others).most_common(6)
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in counts)
        notes.append(f"Files that are not images were passed over: {kinds}.")
    readable = [
        name for name in others if files.suffix(name) in (".csv", ".tsv", ".xlsx", ".jsonl", ".parquet", ".zip")
    ]
    if readable and not used:
        notes.append(f"To read a manifest or a zip, give its own path, such as {source.listing.location(readable[0])}.")
    return notes


def agree(labels: Texts, folders: Texts) -> bool:
    """Whether the labels are the folders' names, in every row that has both."""
    return bool(pc.all(pc.equal(pc.utf8_lower(labels), pc.utf8_lower(folders))).as_py())


def settle_unlisted(plan: Plan, manifest: Manifest, roles: FolderRoles) -> None:
    """A folder's images that a labelled table leaves out, such as a competition's test set, are no items.

    They are where the table has no labels, or the same ones as the class folders, or is Hugging Face's `metadata`.
    """
    if plan.data.unlisted is not None or not manifest.source.is_folder or manifest.grid.embedded:
        return
    named = manifest.columns(plan.data)
    is_metadata = all(posixpath.basename(name).startswith("metadata.") for name in plan.data.manifest)
    if (
        "label" not in named.columns
        or not plan.needs_labels
        or (is_metadata and named.headers.get("image") == ["file_name"])
    ):
        plan.set(unlisted=True)
    elif roles.label and roles.has_classes:
        located = manifest.located(plan.data)
        folders = texts(find_in_paths(roles.label.pattern, located.paths))
        plan.set(unlisted=agree(named.columns["label"].take(located.positions), folders))
    else:
        plan.set(unlisted=False)
    has_text = "caption" in named.columns or "title" in named.columns
    if (
        plan.data.unlisted
        and roles.has_classes
        and not has_text
        and not is_metadata
        and plan.is_open("id")
        and "id" in named.columns
    ):
        plan.set_column("id", None)  # the items are those of the class folders, with or without the table beside them


def state_columns(plan: Plan, manifest: Manifest) -> None:
    """Say where the manifest's columns come from, and write the documented headers into the plan too."""
    named = manifest.columns(plan.data)
    located = manifest.located(plan.data)
    names = ", ".join(
        posixpath.basename(table) if not plan.data.manifest else table.removeprefix(f"{manifest.source.root}/")
        for table in manifest.tables[:5]
    )
    if plan.data.join:
        names += f", joined with {plan.data.join.name}"
    if "image" in named.headers:
        finding = f"the column '{named.headers['image'][0]}' of {names}: {located.rule}"
        is_plain = located.as_written and not manifest.source.is_folder
        (plan.state if is_plain else plan.guess)("images", finding)
    else:
        plan.state("images", f"none: {names} holds text alone")
    if located.excluded:
        plan.state("passed_over", f"{located.excluded:,} rows whose images are excluded")
    if any(manifest.splits_by_name()) and "split" not in named.headers and not plan.is_unset("split"):
        plan.state("splits", "the tables' names")

    for column, topic in _TOPICS.items():
        headers = as_list(plan.data.columns.get(column)) or named.headers.get(column, [])
        if headers and not any(
            f"'{headers[0]}'" in finding or "one-hot" in finding for finding in plan.findings(topic)
        ):
            plan.state(topic, " and ".join(f"the column '{header}'" for header in headers))
    for column in ("id", "image", *_TOPICS):
        if column not in plan.data.columns and len(named.headers.get(column, [])) == 1:
            plan.set_column(column, named.headers[column][0])
