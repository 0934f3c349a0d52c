"""Features by name, imported only when used. Another package adds one with a `duoscope.features` entry point."""

from pkgutil import resolve_name

from duoscope.errors import DuoscopeError, suggest
from duoscope.features.base import Feature
from duoscope.schema.build import FEATURE_SETS
from duoscope.schema.stored import ModelReader, ModelWriter

#: The features that can set a text beside an image.
JOINT = "clip/"
#: A name that ends in a slash stands for a family: `timm/resnet18.a1_in1k`.
FEATURES = {
    "cld": "duoscope.features.cld:ColorLayout",
    "ehd": "duoscope.features.ehd:EdgeHistogram",
    "cedd": "duoscope.features.cedd:Cedd",
    "fcth": "duoscope.features.fcth:Fcth",
    "concept": "duoscope.features.concept:Concepts",
    "text": "duoscope.features.text:Keywords",
    "timm/": "duoscope.features.encoder:Encoder",
    "sentence/": "duoscope.features.sentence:Sentences",
    JOINT: "duoscope.features.joint:JointEncoder",
    "network/": "duoscope.features.network:NetworkFeature",
}


def feature_class(name: str) -> type[Feature]:
    family = "".join(name.partition("/")[:2])
    if family not in FEATURES:
        from importlib.metadata import entry_points

        for plugin in entry_points(group="duoscope.features", name=family):
            return plugin.load()
        raise DuoscopeError(
            f"There is no feature '{name}'. {suggest(name, [*FEATURE_SETS, *FEATURES])} "
            "Name a timm encoder as timm/resnet18.a1_in1k, and a trained network as network/NAME."
        )
    return resolve_name(FEATURES[family])


def save_feature(feature: Feature, writer: ModelWriter, place: str) -> None:
    writer.json(place, {"name": feature.name, "version": feature.version, "settings": feature.settings})
    writer.arrays(place, feature.state)


def load_feature(reader: ModelReader, place: str) -> Feature:
    stored = reader.json(place)
    kind = feature_class(stored["name"])
    if stored["version"] != kind.version:
        raise DuoscopeError(
            f"{reader.folder} uses version {stored['version']} of the feature '{stored['name']}', "
            f"and version {kind.version} is installed."
        )
    return kind(stored["name"], stored["settings"], reader.arrays(place))
