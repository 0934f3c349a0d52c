"""What a search may ask for besides its text and images, and the settings of the default fusion."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat, field_validator

from duoscope.config.settings import Settings
from duoscope.errors import suggest

Fusion = Literal["blend", "mlr", "equal"]
DEFAULT_FUSION: Fusion = "blend"


def as_list(value: Any) -> Any:
    """Lets a list be given as its only value. A comma is not a separator: ids and cells may hold one."""
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple | set) else [value]


Several = BeforeValidator(as_list)


class BlendSettings(Settings):
    """The weights are relative to that of the keywords, which is 1."""

    image: PositiveFloat = 0.15
    classes: NonNegativeFloat = 0.3
    """Of the agreement between the query's class and the item's."""
    meaning: PositiveFloat = 0.35
    """Of a sentence encoder."""
    depiction: PositiveFloat = 0.25
    """Of a joint encoder's match of the text with an image."""
    related: float = Field(0.65, ge=0, le=1)
    """What a word that only begins like the query's counts for: `thrombosis` for `thrombus`."""
    k1: PositiveFloat = 1.2
    """BM25's, for a long query."""
    b: float = Field(0.75, ge=0, le=1)


class SearchOptions(Settings):
    k: int = Field(10, ge=1, description="How many hits.")
    offset: int = Field(0, ge=0, description="How many hits to skip.")
    fusion: Fusion = Field(DEFAULT_FUSION, description="How the features are weighed.")
    where: Annotated[list[str], Several] = Field([], description="Conditions, such as class=CT or year>=2015.")
    item: str | None = Field(None, description="The id of an indexed item, as the example.")
    liked: Annotated[list[str], Several] = Field([], description="Ids of items to move towards.")
    disliked: Annotated[list[str], Several] = Field([], description="Ids of items to move away from.")
    collapse: Annotated[list[Literal["group", "duplicates"]], Several] = Field(
        [], description="Keep only the best hit of each group, or of each set of near-duplicates."
    )

    @field_validator("fusion", mode="before")
    @classmethod
    def _name_the_nearest(cls, fusion: Any) -> Any:
        if fusion not in get_args(Fusion):
            raise ValueError(f"there is no fusion '{fusion}'. {suggest(str(fusion), get_args(Fusion))}")
        return fusion

    @field_validator("where", mode="before")
    @classmethod
    def _from_a_mapping(cls, where: Any) -> Any:
        if not isinstance(where, Mapping):
            return where
        conditions = []
        for column, values in where.items():
            if not as_list(values):
                raise ValueError(f"give '{column}' at least one value, or \"\" for an empty cell")
            conditions += [f"{column}={value}" for value in as_list(values)]
        return conditions
