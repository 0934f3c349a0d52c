"""Closing a plan: refusing the settings that had no effect, and saying what the rules left unsaid."""

import posixpath

from duoscope.config.jobs.base import as_option
from duoscope.data.collection import Collection
from duoscope.data.inference.folder_levels import FolderRoles
from duoscope.data.inference.layout import other_files
from duoscope.data.inference.path_labels import other_labels_note
from duoscope.data.inference.plan import Plan, Topic
from duoscope.data.sources import records
from duoscope.data.sources.paths import glob_matcher
from duoscope.data.sources.read import Items, chosen_columns, xml_files
from duoscope.data.sources.source import Source
from duoscope.data.tables import in_memory
from duoscope.errors import DuoscopeError

_LAYOUTS = {
    "folders": "the image files in the folder",
    "roco": "ROCO's captions, and the images that they name",
    "xml": "the XML files, and the images that they name",
    "arrays": "the arrays of the .npz file",
    "dicomdir": "the files that the DICOMDIR lists",
}
_TOPICS: dict[str, Topic] = {"caption": "text", "label": "labels", "group": "groups", "split": "splits"}


def check_settings_had_effect(plan: Plan, source: Source, items: Items) -> None:
    """A setting that changes nothing is a mistake, and the user would go on believing that it was honoured."""
    given = plan.given
    layout = plan.data.layout
    idle = {}
    if layout != "manifest":
        reason = (
            f"no table in {source.path} is read"
            if layout != "folders"
            else f"no table in {source.path} is read: only its folders are"
        )
        idle.update({name: reason for name in ("manifest", "images", "join") if getattr(given, name)})
        has_elements = (
            layout == "xml" and records.xml_kind(source.listing, xml_files(source), chosen_columns(given)) != "articles"
        )
        if not has_elements:
            idle.update({f"columns.{name}": reason for name, choice in given.columns.items() if choice})
    elif given.columns.get("record"):
        idle["columns.record"] = "it names an XML element, and this is a table"
    if given.manifest and not source.is_folder:
        idle["manifest"] = f"{source.path} is not a folder"
    if given.join_on and not plan.data.join:
        idle["join_on"] = "data.join names no table"
    is_from_memory = posixpath.basename(source.root) == in_memory.FOLDER  # its `images` is only the working folder
    if given.images and not is_from_memory and not items.collection.has("image").any():
        idle["images"] = "no column names a file there"
    if given.unlisted is not None and layout not in ("manifest", "roco", "xml"):
        idle["unlisted"] = "no table lists the images"
    for column in ("label", "group", "split"):
        if getattr(given, f"{column}_pattern") and given.columns.get(column) and items.collection.has(column).all():
            idle[f"{column}_pattern"] = f"data.columns.{column} gives every item its {column}"
    for name in ("include", "exclude"):
        for glob in getattr(given, name) or []:
            if not any(map(glob_matcher([glob]), source.image_listing.images)):
                example = f", such as {source.image_listing.images[0]}" if source.image_listing.images else ""
                idle[name] = f"'{glob}' matches the path of no image{example}"
    for name, reason in idle.items():
        raise DuoscopeError(f"data.{name} has no effect, since {reason}. Mend it or remove it.")


def summarise(plan: Plan, source: Source, items: Items, collection: Collection, roles: FolderRoles) -> None:
    """Give every topic its evidence."""
    data = plan.data
    if data.layout in _LAYOUTS:
        plan.state("images", _LAYOUTS[data.layout])
    for column, topic in _TOPICS.items():
        pattern = getattr(plan.given, f"{column}_pattern", None)
        if pattern:
            plan.state(topic, f"what {pattern} finds in the images' paths")
        elif not plan.findings(topic) and collection.has(column).any():
            plan.state(
                topic, "the .txt files beside the images" if data.caption_files else "the collection's own files"
            )
    if not collection.has("label").any() and not plan.findings("labels"):
        _explain_no_labels(plan, roles)
    is_from_paths = not items.collection.has("label").any() and not plan.given.label_pattern
    if is_from_paths and plan.needs_labels and not plan.is_unset("label"):
        note = other_labels_note(items.paths, roles, has_labels=data.label_pattern is not None)
        plan.notes += [note] if note else []

    if not source.is_folder:
        return
    images = source.image_listing.images
    if plan.given.include or plan.given.exclude:
        plan.state(
            "passed_over", f"{len(images) - len(source.selected_images(plan.given)):,} images that the globs leave out"
        )
    if data.layout == "manifest" and not data.unlisted and images:
        unlisted = len(set(source.selected_images(data)).difference(items.paths))
        if unlisted:
            plan.guess(
                "passed_over",
                f"{unlisted:,} images that no table lists; {as_option('data.unlisted', 'true')} adds them",
            )
    if data.layout in ("folders", "manifest"):
        used = [*data.manifest, str(data.join).removeprefix(f"{source.root}/")] if data.layout == "manifest" else []
        used += source.listing.ending_in(".txt") if data.caption_files else []
        notes = other_files(source, used)
        if notes:
            plan.state("passed_over", notes[0].partition(": ")[2].removesuffix("."))
        if data.layout == "folders":
            plan.notes += notes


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
