"""A campaign's record of one trial, and its summary of them all."""

from typing import Any, Literal, NotRequired, TypedDict

from pydantic import BaseModel

TrialState = Literal["running", "complete", "pruned", "failed"]


class Trial(BaseModel):
    """One point of a search space, and how it scored."""

    #: Trial 0 is the baseline.
    number: int
    #: The searched settings, by their dotted keys.
    values: dict[str, Any]
    #: The same as the sampler drew them: a choice by its position. The baseline was not drawn.
    drawn: dict[str, float] = {}
    state: TrialState = "running"
    #: The validation score at each percentage of the epochs.
    curve: dict[int, float] = {}
    #: The final classifier's validation score.
    score: float | None = None
    #: The same with each fresh seed, or None where that failed.
    rechecks: dict[int, float | None] = {}
    error: str | None = None
    #: The campaign's running time when the trial ended, in seconds.
    ended: float = 0

    @property
    def is_baseline(self) -> bool:
        return self.number == 0

    @property
    def has_ended(self) -> bool:
        return self.state != "running"

    @property
    def fresh_scores(self) -> list[float]:
        return [score for score in self.rechecks.values() if score is not None]


class CampaignSummary(TypedDict):
    """What a search over a space found."""

    #: The winner's searched settings.
    best: dict[str, Any]
    trials: int
    #: How many trials were complete, pruned and failed. A search of the fusion has none.
    states: NotRequired[dict[TrialState, int]]
    score: float | None
    #: A sentence on whether the winner beat the baseline.
    verdict: str


def shown(value: object) -> str:
    """A setting's value for a table."""
    return f"{value:.4g}" if isinstance(value, float) else str(value)
