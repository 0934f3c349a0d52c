"""A collection's items, vectors, keywords and predicted classes, ready to be searched."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
from pyarrow import compute

from duoscope.data.collection import Collection
from duoscope.data.privacy.screening import shareable
from duoscope.errors import DuoscopeError
from duoscope.search.index.blocks import Blocks
from duoscope.search.index.column import Column
from duoscope.search.index.postings import Postings


class UnknownItem(DuoscopeError):
    """No item has the id that was asked for."""


@dataclass
class Index:
    """It never changes: `changed` gives another index, which shares what it can with this one."""

    #: As a model may hold them: with hashed groups, and no identifying column or image path.
    items: Collection
    #: For each item: `novelty`; `predicted`; `class-0` and so on (out of fold in training); `by_id`, the id order.
    rows: pa.Table
    #: Each feature that some item has, in the pipeline's order.
    columns: dict[str, Column | Postings]
    #: `jpeg`, which is null without an image.
    thumbnails: Blocks

    @classmethod
    def of(
        cls,
        items: Collection,
        columns: Mapping[str, Column | Postings],
        probabilities: np.ndarray,
        novelty: np.ndarray,
        thumbnails: Callable[[slice], Sequence[bytes | None]],
    ) -> Self:
        """Index a collection, leaving out what identifies its patients.

        Args:
            probabilities: (n, m) each item's probability of each class.
            novelty: (n,) how unfamiliar each item's image is.
            thumbnails: Gives the JPEGs of some rows, when they are first needed.
        """

        def thumbnail_block(rows: slice) -> pa.Table:
            return pa.table({"jpeg": pa.array(thumbnails(rows), pa.large_binary())})

        rows = _rows_table(items, probabilities, novelty)
        return cls(shareable(items), rows, dict(columns), Blocks.of(len(items), thumbnail_block))

    def changed(self, keep: np.ndarray, added: Self | None = None) -> Self:
        """Return the index of the rows to `keep` (n,) and then `added`'s, just as if it had been made of those."""
        table = self.items.where(keep).table
        probabilities = self.probabilities[keep]
        novelty = self.novelty[keep]
        thumbnails = self.thumbnails.where(keep)
        columns = {name: column.where(keep) for name, column in self.columns.items()}
        if added is not None:
            columns = _joined_columns(self.columns, columns, len(table), added)
            table = pa.concat_tables([table, added.items.table], promote_options="default")
            probabilities = np.vstack([probabilities, added.probabilities])
            novelty = np.concatenate([novelty, added.novelty])
            thumbnails = thumbnails.then(added.thumbnails)
        items = Collection(table.combine_chunks(), self.items.source)
        used = {name: column for name, column in columns.items() if len(items) and column.present.any()}
        return type(self)(items, _rows_table(items, probabilities, novelty), used, thumbnails)

    def emptied(self) -> Self:
        """Return an index without items, or even the names of their columns."""
        return self.of(Collection.of({"id": []}, ""), {}, self.probabilities[:0], self.novelty[:0], lambda rows: [])

    def __len__(self) -> int:
        return len(self.items)

    @cached_property
    def by_class(self) -> list[np.ndarray]:
        """For each class, (n,) its probability."""
        return [self.rows[name].to_numpy() for name in self.rows.column_names if name.startswith("class-")]

    @property
    def probabilities(self) -> np.ndarray:
        """(n, m) each item's probability of each class."""
        return np.array(self.by_class, np.float32).reshape(len(self.by_class), len(self)).T

    @cached_property
    def predicted(self) -> np.ndarray:
        """(n,) each item's most probable class, or -1."""
        return self.rows["predicted"].to_numpy()

    @cached_property
    def novelty(self) -> np.ndarray:
        return self.rows["novelty"].to_numpy()

    def row_of(self, item: str) -> int:
        """Find an item's row, by bisection of the stored order of ids."""
        ids = self.items.table["id"]
        order = self.rows["by_id"].to_numpy()
        place = bisect_left(order, item, key=lambda row: ids[row].as_py())
        if place == len(order) or ids[order[place]].as_py() != item:
            raise UnknownItem(f"The index has no item '{item}'.")
        return int(order[place])

    @property
    def fields(self) -> list[str]:
        """The columns that users can read and filter on."""
        return [name for name in self.items.table.column_names if name != "image" and not name.startswith("_")]

    def record(self, row: int) -> dict[str, str | None]:
        return {name: self.items.table[name][row].as_py() for name in self.fields}

    def thumbnail(self, row: int) -> bytes | None:
        return self.thumbnails.cell("jpeg", row).as_py()

    def map_files(self) -> None:
        """Open now what would be opened on first use. The index then outlives its folder."""
        self.thumbnails.map_files()
        for column in self.columns.values():
            if isinstance(column, Column):
                column.blocks.map_files()


def _joined_columns(
    before: Mapping[str, Column | Postings], kept: Mapping[str, Column | Postings], kept_rows: int, added: Index
) -> dict[str, Column | Postings]:
    """Append each of `added`'s columns to the kept one. Where either lacks a feature, its items are left blank."""
    joined = {}
    for name, example in {**before, **added.columns}.items():
        # A feature's column is of one kind in every index, which the types cannot say.
        first: Any = kept.get(name) or example.blank(kept_rows)
        second = added.columns.get(name) or example.blank(len(added))
        joined[name] = first.then(second)
    return joined


def _rows_table(items: Collection, probabilities: np.ndarray, novelty: np.ndarray) -> pa.Table:
    columns = {f"class-{number}": values.astype(np.float32) for number, values in enumerate(probabilities.T)}
    columns["novelty"] = novelty.astype(np.float32)
    # A leading column of zeros wins only where there is no probability at all, which gives -1.
    predicted = np.pad(probabilities, [(0, 0), (1, 0)]).argmax(axis=1) - 1
    columns["predicted"] = predicted.astype(np.int16)
    columns["by_id"] = compute.sort_indices(items.table["id"]).cast(pa.int32())
    return pa.table(columns)
