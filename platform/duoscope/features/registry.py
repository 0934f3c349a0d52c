"""Features by name, imported only when used. Another package adds one with a `duoscope.features` entry point."""

from duoscope.config.jobs.build import FEATURE_SETS
from duoscope.config.plugins import Registry
from duoscope.errors import DuoscopeError
from duoscope.features.base import Feature
from duoscope.storage.model_format import ModelReader, ModelWriter

#: A name that ends in a slash stands for a family: `timm/resnet18.a1_in1k`.
FEATURES = Registry(
    "feature",
    "duoscope.features",
    {
        "cld": "duoscope.features.descriptors.cld:ColorLayout",
        "ehd": "duoscope.features.descriptors.ehd:EdgeHistogram",
        "cedd": "duoscope.features.descriptors.cedd:Cedd",
        "fcth": "duoscope.features.descriptors.fcth:Fcth",
        "concept": "duoscope.features.descriptors.concept:Concepts",
        "text": "duoscope.features.text:Keywords",
        "columns/": "duoscope.features.columns:ManifestColumns",
        "timm/": "duoscope.features.encoders.timm:Encoder",
        "sentence/": "duoscope.features.encoders.sentence:Sentences",
        "clip/": "duoscope.features.encoders.clip:JointEncoder",
        "network/": "duoscope.features.encoders.network:NetworkFeature",
    },
)


def _family(name: str) -> str:
    """`timm/` for `timm/resnet18`, and `cld` for `cld`."""
    family, slash, _ = name.partition("/")
    return family + slash


def feature_class(name: str) -> type[Feature]:
    """The class of the feature that a job names."""
    if _family(name) not in FEATURES:
        raise DuoscopeError(
            f"{FEATURES.unknown(name, FEATURE_SETS)} "
            "Name a timm encoder as timm/resnet18.a1_in1k, a trained network as network/NAME, "
            "and a manifest's columns as columns/age+sex."
        )
    return FEATURES.load(_family(name), Feature)


def save_feature(feature: Feature, writer: ModelWriter, place: str) -> None:
    """Write its settings to `place`.json, and its state to `place`.safetensors."""
    writer.json(place, {"name": feature.name, "version": feature.version, "settings": feature.settings})
    writer.arrays(place, feature.state)


def load_feature(reader: ModelReader, place: str) -> Feature:
    """The reverse of `save_feature`. Another version of the feature would give other vectors, so it is refused."""
    stored = reader.json(place)
    kind = FEATURES.load(_family(stored["name"]), Feature)
    if stored["version"] != kind.version:
        raise DuoscopeError(
            f"{reader.folder} uses version {stored['version']} of the feature '{stored['name']}', "
            f"and version {kind.version} is installed."
        )
    return kind(stored["name"], stored["settings"], reader.arrays(place))
