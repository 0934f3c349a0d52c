"""When a folder's own names describe its images better than a table that happens to lie in it."""

import posixpath

from duoscope.config.jobs.base import as_option
from duoscope.data.collection import COLUMNS, DIGEST, ROW
from duoscope.data.inference.in_paths.folders import Draft
from duoscope.data.row_checks import merge_repeated_rows, row_problems
from duoscope.data.sources.source import Source

_DESCRIPTIONS = {"xml": "the XML records", "roco": "ROCO's captions"}


def why_folders_are_better(draft: Draft, source: Source) -> str | None:
    """A reason to set aside tables or captions that were found in the folder and not asked for."""
    data = draft.plan.data
    items = draft.items
    name = ", ".join(data.manifest) or _DESCRIPTIONS.get(data.layout)
    if name is None or not any(items.paths):
        return None
    images = set(source.selected_images(data))
    listed = {posixpath.normpath(path) for path in items.paths[: len(items.paths) - items.unlisted] if path}
    if images and images.isdisjoint(listed):
        return f"None of their images is named in {name}."
    fault = _fault_of_manifest(draft, images, listed) if data.layout == "manifest" else None
    return fault and f"{name} {fault}. To read it all the same: {as_option('data.manifest', data.manifest)}"


def _fault_of_manifest(draft: Draft, images: set[str], listed: set[str]) -> str | None:
    plan = draft.plan
    collection = draft.items.collection
    given = {column for column in ("label", "caption", "title", "group", "split") if collection.has(column).any()}
    if not given and (listed != images or draft.roles.has_classes):
        return "gives no label, text or group"
    if plan.needs_labels and not draft.roles.has_classes:
        return None  # it is the only source of labels, so its faults are the user's to see

    found = len(listed & images)
    if found < 0.9 * len(images) and not plan.data.unlisted:
        return f"lists only {found:,} of the {len(images):,} images"
    if found < len(listed) and given.isdisjoint({"label", "group"}):
        return f"lists {len(listed) - found:,} images that are not here"
    if plan.data.task == "multilabel":  # folders cannot say that
        return None
    problems = row_problems(merge_repeated_rows(collection))
    return f"cannot be used: {problems[0].message}" if problems else None


def may_repeat_the_folders(draft: Draft) -> bool:
    """Whether a manifest beside class folders has no column but those that folders can give."""
    collection = draft.items.collection
    if draft.plan.data.layout != "manifest" or not draft.roles.has_classes or collection.has("caption").any():
        return False
    return set(collection.table.column_names) <= {*COLUMNS, ROW, DIGEST, "original_id"}
