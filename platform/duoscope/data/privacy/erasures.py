"""Remembering what was purged, by keyed hash, so that the next job does not bring it back.

Each purged group or item is one small file of hashes. Many collections have a patient 7, so a group's id alone is not
enough to leave a row out. The collection must also be tied to the purged patient: see `Erasure.ties`.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from pydantic import BaseModel, ValidationError

from duoscope.data.collection import DIGEST, Collection
from duoscope.data.images.decode import split_frame
from duoscope.data.images.image_file import content_digest
from duoscope.data.privacy.pseudonyms import VARIABLE, group_pseudonyms, key_mark, keyed_hash, patient_key
from duoscope.errors import DuoscopeError
from duoscope.host.progress import notice
from duoscope.storage.job_storage import storage
from duoscope.storage.model_format import fingerprint

Kind = Literal["item", "group"]

#: An erasure keeps a sample of the items that were listed with the patient, since every later job reads it.
_MOST_FELLOWS = 5000


class EveryRowErased(DuoscopeError):
    """A collection has nothing but purged rows."""


@dataclass(frozen=True)
class Item:
    """A row of a catalogue, with its group as a pseudonym."""

    id: str
    group: str | None
    #: The digests of its image and its text.
    image: str | None
    text: str | None

    @property
    def content(self) -> str | None:
        return self.image or self.text

    @property
    def identity(self) -> str:
        """What makes it the same item in any collection. A text may be many patients', so its group counts too."""
        if self.image:
            return f"item {self.id} {self.image}"
        return f"item {self.id} {self.text} {self.group}"

    @property
    def mark(self) -> str:
        """What shows that two collections have this item in common, even if one has renamed its images."""
        return f"image {self.image}" if self.image else self.identity


@dataclass(frozen=True)
class Whereabouts:
    """Where a purged group was known."""

    #: The names of the models that held it.
    models: Iterable[str] = ()
    #: The paths of its images.
    files: Iterable[str] = ()
    #: Its own items, and the others of the collections that had it. Neither has content that many patients share.
    items: Iterable[Item] = ()
    fellows: Iterable[Item] = ()


class Erasure(BaseModel):
    #: The mark of the key that made the hashes.
    key: str
    #: The hashes of the names by which it can be readmitted.
    names: list[str]
    #: The hashes of the items and images to leave out of any collection, and of groups whose name includes their site.
    hashes: list[str]
    #: The hashes of the groups to leave out of a collection that has one of the `ties`.
    groups: list[str]
    #: The hashes of the groups' `Whereabouts`.
    ties: list[str]


def remember_erasure(
    kind: Kind,
    *,
    names: Iterable[str],
    items: Iterable[Item],
    images: Iterable[str],
    sited_groups: Iterable[str],
    other_groups: Iterable[str],
    whereabouts: Whereabouts,
) -> None:
    """Note that later jobs must leave out these items and groups, and these images under whatever id."""
    key = patient_key()

    def hashed(entries: Iterable[str]) -> list[str]:
        return sorted({keyed_hash(entry, key) for entry in entries})

    entries = [item.identity for item in items]
    entries += [f"image {image}" for image in images]
    entries += [f"group {group}" for group in sited_groups]
    ties = [item.mark for item in whereabouts.items]
    ties += [f"model {model}" for model in whereabouts.models]
    ties += [f"file {file}" for file in whereabouts.files]
    erasure = Erasure(
        key=key_mark(key),
        names=hashed(f"{kind} named {name}" for name in names),
        hashes=hashed(entries),
        groups=hashed(f"group {group}" for group in other_groups),
        ties=hashed(ties) + hashed(item.mark for item in whereabouts.fellows)[:_MOST_FELLOWS],
    )
    storage("erasures").write(f"{fingerprint(erasure.model_dump())}.json", erasure.model_dump_json().encode())


def erasures_named(kind: Kind, names: Iterable[str]) -> list[str]:
    """Return the files of the erasures that go by any of these names."""
    key = patient_key()
    wanted = {keyed_hash(f"{kind} named {name}", key) for name in names}
    return [file for file, erasure in _erasures() if not wanted.isdisjoint(erasure.names)]


def forget_erasures(files: Sequence[str]) -> None:
    for file in files:
        storage("erasures").delete(file)


def erased_rows(collection: Collection, models: Sequence[str] = ()) -> np.ndarray:
    """Return (n,) True for the rows that were purged. Until images have digests, fewer rows can be recognised.

    Args:
        models: The names of the models that the rows are going into.
    """
    erasures = [erasure for _, erasure in _erasures()]
    if not erasures:
        return np.zeros(len(collection), bool)
    key = patient_key()
    if any(erasure.key != key_mark(key) for erasure in erasures) and not collection.has(DIGEST).any():
        notice(f"Some purges were made with another patient key, and cannot be honoured. Set {VARIABLE} to that key.")
    texts = [content_digest(text.encode()) if text else None for text in collection.texts]
    items = map(Item, collection["id"], group_pseudonyms(collection["group"]), collection[DIGEST], texts)
    rows = [[keyed_hash(entry, key) for entry in (f"group {item.group}", item.identity, item.mark)] for item in items]

    # Whatever could tie this collection to a purged group.
    doubtful = {group for erasure in erasures for group in erasure.groups}
    signs = {keyed_hash(f"model {model}", key) for model in models}
    for (group, _, mark), file in zip(rows, collection["image"], strict=True):
        signs.add(mark)
        if file and group in doubtful:
            signs.add(keyed_hash(f"file {split_frame(file)[0]}", key))

    hashes: set[str] = set()
    for erasure in erasures:
        hashes.update(erasure.hashes)
        if not signs.isdisjoint(erasure.ties):
            hashes.update(erasure.groups)
    return np.array([not hashes.isdisjoint(row) for row in rows], bool)


def count_namesakes(collection: Collection) -> int:
    """Count the rows that were not left out, although their group has the id of a purged one."""
    purged = {group for _, erasure in _erasures() for group in erasure.groups}
    if not purged:
        return 0
    key = patient_key()
    return sum(keyed_hash(f"group {group}", key) in purged for group in group_pseudonyms(collection["group"]))


def without_erased(collection: Collection, models: Sequence[str] = ()) -> Collection:
    """Leave out the `erased_rows`, and count them."""
    erased = erased_rows(collection, models)
    if not erased.any():
        return collection
    if erased.all():
        raise EveryRowErased(
            f"Every row of {collection.source} was purged, and is left out ({len(erased) + collection.erased:,} rows). "
            "`duoscope readmit` lets a patient back in. If these are another site's, give --set data.site=NAME."
        )
    return replace(collection.where(~erased), erased=collection.erased + int(erased.sum()))


def _erasures() -> Iterator[tuple[str, Erasure]]:
    folder = storage("erasures")
    for file in folder.names(end=".json"):
        try:
            yield file, Erasure.model_validate_json(folder.read(file) or b"")
        except ValidationError:
            raise DuoscopeError(
                f"{folder.location}/{file} is damaged, so a purged patient could come back unnoticed. "
                "Restore it from a backup, or delete it and purge that patient again."
            ) from None
