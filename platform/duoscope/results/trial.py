"""A campaign's record of one trial."""

from typing import Any, Literal

from pydantic import BaseModel


class Trial(BaseModel):
    #: Trial 0 is the baseline.
    number: int
    #: The searched settings, and the same as the sampler drew them: a choice by its position.
    values: dict[str, Any]
    drawn: dict[str, float] = {}
    state: Literal["running", "complete", "pruned", "failed"] = "running"
    #: The rung score at each percentage of the epochs.
    curve: dict[int, float] = {}
    #: The final classifier's validation score, and the same with each fresh seed (None where that failed).
    score: float | None = None
    rechecks: dict[int, float | None] = {}
    error: str | None = None
    #: The campaign's running time when the trial ended, in seconds.
    ended: float = 0

    @property
    def fresh_scores(self) -> list[float]:
        return [score for score in self.rechecks.values() if score is not None]


def shown(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)
