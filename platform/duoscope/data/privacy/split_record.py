"""A model's record of which images and groups were in which split."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Self

import pyarrow as pa

from duoscope.data.collection import DIGEST, SPLITS, Collection
from duoscope.data.images.image_file import content_digest
from duoscope.data.placeholders import has_placeholder
from duoscope.data.privacy.catalogue import catalogue_of, catalogues
from duoscope.data.privacy.pseudonyms import (
    DICOM_KEY_ENTRY,
    GROUP_PSEUDONYM,
    VARIABLE,
    group_pseudonyms,
    key_changed,
    key_for_reading,
    key_mark,
    key_marks,
    keys_among,
    pseudonym_of_hash,
    unkeyed_hash,
)
from duoscope.errors import DuoscopeError
from duoscope.host.progress import notice
from duoscope.storage.model_format import ModelReader

#: In a stored table's metadata, says that its groups are keyed. Earlier releases wrote none.
_KEYED = {b"groups": b"keyed"}
_OTHER_KEY = (
    "The model was made with another patient key, so its patients cannot be recognised here: at most identical images "
    f"can, and the patients who have one. If they may be the same people, set {VARIABLE} to the model's key."
)


class SplitRecord:
    """Maps each image's digest, and each group's keyed hash, to a split. An item without an image goes by its text.

    A few entries are no item's. They mark the keys that named DICOM patients.
    """

    def __init__(self, splits: Mapping[str, str] | None = None, assigned: Mapping[str, str] | None = None) -> None:
        #: How the model was exposed to each: whatever it was fitted on is `train` here.
        self.splits = dict(splits or {})
        #: The split that each was given, by this version or an earlier one. The next version keeps to it.
        self.assigned = dict(assigned or {})
        self._has_warned = False

    @classmethod
    def of(cls, collection: Collection, earlier: "SplitRecord | None" = None) -> Self:
        """Record a collection's splits. `earlier` is the record that `assign_splits` was given."""
        record = cls()
        for entries, split in zip(_entries(collection), collection["split"], strict=True):
            if split:
                record.add(dict.fromkeys(entries, split))
        record.add(dict.fromkeys(key_marks(collection["group"]), "test"))
        record.assigned = (earlier.splits if earlier else {}) | record.splits
        return record

    def add(self, splits: Mapping[str, str]) -> None:
        """Take in entries. One that is in two splits counts as the more exposed: train before val before test."""
        for entry, split in splits.items():
            self.splits[entry] = min(split, self.splits.get(entry, split), key=SPLITS.index)

    def add_rows(self, collection: Collection, split: str) -> None:
        """Record all of a collection's images and groups as exposed in `split`."""
        self.add({entry: split for entries in _entries(collection) for entry in entries})

    def lookup(self, collection: Collection) -> list[str | None]:
        """Return the most exposed split that each item's image or group was in."""
        found = self.exposures(_entries(collection))
        if not self.cautions(collection):
            return found
        if not self._has_warned:
            notice(_OTHER_KEY)
            self._has_warned = True
        by_group = SplitRecord()
        for group, split in zip(collection["group"], found, strict=True):
            if group and split:
                by_group.add({group: split})
        return [by_group.splits.get(group, split) for group, split in zip(collection["group"], found, strict=True)]

    def cautions(self, collection: Collection) -> list[str]:
        """Say so if the collection's patients could be in this record without being recognised."""
        groups = list(set(filter(None, collection["group"])))
        if key_changed(self.splits, groups):
            return [_OTHER_KEY]
        recorded = keys_among(self.splits)
        if not recorded:
            return []
        # A model's own items are hashed already, with whatever key made them.
        known = keys_among(group_pseudonyms(groups)) or {key_mark(key_for_reading())}
        return [] if recorded <= known else [_OTHER_KEY]

    def exposures(self, items: Iterable[Sequence[str]]) -> list[str | None]:
        """Return the most exposed split among each item's entries, or None if the record has none of them."""
        key = key_for_reading() if keys_among(self.splits) else None
        found = []
        for entries in items:
            splits = [self.splits.get(entry) for entry in entries]
            if key and None in splits:  # `load` may have keyed them
                splits += [self.splits.get(pseudonym_of_hash(entry, key)) for entry in entries]
            found.append(min(filter(None, splits), key=SPLITS.index, default=None))
        return found

    def to_table(self) -> pa.Table:
        entries = sorted(self.splits | self.assigned)
        columns = {
            "hash": entries,
            "split": [self.splits.get(entry) for entry in entries],
            "assigned": [self.assigned.get(entry) for entry in entries],
        }
        return pa.table({name: pa.array(cells, pa.string()) for name, cells in columns.items()}, metadata=_KEYED)

    @classmethod
    def from_table(cls, table: pa.Table) -> Self:
        entries = table["hash"].to_pylist()

        def column(name: str) -> dict[str, str]:
            return {entry: split for entry, split in zip(entries, table[name].to_pylist(), strict=True) if split}

        return cls(column("split"), column("assigned"))

    @classmethod
    def load(cls, reader: ModelReader) -> Self:
        """Read a stored model's record.

        Before format 3 a group's hash was unkeyed, and looked like an image's digest. So each entry that is not
        known to be an image or a text is keyed now, and `lookup` tries both forms.
        """
        table = reader.table("splits")
        record = cls.from_table(table)
        if table.schema.metadata == _KEYED or not len(table):
            return record
        contents = _known_contents(reader)
        key = key_for_reading()

        def keyed(splits: dict[str, str]) -> dict[str, str]:
            converted = {}
            for entry, split in splits.items():
                stays = entry in contents or entry.startswith(DICOM_KEY_ENTRY)
                converted[entry if stays else pseudonym_of_hash(entry, key)] = split
            return converted

        return cls(keyed(record.splits), keyed(record.assigned))


def _entries(collection: Collection) -> list[list[str]]:
    """Return each item's entries: its content's, unless that is a blank or a placeholder, and its group's."""
    rows = []
    groups = group_pseudonyms(collection["group"])
    columns = groups, collection[DIGEST], collection.texts, has_placeholder(collection)
    for group, digest, text, is_placeholder in zip(*columns, strict=True):
        entries = [] if is_placeholder else [digest or content_digest(text.encode())]
        if group:
            # A DICOM patient's pseudonym is keyed already, and is recorded as earlier releases did.
            entries.append(group if GROUP_PSEUDONYM.fullmatch(group) else unkeyed_hash(group))
        rows.append(entries)
    return rows


def _known_contents(reader: ModelReader) -> set[str]:
    """Return the digests of the images and texts in the model's index and in the workspace's catalogues."""
    tables = []
    with suppress(DuoscopeError):  # an export opens without a workspace
        tables += [table for _, _, table in catalogues()]
    if "index/items.arrow" in reader.manifest.files:
        tables.append(catalogue_of(Collection(reader.table("index/items"), "the index")))
    return {digest for table in tables for name in ("image", "text") for digest in table[name].to_pylist()}
