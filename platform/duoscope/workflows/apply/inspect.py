"""`inspect`: what would be read, and every problem."""

from collections import Counter
from dataclasses import asdict
from typing import Any

from duoscope.config.jobs.base import DataSettings
from duoscope.data.audit.appearance import Appearance, is_blank
from duoscope.data.audit.duplicates import Shortcut, duplicate_problems, find_duplicates, find_shortcuts
from duoscope.data.collection import SPLITS, Collection, Problem
from duoscope.data.images.decode import split_frame
from duoscope.data.load import read_collection, row_problems
from duoscope.data.privacy.erasures import without_erased
from duoscope.data.privacy.findings import shareable_findings
from duoscope.data.privacy.screening import privacy_notes, privacy_summary, screen
from duoscope.data.splits import find_leaks, leakage_groups
from duoscope.data.survey import survey
from duoscope.evaluation.report.inspection_sections import inspection_report
from duoscope.host.workspace import atomically, workspace
from duoscope.storage.model_format import fingerprint


def inspect(data: DataSettings) -> dict[str, Any]:
    listed = without_erased(read_collection(data))
    found = survey(listed, data.site, closely=True)
    collection = screen(without_erased(found.collection), data)
    appearances = found.appearances
    if len(collection) < len(found.collection):
        by_id = dict(zip(found.collection["id"], appearances, strict=True))
        appearances = [by_id[item] for item in collection["id"]]
    duplicates = find_duplicates(collection, appearances)
    names = leakage_groups(collection)
    shortcuts = find_shortcuts(collection, appearances, names)
    problems = [
        *row_problems(listed),
        *found.problems,
        *find_leaks(collection, names),
        *duplicate_problems(collection, duplicates),
        *(
            collection.problem("note", row, "the image is blank")
            for row, appearance in enumerate(appearances)
            if appearance and is_blank(appearance)
        ),
        *(_shortcut_problem(shortcut) for shortcut in shortcuts if shortcut.strong),
    ]
    splits = {split: collection.where(collection.in_split(split)) for split in SPLITS}
    groups = {split: set(filter(None, rows["group"])) for split, rows in splits.items()}
    result = {
        "items": len(collection),
        "images": int(collection.has("image").sum()),
        "volumes": sum(split_frame(image)[1] == 0 for image in collection["image"] if image and "#" in image),
        "captions": sum(map(bool, collection.texts)),
        "labels": collection.label_counts,
        "groups": len(set(filter(None, collection["group"]))),
        "splits": {split: rows.label_counts for split, rows in splits.items() if len(rows)},
        "split_groups": sorted(
            name for name, n in Counter(g for each in groups.values() for g in each).items() if n > 1
        ),
        "columns": [name for name in collection.table.column_names if name[0] != "_" and collection.has(name).any()],
        **_sizes(list(filter(None, appearances))),
        "duplicates": {
            kind: len({each.second for each in duplicates if each.exact == (kind == "exact")})
            for kind in ("exact", "near")
        },
        "shortcuts": [asdict(shortcut) for shortcut in shortcuts],
        "notes": [*collection.notes, *_cautions(collection), *privacy_notes(collection)],
        **privacy_summary(collection),
        "problems": [vars(problem).copy() for problem in problems],
    }
    # One file for each collection, so that running it again leaves no older thumbnails behind.
    path = workspace("reports", "inspect") / f"{fingerprint(collection.source)}.html"
    with atomically(path) as scratch:
        report = inspection_report(collection, shareable_findings(result, collection), duplicates)
        scratch.write_text(report.html(), encoding="utf-8")
    return result | {"report": str(path)}


def _sizes(appearances: list[Appearance]) -> dict[str, Any]:
    sizes = Counter(appearance[:2] for appearance in appearances)
    sides = {
        "width": sorted(appearance.width for appearance in appearances),
        "height": sorted(appearance.height for appearance in appearances),
    }
    ranges = {name: {"min": of[0], "median": of[len(of) // 2], "max": of[-1]} for name, of in sides.items() if of}
    commonest = {f"{width} x {height}": count for (width, height), count in sizes.most_common(8)}
    return {
        "sizes": {**ranges, "distinct": len(sizes), "commonest": commonest},
        "formats": dict(Counter(appearance.stored_as for appearance in appearances).most_common()),
    }


def _shortcut_problem(shortcut: Shortcut) -> Problem:
    return Problem(
        "note",
        f"shortcut: the {shortcut.trait} alone predicts the class with a balanced accuracy of {shortcut.accuracy:.2f}, "
        f"where chance is {shortcut.chance:.2f} ({shortcut.example})",
    )


def _cautions(collection: Collection) -> list[str]:
    pairs = {pair for pair in zip(collection["label"], collection["group"], strict=True) if all(pair)}
    groups = {group for _, group in pairs}
    if collection.has("label").any() and not collection.has("group").any():
        return ["No groups were found. If a patient or article has several items, name it in a `group` column."]
    if len(groups) == 1 < len(collection):
        return ["Every item is in one group, so none can be held out. DICOM files may share an anonymised patient id."]
    if len(groups) > 1 and len(pairs) == len(collection.label_counts) == len(groups):
        return ["Each class is a single group. If the folders are patients and not classes, list them in a manifest."]
    return []
