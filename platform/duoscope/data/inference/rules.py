"""The rules in their order: from a path to a plan, and to the collection that the plan reads.

Each rule looks at the files, may add ordinary settings to the plan, and gives its evidence. The readers in `sources`
see nothing but those settings.
"""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow.compute as pc

from duoscope.config.jobs.base import DataSettings, as_option
from duoscope.data.collection import COLUMNS, DIGEST, ROW, Collection
from duoscope.data.inference import columns, groups, labels, layout
from duoscope.data.inference.folder_levels import FolderRoles, find_folder_roles
from duoscope.data.inference.masks import pass_over_masks
from duoscope.data.inference.plan import Plan
from duoscope.data.inference.summary import check_settings_had_effect, summarise
from duoscope.data.row_checks import merge_repeated_rows, row_problems
from duoscope.data.sources.folders import caption_files
from duoscope.data.sources.manifests import Manifest
from duoscope.data.sources.paths import find_in_paths
from duoscope.data.sources.read import Items, complete, read_items, read_manifest_items
from duoscope.data.sources.source import Source
from duoscope.data.tables.grid import Texts, count_distinct, texts
from duoscope.data.tables.read import read_text
from duoscope.errors import DuoscopeError


@dataclass(frozen=True)
class _Reading:
    """A layout's items, with the plan that read them."""

    plan: Plan
    items: Items
    roles: FolderRoles
    #: False for a manifest that was given by name and has full paths: its folders are then no labels and no splits.
    takes_from_folders: bool = True


def plan_and_read(data: DataSettings, *, needs_labels: bool = True) -> tuple[Plan, Collection]:
    """Work out the settings that `data` leaves open, and read the collection with them."""
    source = Source(data)
    plan = Plan(given=data, data=data, needs_labels=needs_labels)
    if source.is_folder:
        pass_over_masks(plan, source)
        reading = _read_folder(plan, source)
    else:
        layout.choose_for_file(plan, source)
        reading = _read_layout(plan, source)
    collection = _complete(reading, source)
    check_settings_had_effect(reading.plan, source, reading.items)
    summarise(reading.plan, source, reading.items, collection, reading.roles)
    return reading.plan, collection.noting(*reading.plan.notes)


def _complete(reading: _Reading, source: Source) -> Collection:
    """Apply the rules about paths, and read what they add."""
    if reading.takes_from_folders:
        _take_labels_from_folders(reading)
        _take_splits_from_folders(reading)
    _find_groups(reading, source)
    _find_caption_files(reading, source)
    return complete(reading.items, source, reading.plan.data)


def _read_folder(plan: Plan, source: Source) -> _Reading:
    """Read what describes the folder's images. If that cannot be used, class folders are read without it."""
    described = plan.copy()
    try:
        layout.choose_for_folder(described, source)
        reading = _read_layout(described, source)
    except DuoscopeError as error:
        if described.data.layout == "folders" or not source.listing.images or layout.asks_for_a_table(plan.given):
            raise
        if plan.needs_labels and not _roles_or_none(source, source.selected_images(plan.data)).has_classes:
            raise DuoscopeError(f"{error}\nTo read the images alone: {as_option('data.layout', 'folders')}") from None
        return _read_folders_alone(plan, source, str(error))
    if layout.asks_for_a_table(plan.given):
        return reading
    reason = _why_folders_are_better(reading, source)
    if reason:
        return _read_folders_alone(plan, source, reason)
    return _read_folders_alone(plan, source) if _repeats_the_folders(reading, plan, source) else reading


def _read_folders_alone(plan: Plan, source: Source, reason: str | None = None) -> _Reading:
    alone = plan.copy()
    alone.set(layout="folders")
    if reason:
        alone.notes.append(f"Only the folders were read. {reason}")
    return _read_layout(alone, source)


def _repeats_the_folders(reading: _Reading, plan: Plan, source: Source) -> bool:
    """Whether a manifest says just what the class folders do, so that it need not change the items or their order."""
    described = reading.items.collection
    extra = set(described.table.column_names) - {*COLUMNS, ROW, DIGEST, "original_id"}
    if (
        reading.plan.data.layout != "manifest"
        or not reading.roles.has_classes
        or extra
        or described.has("caption").any()
    ):
        return False
    try:
        readings = [replace(reading, plan=reading.plan.copy()), _read_folders_alone(plan, source)]
    except DuoscopeError:
        return False
    first, second = (_complete(each, source).table.select(COLUMNS).sort_by("image") for each in readings)
    return first.equals(second)


def _read_layout(plan: Plan, source: Source) -> _Reading:
    if plan.data.layout == "manifest":
        return _read_manifest(plan, source)
    items = read_items(source, plan.data)
    if plan.data.layout != "folders":
        roles = _roles_or_none(source, items.paths)
    elif plan.needs_labels and plan.is_open("label"):
        roles = find_folder_roles(source, items.paths)
    else:
        roles = _roles_or_none(source, items.paths)
    return _Reading(plan, items, roles, takes_from_folders=source.is_folder)


def _read_manifest(plan: Plan, source: Source) -> _Reading:
    manifest = Manifest(source, plan.data)
    columns.respell_choices(plan, manifest)
    has_full_paths = columns.has_full_paths(plan, manifest)
    if not source.is_folder and not has_full_paths and not plan.is_unset("image"):
        pass_over_masks(plan.copy() if _lists_no_images(plan, manifest) else plan, source)
    columns.find_image_column(plan, manifest)
    columns.doubt_documented_headers(plan, manifest)
    columns.find_split_column(plan, manifest)
    columns.find_text_column(plan, manifest)

    located = manifest.located(plan.data)
    takes_from_folders = source.is_folder or not located.as_written
    has_paths = not manifest.grid.embedded
    roles = _roles_or_none(
        source, source.selected_images(plan.data) if source.is_folder else located.paths if has_paths else []
    )
    labels.find_label_column(
        plan, manifest, _folder_levels_of_rows(manifest, plan, roles) if takes_from_folders else []
    )
    labels.find_uncertain_label(plan, manifest)
    groups.find_group_column(plan, manifest, roles)
    layout.settle_unlisted(plan, manifest, roles)
    layout.state_columns(plan, manifest)
    return _Reading(plan, read_manifest_items(manifest, plan.data), roles, takes_from_folders)


def _lists_no_images(plan: Plan, manifest: Manifest) -> bool:
    return not plan.data.columns.get("image") and not columns.columns_naming_images(manifest.source, manifest.grid)


def _roles_or_none(source: Source, paths: Sequence[str | None]) -> FolderRoles:
    """Where something else describes the images, folders that make no sense are no reason to stop."""
    try:
        return find_folder_roles(source, paths)
    except DuoscopeError:
        return FolderRoles()


def _folder_levels_of_rows(manifest: Manifest, plan: Plan, roles: FolderRoles) -> list[Texts]:
    """For each row of the manifest, its image's class folder, and then its folder on each finer level."""
    if not roles.label or not roles.has_classes:
        return []
    located = manifest.located(plan.data)
    levels = []
    for pattern in (roles.label.pattern, *roles.finer_labels):
        by_row = dict(zip(located.positions, find_in_paths(pattern, located.paths), strict=True))
        levels.append(texts(map(by_row.get, range(len(manifest.grid)))))
    return levels if count_distinct(levels[0]) > 1 else []


def _why_folders_are_better(reading: _Reading, source: Source) -> str | None:
    """A reason to set aside tables or captions that were found in the folder and not asked for."""
    plan = reading.plan
    items = reading.items
    if plan.data.layout not in ("manifest", "roco", "xml") or not any(items.paths):
        return None
    images = set(source.selected_images(plan.data))
    name = ", ".join(plan.data.manifest) or ("the XML records" if plan.data.layout == "xml" else "ROCO's captions")
    listed = [posixpath.normpath(path) for path in items.paths[: len(items.paths) - items.unlisted] if path]
    found = len(images.intersection(listed))
    if images and not found:
        return f"None of their images is named in {name}."
    if plan.data.layout != "manifest":
        return None

    collection = items.collection
    has_labels = collection.has("label").any()
    has_facts = has_labels or any(collection.has(column).any() for column in ("caption", "title", "group", "split"))
    choice = f"To read it all the same: {as_option('data.manifest', plan.data.manifest)}"
    if not has_facts and (found < len(images) or found < len(listed) or reading.roles.has_classes):
        return f"{name} gives no label, text or group. {choice}"
    if not reading.roles.has_classes and plan.needs_labels:
        return None
    if found < 0.9 * len(images) and not plan.data.unlisted:
        return f"{name} lists only {found:,} of the {len(images):,} images. {choice}"
    if found < len(set(listed)) and not (has_labels or collection.has("group").any()):
        return f"{name} lists {len(set(listed)) - found:,} images that are not here. {choice}"
    problems = row_problems(merge_repeated_rows(collection))
    return f"{name} cannot be used: {problems[0].message}." if problems else None


def _take_labels_from_folders(reading: _Reading) -> None:
    """Class folders give the labels that are missing, unless they would be mixed with labels of another kind."""
    plan = reading.plan
    rule = reading.roles.label
    if rule is None or plan.is_unset("label") or plan.data.label_pattern:
        return
    if plan.data.layout != "folders":
        given = reading.items.collection.table["label"]
        if not reading.roles.has_classes or not given.null_count:
            return
        found = texts(find_in_paths(rule.pattern, reading.items.paths))
        if given.null_count < len(given) and not layout.agree(given, found):
            return
        if given.null_count == len(given) and count_distinct(found) < 2:
            return
    plan.set(label_pattern=rule.pattern)
    plan.state("labels", rule.finding)


def _take_splits_from_folders(reading: _Reading) -> None:
    plan = reading.plan
    rule = reading.roles.split
    if rule is None or plan.is_unset("split") or plan.data.split_pattern:
        return
    if plan.data.layout != "folders":
        # A table of the images in `train/` is all the data there is, and must still give rows to test on.
        found = set(filter(None, find_in_paths(rule.pattern, reading.items.paths)))
        if len(found) < 2 or not reading.items.collection.table["split"].null_count:
            return
    plan.set(split_pattern=rule.pattern)
    plan.state("splits", rule.finding)


def _find_groups(reading: _Reading, source: Source) -> None:
    plan = reading.plan
    collection = reading.items.collection
    if not plan.may_find("group") or collection.has("group").any():
        return
    known_labels = collection.table["label"]
    if plan.data.label_pattern:
        known_labels = pc.coalesce(known_labels, texts(find_in_paths(plan.data.label_pattern, reading.items.paths)))
    roles = (
        reading.roles
        if reading.takes_from_folders or (reading.roles.group and reading.roles.group.is_certain)
        else FolderRoles()
    )
    groups.find_groups_in_paths(plan, source, reading.items.paths, known_labels, roles)


def _find_caption_files(reading: _Reading, source: Source) -> None:
    """`NAME.txt` for most images holds their captions, unless it holds numbers, as a file of boxes does."""
    plan = reading.plan
    if not source.is_folder or plan.data.caption_files is not None or not plan.is_open("caption"):
        return
    if reading.items.collection.has("caption").any():
        return
    found = list(filter(None, caption_files(source.image_listing, reading.items.paths)))
    if not found or 2 * len(found) < len(reading.items.paths):
        return
    try:
        sample = " ".join(read_text(location) for location in found[:: -(-len(found) // 10)])
    except DuoscopeError:
        return
    if sum(map(str.isalpha, sample)) > sum(map(str.isdigit, sample)):
        plan.set(caption_files=True)
        plan.guess("text", f"the .txt files named like {len(found):,} images")
