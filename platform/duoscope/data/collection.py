"""Items in an Arrow table."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self, TypeAlias

import numpy as np
import pyarrow as pa

from duoscope.data.findings import Findings
from duoscope.errors import DuoscopeError
from duoscope.storage.model_format import fingerprint

COLUMNS = ("id", "image", "title", "caption", "label", "group", "split")
SPLITS = ("train", "val", "test")
#: A column that we add: the row's number in its manifest.
ROW = "_row"
#: A column that we add: the digest of the row's image.
DIGEST = "_digest"

ProblemKind = Literal["image", "row", "leak", "note"]
Cells: TypeAlias = Iterable[str | None] | pa.ChunkedArray

_PROBLEMS_SHOWN = 10


@dataclass(frozen=True)
class Problem:
    """`image` problems can be skipped, `row` problems must be mended, and a `note` stops nothing."""

    kind: ProblemKind
    message: str
    id: str | None = None
    row: int | None = None


def normalise_label(label: str) -> str:
    """Without what a reader does not see: case, invisible characters, and the ways to encode one letter."""
    if label.isascii() and label.isprintable():
        return label.lower()
    letters = unicodedata.normalize("NFKC", label).casefold()
    return "".join(letter for letter in letters if unicodedata.category(letter) not in ("Cc", "Cf"))


def refuse(source: str, problems: Sequence[Problem], mend: str) -> None:
    """Stop with the first few of `problems`, if there are any."""
    if not problems:
        return
    lines = [f"  {problem.message}" for problem in problems[:_PROBLEMS_SHOWN]]
    if len(problems) > _PROBLEMS_SHOWN:
        lines.append(f"  and {len(problems) - _PROBLEMS_SHOWN:,} more, which `duoscope inspect` lists")
    count = "1 problem" if len(problems) == 1 else f"{len(problems):,} problems"
    raise DuoscopeError("\n".join([f"{source} has {count}:", *lines, mend]))


def _as_column(cells: Cells) -> pa.Array | pa.ChunkedArray:
    return cells if isinstance(cells, pa.ChunkedArray) else pa.array(cells, pa.string())


@dataclass(frozen=True)
class Collection:
    """Every column is text, and null where an item has no value. `image` is a locator: see `images`."""

    table: pa.Table
    source: str
    #: What the reader wants its user to know, such as which files it passed over.
    notes: tuple[str, ...] = ()
    #: The groups come from the names of files and folders, so a DICOM file's own patient id overrules them.
    guessed_groups: bool = False
    #: The columns that identify a person. They can be read here, but no model, report or run may hold them.
    identifying: tuple[str, ...] = ()
    #: The columns that `data.keep` lets a model hold all the same.
    kept: tuple[str, ...] = ()
    #: How many rows were left out because they had been purged.
    erased: int = 0
    #: What a label is: `multiclass`, `multilabel` (see `findings` for its cells) or `ordinal`.
    task: str = "multiclass"
    #: The grades, lowest first, or the findings that the data was read for, whichever rows are left.
    listed_classes: tuple[str, ...] = ()

    @classmethod
    def of(cls, columns: Mapping[str, Cells], source: str) -> Self:
        """The collection with these columns, of which `id` must be one. Our other columns are empty."""
        try:
            given = {name: _as_column(cells) for name, cells in columns.items()}
        except UnicodeEncodeError as error:
            raise DuoscopeError(f"{source}: {error.object!a} is not UTF-8. Rename or retype it.") from None
        empty = dict.fromkeys((*COLUMNS, ROW, DIGEST), pa.nulls(len(given["id"]), pa.string()))
        return cls(pa.table(empty | given), source)

    def __len__(self) -> int:
        return self.table.num_rows

    def __getitem__(self, column: str) -> list[Any]:
        return self.table[column].to_pylist()

    def has(self, column: str) -> np.ndarray:
        """(n,) True where the item has a value in `column`."""
        return self.table[column].is_valid().to_numpy()

    def in_split(self, split: str) -> np.ndarray:
        """(n,) True where the item is in `split`."""
        return np.array([value == split for value in self["split"]], dtype=bool)

    def where(self, mask: np.ndarray) -> Self:
        return replace(self, table=self.table.filter(pa.array(mask, pa.bool_())))

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, table=self.table.take(rows))

    def with_column(self, name: str, cells: Cells) -> Self:
        """With new cells in a column that it has."""
        position = self.table.column_names.index(name)
        return replace(self, table=self.table.set_column(position, name, _as_column(cells)))

    def with_task(self, task: str, classes: Sequence[str] = ()) -> Self:
        return replace(self, task=task, listed_classes=tuple(classes))

    def with_labels_renamed(self, names: dict[str, str]) -> Self:
        """With other `names` for some classes. Those that get the same one are merged."""
        renamed = dict(names)
        if self.task == "multilabel":
            renamed = {cell: Findings.parse(cell).renamed(names).cell for cell in self.cell_counts}
        classes = dict.fromkeys(names.get(name, name) for name in self.listed_classes)
        cells = [renamed.get(cell, cell) for cell in self["label"]]
        return self.with_column("label", cells).with_task(self.task, list(classes))

    def noting(self, *notes: str) -> Self:
        return replace(self, notes=(*self.notes, *notes))

    @property
    def texts(self) -> list[str]:
        """Title plus caption; empty for an item with neither."""
        return [" ".join(filter(None, parts)) for parts in zip(self["title"], self["caption"], strict=True)]

    @property
    def cell_counts(self) -> dict[str, int]:
        """Items by the text of their label, in its order. Each set of findings is one text."""
        return dict(sorted(Counter(filter(None, self["label"])).items()))

    @property
    def label_counts(self) -> dict[str, int]:
        """Items by each class or finding that some item has, in the order of `classes`."""
        counts = self.cell_counts
        if self.task == "ordinal":
            return {grade: counts[grade] for grade in self.listed_classes if grade in counts} | counts
        if self.task == "multilabel":
            by_finding: Counter[str] = Counter()
            for cell, count in counts.items():
                by_finding.update(dict.fromkeys(Findings.parse(cell).present, count))
            return dict(sorted(by_finding.items()))
        return counts

    @property
    def classes(self) -> list[str]:
        """Grades lowest first, and other classes by name. A grade or a finding need not be in any of these rows."""
        return list(self.listed_classes or self.label_counts)

    def finding_targets(self, classes: Sequence[str]) -> np.ndarray:
        """(n, m) int8: 1 where an item has a finding, 0 where it has not, and -1 where that is unknown.

        It is unknown for an unlabelled item, and for a finding that the data was not read for.
        """
        keys = [normalise_label(name) for name in classes]
        listed = set(map(normalise_label, self.listed_classes or classes))
        labels = self["label"]
        cells = {cell: number for number, cell in enumerate(set(labels))}
        by_cell = np.full((len(cells), len(keys)), -1, np.int8)
        for cell, number in cells.items():
            if cell:
                findings = Findings.parse(cell)
                present = set(map(normalise_label, findings.present))
                known = listed - set(map(normalise_label, findings.unknown))
                by_cell[number] = [1 if key in present else 0 if key in known else -1 for key in keys]
        return by_cell[np.array([cells[cell] for cell in labels], int)]

    def targets(self, classes: Sequence[str]) -> np.ndarray:
        """(n,) the position of each item's label in `classes`, as a reader sees them, or -1."""
        positions: dict[str, int] = {}
        for position, name in enumerate(classes):
            positions.setdefault(normalise_label(name), position)
        labels = self["label"]
        found = {label: positions.get(normalise_label(label or ""), -1) for label in set(labels)}
        return np.array([found[label] for label in labels], dtype=int)

    def problem(self, kind: ProblemKind, position: int, reason: str) -> Problem:
        """A problem of the item at `position`, which names its id, and its row if it has one."""
        item = self.table["id"][position].as_py()
        row = self.table[ROW][position].as_py()
        if row is None:
            return Problem(kind, f"{item}: {reason}", item)
        return Problem(kind, f"row {row} ({item}): {reason}", item, int(row))

    def fingerprint(self) -> str:
        """Changes with the items' content, labels, groups and splits, but not with where they are kept."""
        columns = [self[column] for column in ("id", DIGEST, "label", "group", "split")]
        task = [[self.task, *self.listed_classes]] if self.listed_classes else []
        return fingerprint(self.texts, *columns, *task)


def concatenate(parts: Sequence[Collection]) -> Collection:
    """The first part with the rows of the others after its own. A column that a part lacks is empty there."""
    return replace(parts[0], table=pa.concat_tables([part.table for part in parts], promote_options="default"))
