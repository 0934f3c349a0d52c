"""Items in an Arrow table."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa

from duoscope.errors import DuoscopeError
from duoscope.storage.model_format import fingerprint

COLUMNS = ("id", "image", "title", "caption", "label", "group", "split")
SPLITS = ("train", "val", "test")
#: Columns that we add: the row's number in its manifest, and the digest of its image file.
ROW, DIGEST = "_row", "_digest"


@dataclass(frozen=True)
class Problem:
    """`image` problems can be skipped, `row` problems must be mended, and a `note` stops nothing."""

    kind: Literal["image", "row", "leak", "note"]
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
    if problems:
        lines = [f"  {problem.message}" for problem in problems[:10]]
        if len(problems) > 10:
            lines.append(f"  and {len(problems) - 10:,} more, which `duoscope inspect` lists")
        count = f"{len(problems):,} problem{'s' if len(problems) > 1 else ''}"
        raise DuoscopeError("\n".join([f"{source} has {count}:", *lines, mend]))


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

    @classmethod
    def of(cls, columns: Mapping[str, Sequence[str | None]], source: str) -> Self:
        empty = [None] * len(columns["id"])
        columns = {**dict.fromkeys((*COLUMNS, ROW, DIGEST), empty), **columns}
        try:
            return cls(pa.table({name: pa.array(cells, pa.string()) for name, cells in columns.items()}), source)
        except UnicodeEncodeError as error:
            raise DuoscopeError(f"{source}: {error.object!a} is not UTF-8. Rename or retype it.") from None

    def __len__(self) -> int:
        return self.table.num_rows

    def __getitem__(self, column: str) -> list[Any]:
        return self.table[column].to_pylist()

    def has(self, column: str) -> np.ndarray:
        """(n,) True where the item has a value in `column`."""
        return self.table[column].is_valid().to_numpy()

    def in_split(self, split: str) -> np.ndarray:
        return np.array([value == split for value in self["split"]], dtype=bool)

    def where(self, mask: np.ndarray) -> Self:
        return replace(self, table=self.table.filter(pa.array(mask, pa.bool_())))

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, table=self.table.take(rows))

    def with_column(self, name: str, cells: Iterable[str | None]) -> Self:
        position = self.table.column_names.index(name)
        return replace(self, table=self.table.set_column(position, name, pa.array(cells, pa.string())))

    def noting(self, *notes: str) -> Self:
        return replace(self, notes=(*self.notes, *notes))

    @property
    def texts(self) -> list[str]:
        """Title plus caption; empty for an item with neither."""
        return [" ".join(filter(None, parts)) for parts in zip(self["title"], self["caption"], strict=True)]

    @property
    def label_counts(self) -> dict[str, int]:
        return dict(sorted(Counter(filter(None, self["label"])).items()))

    def targets(self, classes: Sequence[str]) -> np.ndarray:
        """(n,) the position of each item's label in `classes`, as a reader sees them, or -1."""
        positions: dict[str, int] = {}
        for position, name in enumerate(classes):
            positions.setdefault(normalise_label(name), position)
        labels = self["label"]
        found = {label: positions.get(normalise_label(label or ""), -1) for label in set(labels)}
        return np.array([found[label] for label in labels], dtype=int)

    def problem(self, kind: Literal["image", "row", "leak", "note"], position: int, reason: str) -> Problem:
        item, row = (self.table[column][position].as_py() for column in ("id", ROW))
        return Problem(kind, f"row {row} ({item}): {reason}" if row else f"{item}: {reason}", item, row and int(row))

    def fingerprint(self) -> str:
        """Changes with the items' content, labels, groups and splits, but not with where they are kept."""
        return fingerprint(self.texts, *(self[column] for column in ("id", DIGEST, "label", "group", "split")))
