"""The settings that the rules arrive at, with their evidence."""

from dataclasses import dataclass, field, replace
from typing import Literal, Self

from duoscope.config.jobs.base import Column, DataSettings

Topic = Literal["images", "text", "labels", "groups", "splits", "passed_over"]


@dataclass(frozen=True)
class Evidence:
    topic: Topic
    #: What was found, as a phrase: "the column 'dx', the only one that is named like a label".
    finding: str
    #: Whether it is a guess, which a job announces, rather than what the user or a documented header said.
    is_guess: bool


@dataclass
class Plan:
    """The rules add to a plan, and never change a setting that the user gave."""

    #: As the user gave them.
    given: DataSettings
    #: With what the rules have decided so far. Reading with these gives the same collection again.
    data: DataSettings
    #: False where labels are not used, so that a doubt about them is no reason to stop.
    needs_labels: bool = True
    evidence: list[Evidence] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def copy(self) -> Self:
        """A plan on which to try rules that may fail."""
        return replace(self, evidence=list(self.evidence), notes=list(self.notes))

    def set(self, **settings: object) -> None:
        self.data = self.data.model_copy(update=settings)

    def set_column(self, column: Column, choice: str | list[str] | None) -> None:
        self.set(columns={**self.data.columns, column: choice})

    def guess(self, topic: Topic, finding: str) -> None:
        self.evidence.append(Evidence(topic, finding, is_guess=True))

    def state(self, topic: Topic, finding: str) -> None:
        self.evidence.append(Evidence(topic, finding, is_guess=False))

    def is_open(self, column: Column) -> bool:
        """Whether nothing says yet where `column` comes from."""
        return column not in self.data.columns and not self.pattern_of(column)

    def may_find(self, column: Column) -> bool:
        """Whether `column` is open, or only a rule has set aside the header that it would have had."""
        was_set_aside = self.is_unset(column) and column not in self.given.columns and not self.pattern_of(column)
        return self.is_open(column) or was_set_aside

    def is_unset(self, column: Column) -> bool:
        return column in self.data.columns and not self.data.columns[column]

    def pattern_of(self, column: Column) -> str | None:
        return getattr(self.data, f"{column}_pattern", None)

    def findings(self, topic: Topic) -> list[str]:
        return [evidence.finding for evidence in self.evidence if evidence.topic == topic]
