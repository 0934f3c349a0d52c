"""The settings of a `build`."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, field_validator

from duoscope.config.jobs.base import Job
from duoscope.config.jobs.evaluate import JudgedTopics
from duoscope.config.search import BlendSettings
from duoscope.config.settings import Listed, Settings, UserPath

PAPER_FEATURES = ("cld", "ehd", "cedd", "fcth", "concept", "text")
DEFAULT_FEATURES = ("timm/mobilenetv3_large_100.ra_in1k", "text")
FEATURE_SETS = {"paper": PAPER_FEATURES, "default": DEFAULT_FEATURES}

Grid = Annotated[list[PositiveFloat], Listed, Field(min_length=1)]


class ConceptSettings(Settings):
    words: int = Field(512, ge=2, le=8192)
    """Size of the codebook."""
    patches: UserPath | None = None
    """Class folders of labelled patches. With it, the concepts are those classes."""


class EncoderSettings(Settings):
    weights: UserPath | None = None
    """A folder of pretrained weights, used instead of the hub."""
    size: int | None = Field(None, ge=32, le=1024)
    """Side of the square input, if not the one the encoder was trained at."""
    precision: Literal["float32", "bfloat16"] = "float32"


class SvmSettings(Settings):
    folds: int = Field(10, ge=2, le=100)
    space: str = "svm"
    """The search space that gives C and gamma where they are not set here."""
    C: Grid | None = None
    gamma: Grid | None = None
    """In units of 1 / the mean squared distance between training rows, so one grid suits every feature."""
    refine: bool | None = None
    """Drop poor settings early, and go on around and beyond the best. By default, for ranges but not for lists."""
    exact_rows: int = Field(10_000, ge=1, le=40_000)
    """With more training rows than this, each SVM is an approximation on about `landmarks` of them."""
    landmarks: int = Field(2000, ge=2, le=8000)


class BuildJob(JudgedTopics, Job):
    kind: Literal["build"] = "build"
    features: Annotated[list[str], Listed, Field(min_length=1)] = ["default"]
    combiner: Literal["mlr", "product"] | None = None
    """What joins the SVMs' probabilities. By default `mlr` for the paper's own features, else `product`."""
    concept: ConceptSettings = ConceptSettings()
    encoder: EncoderSettings = EncoderSettings()
    svm: SvmSettings = SvmSettings()
    fusion: BlendSettings = BlendSettings()

    @field_validator("features")
    @classmethod
    def _expand_sets(cls, names: list[str]) -> list[str]:
        return list(dict.fromkeys(feature for name in names for feature in FEATURE_SETS.get(name, [name])))
