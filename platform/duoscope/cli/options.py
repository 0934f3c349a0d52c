"""The arguments and options that several commands take."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

if TYPE_CHECKING:
    from duoscope.config.jobs.base import DataSettings

Data = Annotated[Path, Argument(help="A folder, a zip or a manifest, on disk or in S3.")]
Model = Annotated[str, Argument(help="NAME, NAME:3, NAME@alias or an exported folder.")]
Name = Annotated[str, Option(help="The name to register the model under.")]
Json = Annotated[bool, Option("--json", help="Print one JSON value and nothing else.")]
Set = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override any job setting.")]
SkipBad = Annotated[bool, Option("--skip-bad", help="Leave out rows with a missing, corrupt or oversized image.")]
JobFile = Annotated[str, Argument(help="A YAML job file, or the name of a preset.")]
OtherName = Annotated[str | None, Option(help="The model's name, instead of the file's.")]
Topics = Annotated[Path | None, Option(help="A table of topics: id, text, images.")]
Qrels = Annotated[Path | None, Option(help="The topics' judgments, in TREC's format.")]
Fusion = Annotated[
    str | None, Option(help="How features are weighed: blend (the default), mlr (the paper's) or equal.")
]
Threshold = Annotated[float | None, Option(help="Above 1, fewer images are unfamiliar; below 1, more.")]
Regardless = Annotated[bool, Option("--force", help="Even if MLflow shows a job as running.")]
DryRun = Annotated[bool, Option("--dry-run", help="Only say what would go.")]


def settings(assignments: list[str] | None, **given: Any) -> dict[str, Any]:
    """The options that were given, and then `--set`."""
    from duoscope.config.settings import parse_assignments

    options = {key: value for key, value in given.items() if value is not None and value is not False}
    return options | parse_assignments(assignments or [])


def data_settings(assignments: list[str] | None, **given: Any) -> dict[str, Any]:
    """For a command whose only settings are the data's. Their keys may begin with `data.`, as in a job."""
    return {key.removeprefix("data."): value for key, value in settings(assignments, **given).items()}


def data_at(path: str | None) -> "DataSettings | None":
    from duoscope.config.jobs.base import DataSettings

    return DataSettings.parse({"path": path}) if path else None
