"""The rules in their order: from a path to a plan, and to the collection that the plan reads.

Each rule looks at the files, may add ordinary settings to the plan, and gives its evidence. The readers in `sources`
see nothing but those settings.
"""

from dataclasses import replace

from duoscope.config.jobs.base import DataSettings, as_option
from duoscope.data.collection import COLUMNS, Collection
from duoscope.data.inference import fallback, groups, layout, summary
from duoscope.data.inference.in_paths import folders
from duoscope.data.inference.in_paths.folder_levels import FolderRoles, find_folder_roles, roles_if_clear
from duoscope.data.inference.in_paths.folders import Draft
from duoscope.data.inference.in_paths.masks import pass_over_masks
from duoscope.data.inference.in_tables import columns, labels
from duoscope.data.inference.plan import Plan
from duoscope.data.sources.manifests import Manifest
from duoscope.data.sources.read import complete, read_items, read_manifest_items
from duoscope.data.sources.source import Source
from duoscope.errors import DuoscopeError


def plan_and_read(data: DataSettings, *, needs_labels: bool = True) -> tuple[Plan, Collection]:
    """Work out the settings that `data` leaves open, and read the collection with them."""
    source = Source(data)
    plan = Plan(given=data, data=data, needs_labels=needs_labels)
    if source.is_folder:
        pass_over_masks(plan, source)
        draft = _draft_of_folder(plan, source)
    else:
        layout.choose_for_file(plan, source)
        draft = _draft_of_layout(plan, source)
    collection = _complete(draft, source)
    summary.check_settings_had_effect(draft.plan, source, draft.items)
    summary.summarise(draft, source, collection)
    return draft.plan, collection.noting(*draft.plan.notes)


def _draft_of_folder(plan: Plan, source: Source) -> Draft:
    """Read what describes the folder's images. If that cannot be used, class folders are read without it."""
    is_asked_for = layout.asks_for_a_table(plan.given)
    described = plan.copy()
    try:
        layout.choose_for_folder(described, source)
        draft = _draft_of_layout(described, source)
    except DuoscopeError as error:
        if is_asked_for or described.data.layout == "folders" or not source.listing.images:
            raise
        if plan.needs_labels and not roles_if_clear(source, source.selected_images(plan.data)).has_classes:
            raise DuoscopeError(f"{error}\nTo read the images alone: {as_option('data.layout', 'folders')}") from None
        return _draft_of_folders_alone(plan, source, str(error))
    if is_asked_for:
        return draft
    reason = fallback.why_folders_are_better(draft, source)
    if reason or _repeats_the_folders(draft, plan, source):
        return _draft_of_folders_alone(plan, source, reason)
    return draft


def _draft_of_folders_alone(plan: Plan, source: Source, reason: str | None = None) -> Draft:
    alone = plan.copy()
    alone.set(layout="folders")
    if reason:
        alone.notes.append(f"Only the folders were read. {reason}")
    return _draft_of_layout(alone, source)


def _repeats_the_folders(draft: Draft, plan: Plan, source: Source) -> bool:
    """Whether a manifest says just what the class folders do, so that it need not change the items or their order."""
    if not fallback.may_repeat_the_folders(draft):
        return False
    try:
        alone = _complete(_draft_of_folders_alone(plan, source), source)
    except DuoscopeError:
        return False
    described = _complete(replace(draft, plan=draft.plan.copy()), source)
    return alone.table.select(COLUMNS).sort_by("image").equals(described.table.select(COLUMNS).sort_by("image"))


def _draft_of_layout(plan: Plan, source: Source) -> Draft:
    if plan.data.layout == "manifest":
        return _draft_of_manifest(plan, source)
    items = read_items(source, plan.data)
    depends_on_folders = plan.data.layout == "folders" and plan.needs_labels and plan.is_open("label")
    find_roles = find_folder_roles if depends_on_folders else roles_if_clear
    return Draft(plan, items, find_roles(source, items.paths), takes_from_folders=source.is_folder)


def _draft_of_manifest(plan: Plan, source: Source) -> Draft:
    manifest = Manifest(source, plan.data)
    columns.respell_choices(plan, manifest)
    labels.find_task_of_columns(plan, manifest)
    columns.find_image_column(plan, manifest)
    if not source.is_folder and columns.needs_listing(plan, manifest):
        pass_over_masks(plan, source)  # or a bare name would fit both an image and its mask
    columns.doubt_documented_headers(plan, manifest)
    columns.find_split_column(plan, manifest)
    columns.find_text_column(plan, manifest)

    roles = _roles_of_manifest(plan, manifest)
    takes_from_folders = source.is_folder or not manifest.located(plan.data).as_written
    labels.find_label_column(plan, manifest, roles if takes_from_folders else FolderRoles())
    labels.find_uncertain_label(plan, manifest)
    groups.find_group_column(plan, manifest, roles)
    layout.settle_unlisted(plan, manifest, roles)
    summary.state_columns(plan, manifest)
    return Draft(plan, read_manifest_items(manifest, plan.data), roles, takes_from_folders)


def _roles_of_manifest(plan: Plan, manifest: Manifest) -> FolderRoles:
    source = manifest.source
    if source.is_folder:
        return roles_if_clear(source, source.selected_images(plan.data))
    if manifest.grid.embedded:
        return FolderRoles()
    return roles_if_clear(source, manifest.located(plan.data).paths)


def _complete(draft: Draft, source: Source) -> Collection:
    """Apply the rules about paths, and read what they add."""
    if draft.takes_from_folders:
        folders.take_labels(draft)
        folders.take_splits(draft)
    groups.find_groups_in_paths(draft, source)
    folders.find_caption_files(draft, source)
    return complete(draft.items, source, draft.plan.data)
