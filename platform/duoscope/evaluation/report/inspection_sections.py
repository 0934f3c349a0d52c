"""The report of `inspect`: counts, problems, and the pictures themselves."""

import heapq
import io
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from PIL import Image

from duoscope.data.audit.duplicates import Duplicate
from duoscope.data.collection import DIGEST, Collection
from duoscope.data.images.decode import BadImage, Preprocessing
from duoscope.evaluation.report.document import Cell, Figure, Report, Section, Table
from duoscope.storage.parallel_reads import map_files

_TILE, _ACROSS, _ON_A_SHEET = 120, 4, 12
_MOST_SHEETS, _MOST_PAIRS, _MOST_PROBLEMS = 60, 12, 200


def inspection_report(collection: Collection, found: dict[str, Any], duplicates: Sequence[Duplicate]) -> Report:
    """`found` is what `inspect` returns."""
    counts = {
        "Items": found["items"],
        "Classes": len(found["labels"]),
        "Groups": found["groups"],
        "Duplicates": sum(found["duplicates"].values()),
        "Problems": len(found["problems"]),
    }
    sections = [
        _problems(found),
        _classes(found),
        _sheets(collection),
        _images(found),
        _duplicates(collection, found, duplicates),
        _shortcuts(found["shortcuts"]),
    ]
    return Report(
        collection.source.rpartition("/")[2],
        "What a job would read from this collection.",
        [(name, Cell(f"{count:,}")) for name, count in counts.items()],
        found["notes"],
        list(filter(None, sections)),
    )


def _problems(found: dict[str, Any]) -> Section | None:
    problems, groups = found["problems"], found["split_groups"]
    if not problems:
        return None
    text = "A row problem stops a job; so does an image problem, without --skip-bad, and a leak. A note stops nothing."
    if groups:
        text += f" {len(groups):,} groups are in more than one split, such as {', '.join(groups[:5])}."
    by_kind = defaultdict(list)
    for problem in problems:
        by_kind[problem["kind"]].append(f"{problem['kind']}: {problem['message']}")
    lines, most = [], _MOST_PROBLEMS // len(by_kind)
    for messages in by_kind.values():
        lines += messages[:most] + [f"and {len(messages) - most:,} more, which the command lists"] * (
            len(messages) > most
        )
    return Section("Problems", text, code="\n".join(lines))


def _bars(counts: dict[str, int]) -> list[list[object]]:
    most = max(counts.values())
    return [[name, Cell(f"{count:,}", bar=count / most)] for name, count in counts.items()]


def _classes(found: dict[str, Any]) -> Section | None:
    if not found["labels"]:
        return None
    splits = found["splits"]
    rows = [[*row, *(f"{split.get(row[0], 0):,}" for split in splits.values())] for row in _bars(found["labels"])]
    unlabelled = found["items"] - sum(found["labels"].values())
    text = f"{unlabelled:,} more items have no label." if unlabelled else ""
    return Section("Classes", text, [Table(["Class", "Items", *splits], rows)])


def _images(found: dict[str, Any]) -> Section | None:
    if not found["formats"]:
        return None
    sizes = found["sizes"]
    sides = [[side.capitalize(), *(f"{value:,}" for value in sizes[side].values())] for side in ("width", "height")]
    tables = [
        Table(["Pixels", "Least", "Median", "Most"], sides),
        Table(["Commonest sizes", "Images"], _bars(sizes["commonest"])),
        Table(["Stored as", "Images"], _bars(found["formats"])),
    ]
    return Section("Image sizes", f"Distinct sizes: {sizes['distinct']:,}.", tables)


def _tile(locator: str) -> Image.Image | None:
    try:
        return Preprocessing(max_side=_TILE).decode(locator)
    except BadImage:  # it has changed since it was checked
        return None


def _figures(sheets: Sequence[tuple[str, list[str]]]) -> list[Figure]:
    """A figure for each caption and its images."""
    tiles = iter(list(map_files(_tile, [locator for _, locators in sheets for locator in locators], heavy=True)))
    figures, pitch = [], _TILE + 2
    for caption, locators in sheets:
        across = min(max(len(locators), 2), _ACROSS)
        sheet = Image.new("RGB", (across * pitch, -(-len(locators) // across) * pitch), "#e6ebef")
        for position in range(len(locators)):
            if tile := next(tiles):
                row, column = divmod(position, across)
                sheet.paste(
                    tile, (column * pitch + (pitch - tile.width) // 2, row * pitch + (pitch - tile.height) // 2)
                )
        sheet.save(content := io.BytesIO(), "JPEG", quality=85)
        figures.append(Figure(content.getvalue(), caption, "image/jpeg"))
    return figures


def _sheets(collection: Collection) -> Section | None:
    by_class = defaultdict(list)
    for label, digest, locator in zip(collection["label"], collection[DIGEST], collection["image"], strict=True):
        if digest:
            by_class[label].append((digest, locator))
    if not by_class:
        return None
    labels = sorted(by_class, key=lambda label: (label is None, label))[:_MOST_SHEETS]
    # In the order of their digests, they are a random sample that stays the same.
    sheets = [
        (
            f"{label or 'No label'} ({len(by_class[label]):,})",
            [locator for _, locator in heapq.nsmallest(_ON_A_SHEET, by_class[label])],
        )
        for label in labels
    ]
    shown = f"the first {_MOST_SHEETS} classes" if len(by_class) > _MOST_SHEETS else "each class"
    return Section("Contact sheets", f"A random sample of {shown}, as a model is given it.", figures=_figures(sheets))


def _duplicates(collection: Collection, found: dict[str, Any], duplicates: Sequence[Duplicate]) -> Section | None:
    if not duplicates:
        return None
    sheets = []
    pairs = {(each.first, each.second): each.exact for each in duplicates}  # those with a conflict come first
    for rows, exact in list(pairs.items())[:_MOST_PAIRS]:
        pair = collection.table.take(list(rows)).to_pylist()
        names = (", ".join(filter(None, (row["id"], row["label"], row["split"]))) for row in pair)
        sheets.append((f"{'Exact' if exact else 'Near'}: {' and '.join(names)}", [row["image"] for row in pair]))
    text = (
        "{exact:,} images are exact copies of an earlier one, and {near:,} look the same as one. Jobs keep exact "
        "copies in one split, but not near ones: remove those, or give them one group."
    )
    return Section("Duplicates", text.format(**found["duplicates"]), figures=_figures(sheets))


def _shortcuts(shortcuts: Sequence[dict[str, Any]]) -> Section | None:
    if not shortcuts:
        return None
    rows = [
        [each["trait"], Cell(f"{each['accuracy']:.2f}", bar=each["accuracy"], best=each["strong"]), each["example"]]
        for each in shortcuts
    ]
    text = (
        "How well each trait alone predicts the class of other groups' items. A model can learn such a trait in place "
        f"of the content, and then fail on another source's images. Chance is {shortcuts[0]['chance']:.2f}."
    )
    return Section("Shortcuts", text, [Table(["Trait", "Balanced accuracy", "For example"], rows)])
