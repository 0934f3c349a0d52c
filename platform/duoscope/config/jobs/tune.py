"""The settings of a `tune`."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat

from duoscope.config.jobs.base import Job
from duoscope.config.jobs.build import BuildJob
from duoscope.config.jobs.train import TrainJob
from duoscope.config.settings import assign, find_preset
from duoscope.config.space import Space
from duoscope.errors import DuoscopeError

AUTO_SPACE = "auto"
_AUTO_MINUTES = 20
_TRIAL_JOBS: dict[str, type[BuildJob] | type[TrainJob]] = {"build": BuildJob, "train": TrainJob}
#: Trials are compared on the same rows, so these are the same in all of them.
_FIXED = ("kind", "name", "data", "start_from", "keep_parent", "topics", "qrels", "topic_columns")


class TuneJob(Job):
    """Any key of a `train` or `build` job may stand beside these. It is kept in `job`, and holds for every trial."""

    kind: Literal["tune"] = "tune"
    space: str = AUTO_SPACE
    """A space file, or the name of a shipped one. `auto` searches the encoder, size, rate and augmentation."""
    job: dict[str, Any] = {}
    trials: int | None = Field(None, ge=1)
    """The budget. By default 24 trials, or all of a grid."""
    minutes: PositiveFloat | None = None
    """After this long, no further trial starts. The `auto` space has 20 unless it is given a budget."""
    deadline: bool = False
    """Also stop a running trial, other than the baseline, as soon as it is clear that it cannot end in `minutes`."""
    metric: Literal["macro_f1", "accuracy", "quadratic_kappa", "macro_auroc"] | None = None
    """Of the final classifier, on validation rows. By default the task's own."""
    folds: int | None = Field(None, ge=2, le=20)
    """Score a network by grouped cross-validation over the train and val rows, which suits a small data set."""
    prune: bool = True
    finalists: int = Field(2, ge=1)
    """The best trials, and the baseline, run again with this many fresh seeds. The best on those wins."""
    recheck: int = Field(3, ge=0)
    gpus: float | None = Field(None, gt=0, le=1)
    """Where there are GPUs: a trial's share of one. By default all of one for a timm encoder, else a quarter."""

    @classmethod
    def gather(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """`values` with the keys that are a trial's, not the campaign's, moved under `job`."""
        trial_keys = (BuildJob.model_fields.keys() | TrainJob.model_fields.keys()) - cls.model_fields.keys()
        for_campaign = {key: value for key, value in values.items() if key not in trial_keys}
        for_trials = {key: value for key, value in values.items() if key in trial_keys}
        return assign(for_campaign, {"job": for_trials})

    @classmethod
    def anchor(cls, values: Mapping[str, Any], folder: Any) -> dict[str, Any]:
        anchored = super().anchor(cls.gather(values), folder)
        for kind in _TRIAL_JOBS.values():
            anchored["job"] = kind.anchor(anchored["job"], folder)
        return anchored

    @classmethod
    def parse(cls, values: Mapping[str, Any], file: Any = None) -> Self:
        values = cls.gather(values)
        space = values.get("space", AUTO_SPACE)
        if isinstance(space, str):
            values = assign(cls._defaults_from(space), values)
        if space == AUTO_SPACE and values.get("trials") is None and values.get("minutes") is None:
            values = {**values, "minutes": _AUTO_MINUTES}
        job = super().parse(values, file)
        job.check_space()
        return job

    @classmethod
    def _defaults_from(cls, space: str) -> dict[str, Any]:
        """The `job` section of a space file, with its paths relative to that file."""
        given = assign({}, Space.read(space).job)
        # There, `kind` is that of the trials, and not the campaign's.
        trial_kind = {"job.kind": given.pop("kind")} if "kind" in given else {}
        return assign(cls.anchor(given, find_preset(space, "tune_spaces").parent), trial_kind)

    def trial(self, values: Mapping[str, Any], seed: int | None = None) -> BuildJob | TrainJob:
        """The job of a trial with these parameter `values`, and with the campaign's seed unless one is given."""
        kind = self.job.get("kind", "train")
        if kind not in _TRIAL_JOBS:
            raise DuoscopeError(f"{self.space}: a trial is a `build` or a `train`, not '{kind}'.")
        shared = {"name": self.name, "data": self.data.model_dump(), "seed": self.seed if seed is None else seed}
        return _TRIAL_JOBS[kind].parse(assign(self.job | shared, values), find_preset(self.space, "tune_spaces"))

    def search_space(self) -> Space:
        """The space to search. Nobody chose the `auto` space's parameters, so they give way to the user's settings."""
        space = Space.read(self.space)
        if self.space != AUTO_SPACE:
            return space
        parameters = {key: dimension for key, dimension in space.parameters.items() if not self._has_settled(key)}
        if not parameters:
            raise DuoscopeError("Your settings leave nothing to search. Give fewer, or name a space with --space.")
        baseline = {key: value for key, value in space.baseline.items() if key in parameters}
        return space.model_copy(update={"parameters": parameters, "baseline": baseline})

    def _has_settled(self, key: str) -> bool:
        """Whether the user gave this setting, or fixed the network by naming its kind or a parent."""
        section, _, name = key.partition(".")
        given = self.job.get(section) or {}
        if name in given:
            return True
        if section != "network":
            return False
        fixed_network = self.job.get("start_from") or self.job.get("model", "finetuned") != "finetuned"
        return bool(fixed_network) or (name == "height" and "width" in given)

    def check_space(self) -> None:
        """Refuse a key or a value that a trial would, before anything starts."""
        if self.space == AUTO_SPACE and self.job.get("kind", "train") != "train":
            raise DuoscopeError("The auto space tunes a network. To tune a build, name a space, such as --space svm.")
        space = self.search_space()
        self.trial(space.baseline)
        for key, dimension in space.parameters.items():
            if key.split(".")[0] in (*_FIXED, "seed") or key == "train.workers":
                raise DuoscopeError(f"{self.space}: {key} cannot be searched; it must be the same in every trial.")
            if key.startswith("fusion.") and not space.is_fusion_search:
                raise DuoscopeError(
                    f"{self.space}: {key} is judged by MAP, so search the fusion in a space of its own."
                )
            for value in dimension.examples():
                self.trial(space.baseline | {key: value})
