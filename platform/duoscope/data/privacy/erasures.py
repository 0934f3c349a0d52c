"""Remembering what was purged, by keyed hash, so that the next job does not bring it back.

Each purged group or item is one small file of hashes. A group's name includes its `data.site`, so another site's
patient with the same number is not caught.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from pydantic import BaseModel, ValidationError

from duoscope.data.collection import DIGEST, Collection
from duoscope.data.images.image_file import content_digest
from duoscope.data.privacy.pseudonyms import VARIABLE, group_pseudonyms, key_mark, keyed_hash, patient_key
from duoscope.errors import DuoscopeError
from duoscope.host.progress import notice
from duoscope.storage.job_storage import storage
from duoscope.storage.model_format import fingerprint

Kind = Literal["item", "group"]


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


class Erasure(BaseModel):
    #: The mark of the key that made the hashes.
    key: str
    #: The hashes of the names by which it can be readmitted.
    names: list[str]
    #: The hashes of the groups, items and images to leave out.
    hashes: list[str]
    #: The hashes of the items of other patients who have the same group name.
    namesakes: list[str] = []


def remember_erasure(
    kind: Kind,
    *,
    names: Iterable[str],
    groups: Iterable[str],
    items: Iterable[Item],
    images: Iterable[str],
    namesakes: Iterable[Item] = (),
) -> None:
    """Note that later jobs must leave out these groups and items, and these images under whatever id.

    Args:
        namesakes: Items that are known to be another patient's. A group that has one of them is not left out.
    """
    key = patient_key()
    entries = {f"group {group}" for group in groups}
    entries |= {item.identity for item in items}
    entries |= {f"image {image}" for image in images}
    erasure = Erasure(
        key=key_mark(key),
        names=sorted(keyed_hash(f"{kind} named {name}", key) for name in set(names)),
        hashes=sorted(keyed_hash(entry, key) for entry in entries),
        namesakes=sorted({keyed_hash(item.identity, key) for item in namesakes}),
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


def without_erased(collection: Collection) -> Collection:
    """Leave out the rows that were purged, and count them. Until images have digests, only groups and texts match."""
    erasures = [erasure for _, erasure in _erasures()]
    if not erasures:
        return collection
    key = patient_key()
    if any(erasure.key != key_mark(key) for erasure in erasures) and not collection.has(DIGEST).any():
        notice(f"Some purges were made with another patient key, and cannot be honoured. Set {VARIABLE} to that key.")
    texts = [content_digest(text.encode()) if text else None for text in collection.texts]
    items = list(map(Item, collection["id"], group_pseudonyms(collection["group"]), collection[DIGEST], texts))
    # For each row, the hashes of its group, its identity and its image.
    rows = [
        [keyed_hash(entry, key) for entry in (f"group {item.group}", item.identity, f"image {item.image}")]
        for item in items
    ]
    awaits_digests = collection.has("image").any() and not collection.has(DIGEST).any()
    hashes: set[str] = set()
    for erasure in erasures:
        if not erasure.namesakes:
            hashes.update(erasure.hashes)
        elif not awaits_digests:  # until then, a namesake cannot be told from the patient
            namesakes = set(erasure.namesakes)
            spared = {group for group, identity, _ in rows if identity in namesakes}
            hashes.update(set(erasure.hashes) - spared)
    erased = np.array([not hashes.isdisjoint(row) for row in rows], bool)
    if len(erased) and erased.all():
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
