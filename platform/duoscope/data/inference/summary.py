"""Closing a plan: refusing the settings that had no effect, and saying what the rules left unsaid."""

import posixpath
from collections.abc import Iterator

from duoscope.config.jobs.base import Column, DataSettings, as_option
from duoscope.data.collection import Collection
from duoscope.data.inference.in_paths.folder_levels import FolderRoles
from duoscope.data.inference.in_paths.folders import Draft
from duoscope.data.inference.in_paths.other_labels import other_labels_note
from duoscope.data.inference.layout import count_other_files, notes_on_other_files
from duoscope.data.inference.plan import Plan, Topic
from duoscope.data.sources import records
from duoscope.data.sources.manifests import Manifest
from duoscope.data.sources.paths import glob_matcher
from duoscope.data.sources.read import Items, chosen_columns, xml_files
from duoscope.data.sources.source import Source
from duoscope.data.tables import in_memory
from duoscope.data.tables.headers import as_list
from duoscope.errors import DuoscopeError

_LAYOUTS = {
    "folders": "the image files in the folder",
    "roco": "ROCO's captions, and the images that they name",
    "xml": "the XML files, and the images that they name",
    "arrays": "the arrays of the .npz file",
    "dicomdir": "the files that the DICOMDIR lists",
}
_TOPICS: dict[Column, Topic] = {"caption": "text", "label": "labels", "group": "groups", "split": "splits"}
_TABLES_NAMED = 5

#: A setting's name, and why it had no effect.
Idle = tuple[str, str]


def check_settings_had_effect(plan: Plan, source: Source, items: Items) -> None:
    """A setting that changes nothing is a mistake, and the user would go on believing that it was honoured."""
    for name, reason in (*_idle_table_settings(plan, source, items), *_idle_path_settings(plan, source, items)):
        raise DuoscopeError(f"data.{name} has no effect, since {reason}. Mend it or remove it.")


def _idle_table_settings(plan: Plan, source: Source, items: Items) -> Iterator[Idle]:
    given = plan.given
    layout = plan.data.layout
    if layout != "manifest":
        reason = f"no table in {source.path} names its images" if given.layout == "auto" else f"the layout is {layout}"
        yield from ((name, reason) for name in ("manifest", "images", "join") if getattr(given, name))
        if not _has_xml_records(plan.data, source):
            yield from ((f"columns.{name}", reason) for name, choice in given.columns.items() if choice)
    elif given.columns.get("record"):
        yield "columns.record", "it names an XML element, and this is a table"
    if given.manifest and not source.is_folder:
        yield "manifest", f"{source.path} is not a folder"
    if given.join_on and not given.join:
        yield "join_on", "data.join names no table"
    is_from_memory = posixpath.basename(source.root) == in_memory.FOLDER  # its `images` is only the working folder
    if given.images and not is_from_memory and not items.collection.has("image").any():
        yield "images", "no column names a file there"
    if given.unlisted is not None and layout not in ("manifest", "roco", "xml"):
        yield "unlisted", "no table lists the images"


def _has_xml_records(data: DataSettings, source: Source) -> bool:
    if data.layout != "xml":
        return False
    return records.xml_kind(source.listing, xml_files(source), chosen_columns(data)) != "articles"


def _idle_path_settings(plan: Plan, source: Source, items: Items) -> Iterator[Idle]:
    given = plan.given
    for column in _TOPICS:
        is_given = column in given.columns and getattr(given, f"{column}_pattern", None)
        if is_given and given.columns[column] and items.collection.has(column).all():
            yield f"{column}_pattern", f"data.columns.{column} gives every item its {column}"
    globs = [*(("include", glob) for glob in given.include), *(("exclude", glob) for glob in given.exclude or [])]
    if not globs or any(path and path.startswith(("/", "..")) for path in items.paths):  # beyond what is listed
        return
    images = source.image_listing.images
    for name, glob in globs:
        if not any(map(glob_matcher([glob]), images)):
            example = f", such as {images[0]}" if images else ""
            yield name, f"'{glob}' matches the path of no image{example}"


def state_columns(plan: Plan, manifest: Manifest) -> None:
    """Say where the manifest's columns come from, and write the documented headers into the plan too."""
    named = manifest.columns(plan.data)
    located = manifest.located(plan.data)
    tables = ", ".join(plan.data.manifest[:_TABLES_NAMED]) or manifest.source.name
    if plan.data.join:
        tables += f", joined with {plan.data.join.name}"
    if "image" not in named.headers:
        plan.state("images", f"none: {tables} holds text alone")
    else:
        is_plain = located.as_written and not manifest.source.is_folder and not plan.data.join
        tell = plan.state if is_plain else plan.guess
        tell("images", f"the column '{named.headers['image'][0]}' of {tables}: {located.rule}")
    if located.excluded:
        plan.state("passed_over", f"{located.excluded:,} rows whose images are excluded")
    if any(manifest.splits_by_name()) and "split" not in named.headers and not plan.is_unset("split"):
        plan.state("splits", "the tables' names")

    for column, topic in {"title": "text", **_TOPICS}.items():
        headers = as_list(plan.data.columns.get(column)) or named.headers.get(column, [])
        was_inferred = column in plan.data.columns and column not in plan.given.columns
        if headers and not was_inferred:
            plan.state(topic, " and ".join(f"the column '{header}'" for header in headers))
    for column in ("id", "image", "title", *_TOPICS):
        if column not in plan.data.columns and len(named.headers.get(column, [])) == 1:
            plan.set_column(column, named.headers[column][0])


def summarise(draft: Draft, source: Source, collection: Collection) -> None:
    """Give every topic its evidence."""
    plan = draft.plan
    if plan.data.layout in _LAYOUTS:
        plan.state("images", _LAYOUTS[plan.data.layout])
    if plan.given.caption_files:
        plan.state("text", "the .txt files named like the images")
    for column, topic in _TOPICS.items():
        if getattr(plan.given, f"{column}_pattern", None):
            plan.state(topic, f"what data.{column}_pattern finds in the images' paths")
        elif not plan.findings(topic) and collection.has(column).any():
            plan.state(topic, "the collection's own files")
    if not collection.has("label").any() and not plan.findings("labels"):
        _explain_no_labels(plan, draft.roles)
    _offer_other_labels(draft)
    if source.is_folder:
        _count_passed_over(plan, source, draft.items)


def _explain_no_labels(plan: Plan, roles: FolderRoles) -> None:
    if plan.is_unset("label") or not plan.needs_labels:
        plan.state("labels", "none")
    elif roles.label and roles.has_classes:
        option = as_option("data.label_pattern", roles.label.pattern)
        plan.guess("labels", f"none, so a model will not classify; to take {roles.label.finding}, give {option}")
    elif roles.not_classes:
        plan.guess("labels", f"none, so a model will not classify: {roles.not_classes}")
    else:
        plan.guess("labels", "none, so a model will search but not classify")


def _offer_other_labels(draft: Draft) -> None:
    plan = draft.plan
    is_settled = draft.items.collection.has("label").any() or plan.given.label_pattern or plan.is_unset("label")
    if is_settled or not plan.needs_labels:
        return
    finer = [pattern for pattern in draft.roles.finer_labels if pattern != plan.data.group_pattern]
    note = other_labels_note(draft.items.paths, finer, has_labels=plan.data.label_pattern is not None)
    if note:
        plan.notes.append(note)


def _count_passed_over(plan: Plan, source: Source, items: Items) -> None:
    data = plan.data
    if plan.given.include or plan.given.exclude:
        left_out = len(source.image_listing.images) - len(source.selected_images(plan.given))
        plan.state("passed_over", f"{left_out:,} images that the globs leave out")
    if data.layout not in ("folders", "manifest"):
        return
    used = [*data.manifest, str(data.join).removeprefix(f"{source.root}/")]
    if data.caption_files:
        used += source.listing.ending_in(".txt")
    other_files = count_other_files(source, used)
    if other_files:
        plan.state("passed_over", f"other files ({other_files})")
    if data.layout == "folders":
        plan.notes += notes_on_other_files(source, used)
    elif not data.unlisted:
        unlisted = len(set(source.selected_images(data)).difference(items.paths))
        if unlisted:
            option = as_option("data.unlisted", "true")
            plan.guess("passed_over", f"{unlisted:,} images that no table lists, which you can add with {option}")
