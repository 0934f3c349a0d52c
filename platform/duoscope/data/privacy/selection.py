"""Working out which items a purge names, and which identical copies belong to others."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pyarrow as pa

from duoscope.data.images.decode import split_frame
from duoscope.data.privacy.erasures import Item, Kind, Whereabouts, erasures_named, remember_erasure
from duoscope.data.privacy.pseudonyms import DICOM_PSEUDONYM, group_aliases, group_pseudonyms
from duoscope.errors import DuoscopeError
from duoscope.results.privacy import Copy


def items_of(catalogue: pa.Table) -> list[Item]:
    ids, groups, images, texts = (catalogue[name].to_pylist() for name in ("id", "group", "image", "text"))
    return list(map(Item, ids, group_pseudonyms(groups), images, texts))


@dataclass
class KnownItems:
    """Every item that the workspace knows, by the name of the model that has met it."""

    by_model: dict[str, set[Item]] = field(default_factory=lambda: defaultdict(set))
    #: The real id behind a group's pseudonym, where a catalogue has it.
    real_groups: dict[str, str] = field(default_factory=dict)
    #: Each list of items, with the name of its model.
    listings: list[tuple[str, pa.Table]] = field(default_factory=list)
    #: The digests of what each model has indexed or has a split for. It has only read its other items.
    held: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    #: The digests that several patients of one collection have, such as a blank image's or "No acute findings."
    common: set[str] = field(default_factory=set)

    def add(self, model: str, catalogue: pa.Table) -> None:
        items = items_of(catalogue)
        self.by_model[model].update(items)
        self.listings.append((model, catalogue))
        owners = {(item.content, item.group or item.id) for item in items}
        counts = Counter(content for content, _ in owners)
        self.common.update(content for content, count in counts.items() if content and count > 1)

    def distinctive(self, items: Iterable[Item]) -> set[Item]:
        """Return the items whose content is one patient's own."""
        return {item for item in items if item.content not in self.common}

    def marks(self, items: set[Item]) -> set[str]:
        """Return what would show two sets of items to be one person's. Common content counts only for want of other."""
        return {item.mark for item in self.distinctive(items) or items}

    def whereabouts(self, items: set[Item]) -> Whereabouts:
        """Return the models, files and collections that have these items."""
        own = self.distinctive(items) or items
        contents = {item.content for item in own}
        files: set[str] = set()
        fellows = set()
        for _, catalogue in self.listings:
            listed = items_of(catalogue)
            if not own.isdisjoint(listed):
                fellows.update(self.distinctive(listed))
                paths = zip(listed, catalogue["path"].to_pylist(), strict=True)
                files.update(split_frame(path)[0] for item, path in paths if path and item in items)
        models = [
            model
            for model, held in self.held.items()
            if not held.isdisjoint(contents) and not own.isdisjoint(self.by_model.get(model, ()))
        ]
        return Whereabouts(models, files, own, fellows)

    def note_groups(self, catalogue: pa.Table) -> None:
        groups = catalogue["group"].unique().drop_null().to_pylist()
        for hashed, group in zip(group_pseudonyms(groups), groups, strict=True):
            if hashed and hashed != group:
                self.real_groups[hashed] = group

    def all(self) -> set[Item]:
        return set().union(*self.by_model.values())


@dataclass
class Request:
    """One `--item` or `--group`, and what it turned out to mean."""

    kind: Kind
    name: str
    items: set[Item]


@dataclass
class Selection:
    requests: list[Request]
    known: KnownItems
    #: What goes, and what stays.
    erased: set[Item]
    remaining: set[Item]

    @classmethod
    def look_up(
        cls, items: Sequence[str], groups: Sequence[str], known: KnownItems, models: Sequence[str], *, copies: bool
    ) -> Self:
        """Find what the ids mean.

        Args:
            models: Look the ids up in these only. An id means something only within its own collection.
            copies: Also take the identical copies that others hold.
        """
        requests = [_request("item", item, known, models) for item in items]
        requests += [_request("group", group, known, models) for group in groups]
        named = set().union(*(request.items for request in requests))
        everything = known.all()
        if copies:
            contents = {item.content for item in named}
            erased = {item for item in everything if item.content in contents}
        else:
            erased = _same_items(named, known)
        return cls(requests, known, erased, everything - erased)

    def rows(self, catalogue: pa.Table) -> np.ndarray:
        """Return (n,) True for the rows that go."""
        return np.array([item in self.erased for item in items_of(catalogue)], bool)

    def contents(self) -> set[str]:
        return {item.content for item in self.erased if item.content}

    def own_digests(self) -> set[str]:
        """Return the digests of the erased images and texts that no remaining item needs."""
        return _digests(self.erased) - _digests(self.remaining)

    def ids(self) -> set[str]:
        return {item.id for item in self.erased}

    def groups(self) -> set[str]:
        """Return the groups that were named or that lose every item, by their pseudonyms and their real ids."""
        hashed = {item.group for item in self.erased} - {item.group for item in self.remaining}
        groups = set()
        for request in self.requests:
            if request.kind == "group":
                groups.add(request.name)
                hashed.update(item.group for item in request.items)
        for group in filter(None, hashed):
            groups |= {group, self.known.real_groups.get(group, group)}
        return groups

    def models(self) -> set[str]:
        """Return the names of the models that have met the erased items."""
        return {model for model, items in self.known.by_model.items() if not items.isdisjoint(self.erased)}

    def copies(self) -> list[Copy]:
        contents = self.contents()
        holders = defaultdict(set)
        for model, items in self.known.by_model.items():
            for item in items - self.erased:
                if item.content in contents:
                    holders[item.id, item.group or ""].add(model)
        return [
            {"id": item, "group": self.known.real_groups.get(group, group or None), "models": sorted(models)}
            for (item, group), models in sorted(holders.items())
        ]

    def remember(self) -> None:
        """Make later jobs leave out what is erased."""
        own = self.own_digests()
        for request in self.requests:
            contents = {item.content for item in request.items}
            items = [item for item in self.erased if item.content in contents]
            groups = {item.group for item in request.items if item.group and request.kind == "group"}
            # A group that is read with a `data.site` is SITE/ID.
            sited = {group for group in groups if "/" in self.known.real_groups.get(group, group)}
            # Another collection's patient may have the same number, the same item id and the same common report.
            recognisable = [item for item in items if item.group not in groups or item.content not in self.known.common]
            remember_erasure(
                request.kind,
                names=[request.name, *groups],
                items=recognisable,
                images=[item.image for item in items if item.image and item.image in own],
                sited_groups=sited,
                other_groups=groups - sited,
                whereabouts=self.known.whereabouts(_same_items(request.items, self.known))
                if groups - sited
                else Whereabouts(),
            )


def _digests(items: Iterable[Item]) -> set[str]:
    return {digest for item in items for digest in (item.image, item.text) if digest}


def _request(kind: Kind, name: str, known: KnownItems, models: Sequence[str]) -> Request:
    found = _items_named(name, known) if kind == "item" else _items_of_group(name, known)
    found = _without_guests(found, known)
    chosen = {model: items for model, items in found.items() if items and (not models or model in models)}
    if not chosen:
        raise DuoscopeError(f"No model knows the {kind} '{name}'. {_advice(kind, name, known)}")
    if not models:
        _refuse_two_meanings(kind, name, {model: known.marks(items) for model, items in chosen.items()})
    return Request(kind, name, set().union(*chosen.values()))


def _without_guests(found: dict[str, set[Item]], known: KnownItems) -> dict[str, set[Item]]:
    """Take from a model that holds such items those that it has only read, as in `evaluate`, and that another holds."""
    held = {model: {item for item in items if item.content in known.held[model]} for model, items in found.items()}
    held_anywhere = set().union(*held.values())
    return {model: held[model] | (items - held_anywhere) if held[model] else items for model, items in found.items()}


def _items_named(name: str, known: KnownItems) -> dict[str, set[Item]]:
    """A volume's id stands for all its frames."""
    return {
        model: {item for item in items if item.id.startswith(name) and name in (item.id, split_frame(item.id)[0])}
        for model, items in known.by_model.items()
    }


def _items_of_group(name: str, known: KnownItems) -> dict[str, set[Item]]:
    aliases = group_aliases(name)
    groups = {item.group for item in known.all() if item.group}
    meant = groups & aliases
    if not meant:  # a DICOM patient may be named without the site
        meant = {group for group in groups if DICOM_PSEUDONYM.fullmatch(group) and group.rpartition("/")[2] in aliases}
        if len(meant) > 1:
            sited = sorted(f"{group.rpartition('/')[0]}/{name}" for group in meant)
            raise DuoscopeError(f"Several sites have a patient '{name}'. Say which: {' or '.join(sited)}.")
    return {model: {item for item in items if item.group in meant} for model, items in known.by_model.items()}


def _advice(kind: Kind, name: str, known: KnownItems) -> str:
    if erasures_named(kind, [name]):
        return "It has been purged already."
    sited = sorted(group for group in known.real_groups.values() if group.endswith(f"/{name}"))
    if kind == "group" and sited:
        return f"A group's name begins with its site: did you mean {' or '.join(sited)}?"
    return "To look it up in a collection, give --data."


def _refuse_two_meanings(kind: Kind, name: str, marks: dict[str, set[str]]) -> None:
    largest = max(marks, key=lambda model: len(marks[model]))
    for model in marks:
        if marks[model].isdisjoint(marks[largest]):
            raise DuoscopeError(
                f"The {kind} '{name}' has some items in {largest} and wholly others in {model}, so they may "
                "be two. Say where to look it up, with --model NAME for each."
            )


def _same_items(named: set[Item], known: KnownItems) -> set[Item]:
    """Return the named items as each version lists them: by the same id, or as the same patient's under another."""
    identities = {item.identity for item in named}
    same = set()
    for _, catalogue in known.listings:
        items = items_of(catalogue)
        by_id = {item for item in items if item.identity in identities}
        lacking = {(item.group, item.content) for item in named if item.group}
        lacking -= {(item.group, item.content) for item in by_id}
        renamed = {item for item in items if item.image and (item.group, item.image) in lacking}
        same |= by_id | renamed
    return same
