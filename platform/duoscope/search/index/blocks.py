"""A long table as blocks that never change, so that a new version of an index can share them with the old one."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
import pyarrow as pa

from duoscope.storage.model_format import ModelReader, ModelWriter, StoredFile

MOST_ROWS = 16_384
#: A smaller last block is written again with what is appended, so that many small appends leave few files.
FEWEST_ROWS = 1024


@dataclass
class Block:
    """Some rows of a table, which are read or made when they are first needed."""

    rows: int
    read: Callable[[], pa.Table]
    #: Its file, if it has been saved.
    stored: StoredFile | None = None

    @cached_property
    def table(self) -> pa.Table:
        return self.read().combine_chunks()

    def where(self, keep: np.ndarray) -> "Block":
        """A block that loses a row is written anew: what is removed must not travel on inside a shared file."""
        if keep.all():
            return self
        return Block(int(keep.sum()), lambda: self.read().filter(pa.array(keep)))


class Blocks:
    """The blocks of one table, in order."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        self.blocks = [block for block in blocks if block.rows]
        #: (blocks + 1,) the first row of each, and the number of rows.
        self.starts = np.cumsum([0, *(block.rows for block in self.blocks)])

    @classmethod
    def of(cls, count: int, read: Callable[[slice], pa.Table]) -> Self:
        """`read` makes some rows when they are first needed, so that saving holds one block at a time."""
        spans = [slice(start, min(start + MOST_ROWS, count)) for start in range(0, count, MOST_ROWS)]
        return cls([Block(span.stop - span.start, partial(read, span)) for span in spans])

    def __len__(self) -> int:
        return int(self.starts[-1])

    def locate(self, rows: np.ndarray) -> Iterator[tuple[int, slice, np.ndarray]]:
        """For ascending `rows`: each block that has some, their place in `rows`, and their rows within it."""
        edges = np.searchsorted(rows, self.starts).tolist()
        for number in range(len(self.blocks)):
            if edges[number] < edges[number + 1]:
                span = slice(edges[number], edges[number + 1])
                yield number, span, rows[span] - self.starts[number]

    def cell(self, column: str, row: int) -> pa.Scalar:
        number = int(np.searchsorted(self.starts, row, "right")) - 1
        return self.blocks[number].table[column][row - int(self.starts[number])]

    def map_files(self) -> None:
        for block in self.blocks:
            _ = block.table

    def where(self, keep: np.ndarray) -> Self:
        """Return the rows to `keep` (n,)."""
        masks = np.split(keep, self.starts[1:-1])
        return type(self)([block.where(mask) for block, mask in zip(self.blocks, masks, strict=False)])

    def then(self, others: Self) -> Self:
        """Return these rows followed by the others."""
        if not self.blocks or not others.blocks or self.blocks[-1].rows >= FEWEST_ROWS:
            return type(self)(self.blocks + others.blocks)
        last = self.blocks[-1]
        first = others.blocks[0]
        joined = Block(last.rows + first.rows, lambda: pa.concat_tables([last.read(), first.read()]))
        return type(self)([*self.blocks[:-1], joined, *others.blocks[1:]])

    def save(self, writer: ModelWriter, place: str) -> list[int]:
        """Write the new blocks and share the stored ones. Returns their sizes, for `load`."""
        for number, block in enumerate(self.blocks):
            if block.stored:
                writer.share(f"{place}/{number}.arrow", block.stored)
            else:
                writer.table(f"{place}/{number}", block.read())
        return [block.rows for block in self.blocks]

    @classmethod
    def load(cls, reader: ModelReader, place: str, sizes: Sequence[int]) -> Self:
        blocks = []
        for number, rows in enumerate(sizes):
            name = f"{place}/{number}"
            blocks.append(Block(rows, partial(reader.table, name), reader.file(f"{name}.arrow")))
        return cls(blocks)
