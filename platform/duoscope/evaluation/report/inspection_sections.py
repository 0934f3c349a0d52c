"""The report of `inspect`: how the data was read, counts, problems, and the pictures themselves."""

import heapq
import io
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from PIL import Image

from duoscope.data.audit.duplicates import Duplicate
from duoscope.data.collection import DIGEST, Collection
from duoscope.data.findings import NO_FINDINGS, Findings
from duoscope.data.images.decode import BadImage, Preprocessing
from duoscope.data.images.fitting import fit_preprocessing
from duoscope.data.privacy.paths import without_folders
from duoscope.data.tables.grid import cells_of
from duoscope.evaluation.report.document import Cell, Figure, Report, Section, Table
from duoscope.results.inspection import Inspection, Reading, Shortcut
from duoscope.storage.parallel_reads import map_files

#: The side of a thumbnail, in pixels.
_TILE = 120
_TILES_ACROSS = 4
_TILES_ON_A_SHEET = 12
_MOST_SHEETS = 60
_MOST_PAIRS = 12
_MOST_PROBLEMS = 200

#: A figure's caption, and the locators of its images.
Sheet = tuple[str, list[str]]


def inspection_report(collection: Collection, found: Inspection, duplicates: Sequence[Duplicate]) -> Report:
    counts = {
        "Items": found["items"],
        "Classes": len(found["labels"]),
        "Groups": found["groups"],
        "Duplicates": found["duplicates"]["exact"] + found["duplicates"]["near"],
        "Problems": len(found["problems"]),
    }
    preprocessing = replace(fit_preprocessing(collection), max_side=_TILE)
    sections = [
        _reading(found["reading"]),
        _problems(found),
        _classes(found, unlabelled=int((~collection.has("label")).sum())),
        _contact_sheets(collection, preprocessing),
        _image_sizes(found),
        _duplicates(collection, found, duplicates, preprocessing),
        _shortcuts(found["shortcuts"]),
    ]
    return Report(
        collection.source.rpartition("/")[2],
        "What a job would read from this collection.",
        [(name, Cell(f"{count:,}")) for name, count in counts.items()],
        found["notes"],
        list(filter(None, sections)),
    )


def _reading(reading: Reading) -> Section:
    rows: list[list[object]] = []
    for topic, finding in reading.items():
        rows.append([topic.replace("_", " ").capitalize(), without_folders(str(finding))])
    return Section("How it was read", "", [Table(["Part", "From"], rows)])


def _problems(found: Inspection) -> Section | None:
    if not found["problems"]:
        return None
    text = "A row problem stops a job; so does an image problem, without --skip-bad, and a leak. A note stops nothing."
    groups = found["split_groups"]
    if groups:
        text += f" {len(groups):,} groups are in more than one split, such as {', '.join(groups[:5])}."
    by_kind = defaultdict(list)
    for problem in found["problems"]:
        by_kind[problem["kind"]].append(problem["message"])
    most = _MOST_PROBLEMS // len(by_kind)
    lines = []
    for kind, messages in by_kind.items():
        lines += [f"{kind}: {message}" for message in messages[:most]]
        if len(messages) > most:
            lines.append(f"and {len(messages) - most:,} more, which the command lists")
    return Section("Problems", text, code="\n".join(lines))


def _bars(counts: dict[str, int]) -> list[list[object]]:
    most = max(counts.values())
    return [[name, Cell(f"{count:,}", bar=count / most)] for name, count in counts.items()]


def _classes(found: Inspection, unlabelled: int) -> Section | None:
    labels = found["labels"]
    if not labels:
        return None
    splits = found["splits"]
    rows = _bars(labels)
    for row, label in zip(rows, labels, strict=True):
        row.extend(f"{counts.get(label, 0):,}" for counts in splits.values())
    text = f"{unlabelled:,} more items have no label." if unlabelled else ""
    return Section("Classes", text, [Table(["Class", "Items", *splits], rows)])


def _image_sizes(found: Inspection) -> Section | None:
    if not found["formats"]:
        return None
    sizes = found["sizes"]
    sides: list[list[object]] = [
        [name, f"{side['min']:,}", f"{side['median']:,}", f"{side['max']:,}"]
        for name, side in (("Width", sizes["width"]), ("Height", sizes["height"]))
    ]
    tables = [
        Table(["Pixels", "Least", "Median", "Most"], sides),
        Table(["Commonest sizes", "Images"], _bars(sizes["commonest"])),
        Table(["Stored as", "Images"], _bars(found["formats"])),
    ]
    return Section("Image sizes", f"Distinct sizes: {sizes['distinct']:,}.", tables)


def _tile(locator: str, preprocessing: Preprocessing) -> Image.Image | None:
    try:
        return preprocessing.decode(locator)
    except BadImage:  # it has changed since it was checked
        return None


def _figures(sheets: Sequence[Sheet], preprocessing: Preprocessing) -> list[Figure]:
    locators = [locator for _, own in sheets for locator in own]
    tiles = dict(
        zip(locators, map_files(partial(_tile, preprocessing=preprocessing), locators, heavy=True), strict=True)
    )
    return [Figure(_mosaic([tiles[locator] for locator in own]), caption, "image/jpeg") for caption, own in sheets]


def _mosaic(tiles: Sequence[Image.Image | None]) -> bytes:
    """A JPEG of the tiles in rows, each in the middle of its square."""
    pitch = _TILE + 2
    across = min(max(len(tiles), 2), _TILES_ACROSS)
    mosaic = Image.new("RGB", (across * pitch, math.ceil(len(tiles) / across) * pitch), "#e6ebef")
    for position, tile in enumerate(tiles):
        if tile:
            row, column = divmod(position, across)
            left = column * pitch + (pitch - tile.width) // 2
            top = row * pitch + (pitch - tile.height) // 2
            mosaic.paste(tile, (left, top))
    content = io.BytesIO()
    mosaic.save(content, "JPEG", quality=85)
    return content.getvalue()


def _sheets_of(label: str | None, task: str) -> Sequence[str | None]:
    """The contact sheets that an item belongs on: that of each finding, or else that of its label."""
    if label and task == "multilabel":
        return sorted(Findings.parse(label).present) or [NO_FINDINGS]
    return [label]


def _contact_sheets(collection: Collection, preprocessing: Preprocessing) -> Section | None:
    table = collection.table
    by_class = defaultdict(list)
    for row, (label, digest) in enumerate(zip(cells_of(table["label"]), cells_of(table[DIGEST]), strict=True)):
        if digest:
            for name in _sheets_of(label, collection.task):
                by_class[name].append((digest, row))
    if not by_class:
        return None
    sheets = []
    for label in sorted(by_class, key=lambda label: (label is None, label))[:_MOST_SHEETS]:
        # In the order of their digests, they are a random sample that stays the same.
        rows = [row for _, row in heapq.nsmallest(_TILES_ON_A_SHEET, by_class[label])]
        sheets.append((f"{label or 'No label'} ({len(by_class[label]):,})", table["image"].take(rows).to_pylist()))
    shown = f"the first {_MOST_SHEETS} classes" if len(by_class) > _MOST_SHEETS else "each class"
    text = f"A random sample of {shown}, as a model is given it."
    return Section("Contact sheets", text, figures=_figures(sheets, preprocessing))


def _duplicates(
    collection: Collection, found: Inspection, duplicates: Sequence[Duplicate], preprocessing: Preprocessing
) -> Section | None:
    if not duplicates:
        return None
    sheets = []
    pairs = {(each.first, each.second): each.exact for each in duplicates}  # those with a conflict come first
    for rows, exact in list(pairs.items())[:_MOST_PAIRS]:
        pair = collection.table.take(list(rows)).to_pylist()
        names = [", ".join(filter(None, (row["id"], row["label"], row["split"]))) for row in pair]
        sheets.append((f"{'Exact' if exact else 'Near'}: {' and '.join(names)}", [row["image"] for row in pair]))
    text = (
        "{exact:,} images are exact copies of an earlier one, and {near:,} look the same as one. Jobs keep exact "
        "copies in one split, but not near ones: remove those, or give them one group."
    )
    return Section("Duplicates", text.format(**found["duplicates"]), figures=_figures(sheets, preprocessing))


def _shortcuts(shortcuts: Sequence[Shortcut]) -> Section | None:
    if not shortcuts:
        return None
    rows: list[list[object]] = [
        [each["trait"], Cell(f"{each['accuracy']:.2f}", bar=each["accuracy"], best=each["strong"]), each["example"]]
        for each in shortcuts
    ]
    text = (
        "How well each trait alone predicts the class of other groups' items. A model can learn such a trait in place "
        f"of the content, and then fail on another source's images. Chance is {shortcuts[0]['chance']:.2f}."
    )
    return Section("Shortcuts", text, [Table(["Trait", "Balanced accuracy", "For example"], rows)])
