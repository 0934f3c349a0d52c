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
from duoscope.errors import DuoscopeError
from duoscope.search.index.blocks import Blocks
from duoscope.search.index.column import Column
from duoscope.search.index.postings import Postings


class UnknownItem(DuoscopeError):
    pass


@dataclass
class Index:
    """Nothing in it ever changes: `changed` gives another index, which shares what it can with this one."""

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
        """`probabilities` is (n, m), and `novelty` (n,)."""
        jpegs = Blocks.of(len(items), lambda rows: pa.table({"jpeg": pa.array(thumbnails(rows), pa.large_binary())}))
        return cls(items, _rows(items, probabilities, novelty), dict(columns), jpegs)

    def changed(self, keep: np.ndarray, added: Self | None = None) -> Self:
        """The rows to `keep` (n,), and then `added`'s: the same index as if it had been made of those."""
        table, probabilities, novelty = self.items.where(keep).table, self.probabilities[keep], self.novelty[keep]
        thumbnails = self.thumbnails.where(keep)
        columns: dict[str, Any] = {name: column.where(keep) for name, column in self.columns.items()}
        if added is not None:
            table = pa.concat_tables([table, added.items.table], promote_options="default")
            probabilities, novelty = np.vstack([probabilities, added.probabilities]), np.r_[novelty, added.novelty]
            thumbnails = thumbnails.then(added.thumbnails)
            for name, either in (self.columns | added.columns).items():
                first: Any = columns.get(name) or either.blank(int(keep.sum()))
                columns[name] = first.then(added.columns.get(name) or either.blank(len(added)))
        items = Collection(table.combine_chunks(), self.items.source)
        columns = {name: column for name, column in columns.items() if len(items) and column.present.any()}
        return type(self)(items, _rows(items, probabilities, novelty), columns, thumbnails)

    def emptied(self) -> Self:
        """Not even the names of the items' columns are left."""
        return self.of(Collection.of({"id": []}, ""), {}, self.probabilities[:0], self.novelty[:0], lambda rows: [])

    def __len__(self) -> int:
        return len(self.items)

    @cached_property
    def by_class(self) -> list[np.ndarray]:
        """For each class, (n,) its probability."""
        return [self.rows[name].to_numpy() for name in self.rows.column_names if name.startswith("class-")]

    @property
    def probabilities(self) -> np.ndarray:
        """(n, m)"""
        return np.array(self.by_class, np.float32).reshape(len(self.by_class), len(self)).T

    @cached_property
    def predicted(self) -> np.ndarray:
        """(n,) each item's most probable class, or -1."""
        return self.rows["predicted"].to_numpy()

    @cached_property
    def novelty(self) -> np.ndarray:
        return self.rows["novelty"].to_numpy()

    def row_of(self, item: str) -> int:
        ids, order = self.items.table["id"], self.rows["by_id"].to_numpy()
        place = bisect_left(order, item, key=lambda row: ids[row].as_py())
        if place == len(order) or ids[order[place]].as_py() != item:
            raise UnknownItem(f"The index has no item '{item}'.")
        return int(order[place])

    @property
    def fields(self) -> list[str]:
        """The items' own columns, without where their files were."""
        return [name for name in self.items.table.column_names if name != "image" and name[0] != "_"]

    def record(self, row: int) -> dict[str, Any]:
        return {name: self.items.table[name][row].as_py() for name in self.fields}

    def map_files(self) -> None:
        """Open now what would be opened on first use. The index then outlives its folder."""
        for blocks in (self.thumbnails, *(one.blocks for one in self.columns.values() if isinstance(one, Column))):
            for block in blocks.blocks:
                _ = block.table

    def thumbnail(self, row: int) -> bytes | None:
        return self.thumbnails.cell("jpeg", row).as_py()


def _rows(items: Collection, probabilities: np.ndarray, novelty: np.ndarray) -> pa.Table:
    predicted = np.pad(probabilities, [(0, 0), (1, 0)]).argmax(axis=1) - 1
    columns = {f"class-{number}": values.astype(np.float32) for number, values in enumerate(probabilities.T)}
    columns |= {"novelty": novelty.astype(np.float32), "predicted": predicted.astype(np.int16)}
    return pa.table(columns | {"by_id": compute.sort_indices(items.table["id"]).cast(pa.int32())})
