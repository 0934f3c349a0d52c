"""What the folders add to the items that a layout lists: labels, splits, and captions in text files."""

from dataclasses import dataclass

import pyarrow.compute as pc

from duoscope.data.inference.in_paths.folder_levels import FolderRoles
from duoscope.data.inference.plan import Plan
from duoscope.data.sources.finder import spread
from duoscope.data.sources.folders import caption_files
from duoscope.data.sources.paths import find_in_paths
from duoscope.data.sources.read import Items
from duoscope.data.sources.source import Source
from duoscope.data.tables.grid import Texts, count_distinct, texts
from duoscope.data.tables.read import read_text
from duoscope.errors import DuoscopeError

_CAPTIONS_OPENED = 10


@dataclass(frozen=True)
class Draft:
    """A layout's items and the plan that read them, before anything is taken from their paths."""

    plan: Plan
    items: Items
    roles: FolderRoles
    #: False for a manifest that was given by name and has full paths: its folders are then no labels and no splits.
    takes_from_folders: bool

    def found_by(self, pattern: str) -> Texts:
        return texts(find_in_paths(pattern, self.items.paths))

    def labels(self) -> Texts:
        """Each item's label, as the plan now stands."""
        given = self.items.collection.table["label"]
        pattern = self.plan.data.label_pattern
        return pc.coalesce(given, self.found_by(pattern)) if pattern else given


def agree(labels: Texts, folders: Texts) -> bool:
    """Whether the labels are the folders' names, in every row that has both."""
    return bool(pc.all(pc.equal(pc.utf8_lower(labels), pc.utf8_lower(folders))).as_py())


def take_labels(draft: Draft) -> None:
    """Class folders give the labels that are missing, unless they would be mixed with labels of another kind."""
    plan = draft.plan
    rule = draft.roles.label
    if rule is None or plan.is_unset("label") or plan.data.label_pattern:
        return
    if plan.data.layout != "folders":
        given = draft.items.collection.table["label"]
        if not draft.roles.has_classes or not given.null_count:
            return
        found = draft.found_by(rule.pattern)
        fits = count_distinct(found) > 1 if given.null_count == len(given) else agree(given, found)
        if not fits:
            return
    plan.set(label_pattern=rule.pattern)
    plan.state("labels", rule.finding)


def take_splits(draft: Draft) -> None:
    plan = draft.plan
    rule = draft.roles.split
    if rule is None or plan.is_unset("split") or plan.data.split_pattern:
        return
    if plan.data.layout != "folders":
        # A table of the images in `train/` is all the data there is, and must still give rows to test on.
        has_gaps = draft.items.collection.table["split"].null_count > 0
        if not has_gaps or count_distinct(draft.found_by(rule.pattern)) < 2:
            return
    plan.set(split_pattern=rule.pattern)
    plan.state("splits", rule.finding)


def find_caption_files(draft: Draft, source: Source) -> None:
    """`NAME.txt` for most images holds their captions, unless it holds numbers, as a file of boxes does."""
    plan = draft.plan
    is_open = plan.data.caption_files is None and plan.is_open("caption")
    if not source.is_folder or not is_open or draft.items.collection.has("caption").any():
        return
    found = list(filter(None, caption_files(source.image_listing, draft.items.paths)))
    if not found or 2 * len(found) < len(draft.items.paths):
        return
    try:
        sample = " ".join(map(read_text, spread(found, _CAPTIONS_OPENED)))
    except DuoscopeError:  # not text after all
        return
    if sum(map(str.isalpha, sample)) > sum(map(str.isdigit, sample)):
        plan.set(caption_files=True)
        plan.guess("text", f"the .txt files named like {len(found):,} images")
