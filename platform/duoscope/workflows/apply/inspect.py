"""`inspect`: how a collection is read, what it holds, and every problem."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from duoscope.config.jobs.base import DataSettings
from duoscope.config.settings import assign, read_yaml
from duoscope.data.audit.appearance import Appearance, is_blank
from duoscope.data.audit.duplicates import Duplicate, duplicate_problems, find_duplicates
from duoscope.data.audit.shortcuts import find_shortcuts, harmless_columns, shortcut_problems
from duoscope.data.collection import SPLITS, Collection, Problem
from duoscope.data.inference.plan import Plan, Topic
from duoscope.data.load import read_planned
from duoscope.data.privacy.erasures import without_erased
from duoscope.data.privacy.findings import shareable_findings
from duoscope.data.privacy.screening import privacy_notes, privacy_summary, screen
from duoscope.data.row_checks import row_problems
from duoscope.data.splits import find_leaks, leakage_groups
from duoscope.data.survey import Survey, survey
from duoscope.data.tables.grid import count_distinct, value_counts
from duoscope.errors import DuoscopeError
from duoscope.evaluation.report.inspection_sections import inspection_report
from duoscope.host.outputs import check_output, output_file
from duoscope.host.workspace import atomically, workspace
from duoscope.results.inspection import DuplicateCounts, Inspection, Range, Reading, Shortcut, Sizes
from duoscope.storage.model_format import fingerprint
from duoscope.workflows.apply.job_file import JOB_FILE, job_text, written_settings


def inspect(data: DataSettings, out: Path | None = None, *, force: bool = False) -> Inspection:
    """Read a collection as a job would, and check it.

    Args:
        data: Its path may also be a job file, whose own `data` is then inspected.
        out: Where to write a job file that reads it the same way.
        force: Let that replace a file which is not an unedited earlier one.
    """
    if str(data.path).lower().endswith(JOB_FILE.extensions):
        data = _data_of_job_file(data)
    if out:
        check_output(out, JOB_FILE, force=force)

    plan, listed = read_planned(data)
    listed = without_erased(listed)
    surveyed = survey(listed, data.site, closely=True)
    collection = screen(without_erased(surveyed.collection), plan.data)
    appearances = _appearances_of(collection, surveyed)

    units = leakage_groups(collection)
    duplicates = find_duplicates(collection, appearances)
    shortcuts = find_shortcuts(collection, appearances, units)
    problems = [
        *row_problems(listed),
        *surveyed.problems,
        *find_leaks(collection, units),
        *duplicate_problems(collection, duplicates),
        *_blank_images(collection, appearances),
        *shortcut_problems(shortcuts),
    ]

    # One report for each collection, so that running it again leaves no older thumbnails behind.
    report = workspace("reports", "inspect") / f"{fingerprint(collection.source)}.html"
    measured = list(filter(None, appearances))
    result: Inspection = {
        "reading": _reading(plan, listed, collection),
        "settings": written_settings(plan.data),
        "items": len(collection),
        "images": int(collection.has("image").sum()),
        "volumes": surveyed.volumes,
        "captions": int((collection.has("title") | collection.has("caption")).sum()),
        "task": collection.task if collection.has("label").any() else None,
        "labels": collection.label_counts,
        "groups": count_distinct(collection.table["group"]),
        "splits": _labels_by_split(collection),
        "split_groups": _groups_in_several_splits(collection),
        "columns": [name for name in collection.table.column_names if name[0] != "_" and collection.has(name).any()],
        "sizes": _sizes(measured),
        "formats": dict(Counter(appearance.stored_as for appearance in measured).most_common()),
        "duplicates": _count_duplicates(duplicates),
        "shortcuts": shortcuts,
        "notes": [*collection.notes, *_cautions(collection, shortcuts), *privacy_notes(collection)],
        "problems": [{"kind": each.kind, "message": each.message, "id": each.id, "row": each.row} for each in problems],
        "report": str(report),
        **privacy_summary(collection),
    }
    with atomically(report) as scratch:
        page = inspection_report(collection, shareable_findings(result, collection), duplicates).html()
        scratch.write_text(page, encoding="utf-8")
    if out:
        with output_file(out, JOB_FILE, force=force) as scratch:
            scratch.write_text(job_text(plan.data, result["reading"]), encoding="utf-8")
        result["job"] = str(out)
    return result


def _data_of_job_file(given: DataSettings) -> DataSettings:
    """The job file's `data`, with the other settings that were given in place of its own."""
    file = Path(given.path)
    written = assign({}, read_yaml(file)).get("data")
    if not written:
        raise DuoscopeError(f"{file} names no data. Give a folder, a zip, a manifest, or a job file with `data`.")
    values = DataSettings.anchor(written if isinstance(written, dict) else {"path": written}, file.parent)
    return DataSettings.parse(assign(values, given.model_dump(exclude_unset=True, exclude={"path"})), file)


def _appearances_of(collection: Collection, surveyed: Survey) -> list[Appearance | None]:
    """Those of the surveyed rows that `collection` still has."""
    if len(collection) == len(surveyed.collection):
        return surveyed.appearances
    by_id = dict(zip(surveyed.collection["id"], surveyed.appearances, strict=True))
    return [by_id[item] for item in collection["id"]]


def _blank_images(collection: Collection, appearances: Sequence[Appearance | None]) -> list[Problem]:
    rows = [row for row, appearance in enumerate(appearances) if appearance and is_blank(appearance)]
    return [collection.problem("note", row, "the image is blank") for row in rows]


def _reading(plan: Plan, listed: Collection, surveyed: Collection) -> Reading:
    def found(topic: Topic, otherwise: str = "none") -> str:
        return "; ".join(plan.findings(topic)) or otherwise

    groups = found("groups")
    if set(value_counts(surveyed.table["group"])) - set(value_counts(listed.table["group"])):
        own = "the patients, studies or volumes that the image files give"
        groups = f"{own}, and otherwise {groups}" if listed.has("group").any() else own
    return {
        "images": found("images"),
        "text": found("text"),
        "labels": found("labels"),
        "groups": groups,
        "splits": found("splits", "none are given, so a job makes its own"),
        "passed_over": found("passed_over", "nothing"),
    }


def _labels_by_split(collection: Collection) -> dict[str, dict[str, int]]:
    rows = {split: collection.where(collection.in_split(split)) for split in SPLITS}
    return {split: part.label_counts for split, part in rows.items() if len(part)}


def _groups_in_several_splits(collection: Collection) -> list[str]:
    table = collection.table
    splits_of_group: Counter[str] = Counter()
    for split in SPLITS:
        splits_of_group.update(value_counts(table["group"].filter(pc.equal(table["split"], split))).keys())
    return sorted(group for group, count in splits_of_group.items() if count > 1)


def _sizes(appearances: Sequence[Appearance]) -> Sizes:
    counts = Counter((appearance.width, appearance.height) for appearance in appearances)
    commonest = {f"{width} x {height}": count for (width, height), count in counts.most_common(8)}
    if not appearances:
        return {"distinct": 0, "commonest": commonest}
    return {
        "width": _range([appearance.width for appearance in appearances]),
        "height": _range([appearance.height for appearance in appearances]),
        "distinct": len(counts),
        "commonest": commonest,
    }


def _range(values: list[int]) -> Range:
    ordered = np.sort(values)
    return {"min": int(ordered[0]), "median": int(ordered[len(ordered) // 2]), "max": int(ordered[-1])}


def _count_duplicates(duplicates: Sequence[Duplicate]) -> DuplicateCounts:
    return {
        "exact": len({duplicate.second for duplicate in duplicates if duplicate.exact}),
        "near": len({duplicate.second for duplicate in duplicates if not duplicate.exact}),
    }


def _cautions(collection: Collection, shortcuts: Sequence[Shortcut]) -> list[str]:
    cautions = _group_cautions(collection)
    columns = harmless_columns(shortcuts)
    if columns:
        cautions.append(
            f"These columns go with the class, which does no harm unless a model is given them: {', '.join(columns)}."
        )
    return cautions


def _group_cautions(collection: Collection) -> list[str]:
    table = collection.table
    groups = count_distinct(table["group"])
    if not groups and collection.has("label").any():
        return [
            "No groups were found. If a patient or article has several items, held-out figures will be too high: "
            "name it with data.columns.group, or find it in the paths with data.group_pattern."
        ]
    if groups == 1 < len(collection):
        return ["Every item is in one group, so none can be held out."]
    pairs = pc.binary_join_element_wise(table["label"], table["group"], "\0")
    if groups > 1 and count_distinct(pairs) == count_distinct(table["label"]) == groups:
        return ["Each class is a single group. If the folders are patients and not classes, list them in a manifest."]
    return []
