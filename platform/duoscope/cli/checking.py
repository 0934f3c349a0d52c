"""The commands that look before a job runs."""

from json import dumps
from pathlib import Path
from typing import Annotated, Literal

import typer

from duoscope.cli.options import Data, Json, Set, data_settings
from duoscope.cli.printing import say, show, table
from duoscope.results.inspection import Inspection

app = typer.Typer()


@app.command()
def inspect(
    data: Data,
    out: Annotated[Path | None, typer.Option(help="Write how it was read as a job file, to edit and run.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Let --out replace a file that is there.")] = False,
    set_: Set = None,
    json: Json = False,
) -> None:
    """Show how a collection is read, what it holds, and every problem."""
    from duoscope.config.jobs.base import DataSettings
    from duoscope.config.settings import assign
    from duoscope.workflows.apply.inspect import inspect

    settings = DataSettings.parse(assign({"path": data}, data_settings(set_)))
    show(inspect(settings, out, force=force), json, _describe)


@app.command()
def schema(
    file: Annotated[Literal["job", "space"], typer.Argument(help="Which kind of file.")] = "job",
) -> None:
    """Print the JSON Schema of job files or of space files, for editors."""
    from duoscope.config.json_schema import job_schema, space_schema
    from duoscope.workflows.jobs import settings_by_kind

    print(dumps(job_schema(settings_by_kind()) if file == "job" else space_schema(), indent=2))


def _describe(found: Inspection) -> None:
    say("How it was read")
    for topic, finding in found["reading"].items():
        say(f"  {topic.replace('_', ' ').capitalize()}: {finding}")
    say()
    _describe_contents(found)
    for note in found["notes"]:
        for line in note.split("\n"):
            say(line)
    _describe_classes(found)
    say()
    say(f"Problems: {len(found['problems']) or 'none'}")
    for problem in found["problems"]:
        say(f"  {problem['message']}")
    say()
    say(f"Report: {found['report']}")
    if "job" in found:
        say(f"Job file: {found['job']}")


def _describe_contents(found: Inspection) -> None:
    say("{items:,} items: {images:,} with an image, {captions:,} with text, in {groups:,} named groups".format(**found))
    say(f"Columns: {', '.join(found['columns'])}")
    if found["volumes"]:
        say(f"Volumes: {found['volumes']:,}, with an item for each frame")
    if found["formats"]:
        formats = ", ".join(f"{name} ({count:,})" for name, count in found["formats"].items())
        say(f"Formats: {formats}")
        say("Width: {min:,} to {max:,} pixels, median {median:,}".format(**found["sizes"]["width"]))
        say("Height: {min:,} to {max:,} pixels, median {median:,}".format(**found["sizes"]["height"]))
        say("Duplicates: {exact:,} exact, {near:,} near".format(**found["duplicates"]))
    if found["split_groups"]:
        say(f"Groups in more than one split: {len(found['split_groups']):,}")


def _describe_classes(found: Inspection) -> None:
    if not found["labels"]:
        return
    splits = found["splits"]
    rows = []
    for name, count in found["labels"].items():
        rows.append([name, count, *(counts.get(name, 0) for counts in splits.values())])
    say()
    table(["label", "items", *splits], rows)
