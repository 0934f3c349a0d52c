"""A model's features by name, each loaded when it is first used."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import NotRequired, Self, TypedDict

from duoscope.data.vectors import ALL_PARTS, Part
from duoscope.features.base import Feature
from duoscope.features.registry import load_feature, save_feature
from duoscope.storage.model_format import ModelReader, ModelWriter


class StoredFeature(TypedDict):
    """A feature's entry in a stored pipeline's manifest."""

    name: str
    part: Part
    #: Where its settings and state are in the model's folder.
    place: str
    joint: NotRequired[bool]


@dataclass(frozen=True)
class FeatureSet:
    """It knows what each feature reads without loading it, so a text search waits for no image encoder."""

    #: The part of an item that each feature reads, in the model's order.
    parts: dict[str, Part]
    #: The names of the features that can set a text beside an image.
    joint: list[str]
    get: Callable[[str], Feature]

    @classmethod
    def of(cls, features: Iterable[Feature]) -> Self:
        """Features that are in memory. Such a set can be pickled."""
        by_name = {feature.name: feature for feature in features}
        parts = {name: feature.part for name, feature in by_name.items()}
        joint = [name for name, feature in by_name.items() if feature.is_joint]
        return cls(parts, joint, by_name.__getitem__)

    def names(self, parts: Iterable[Part] = ALL_PARTS) -> list[str]:
        """The names of the features that read one of `parts`."""
        return [name for name, part in self.parts.items() if part in parts]

    def reading(self, parts: Iterable[Part] = ALL_PARTS) -> list[Feature]:
        """The features that read one of `parts`, loaded."""
        return [self.get(name) for name in self.names(parts)]

    def replacing(self, feature: Feature) -> Self:
        """A set in which `feature` takes the place of the one with its name."""
        return type(self)(self.parts, self.joint, lambda name: feature if name == feature.name else self.get(name))

    def save(self, writer: ModelWriter) -> list[StoredFeature]:
        """Write each feature's files, and return the entries for the manifest."""
        entries = []
        for position, feature in enumerate(self.reading()):
            entry = StoredFeature(name=feature.name, part=feature.part, place=f"features/{position}")
            if feature.is_joint:
                entry["joint"] = True
            save_feature(feature, writer, entry["place"])
            entries.append(entry)
        return entries

    @classmethod
    def load(cls, reader: ModelReader, entries: list[StoredFeature]) -> Self:
        places = {entry["name"]: entry["place"] for entry in entries}
        parts = {entry["name"]: entry["part"] for entry in entries}
        # Formats 1 and 2 did not record it. Their only joint encoders were open_clip's.
        joint = [entry["name"] for entry in entries if entry.get("joint", entry["name"].startswith("clip/"))]
        return cls(parts, joint, cache(lambda name: load_feature(reader, places[name])))
