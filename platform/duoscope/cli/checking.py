"""The commands that look before a job runs."""

from json import dumps
from typing import Annotated, Any, Literal

import typer

import duoscope
from duoscope.cli.options import Data, Json, Set, data_settings
from duoscope.cli.printing import say, show, table

app = typer.Typer()


@app.command()
def inspect(data: Data, set_: Set = None, json: Json = False) -> None:
    """Show what would be read, and every problem."""
    show(duoscope.inspect(data, **data_settings(set_)), json, _describe)


@app.command()
def schema(
    file: Annotated[Literal["job", "space"], typer.Argument(help="Which kind of file.")] = "job",
) -> None:
    """Print the JSON Schema of job files or of space files, for editors."""
    from pkgutil import resolve_name

    from duoscope.config.json_schema import job_schema, space_schema
    from duoscope.workflows.jobs import KINDS

    kinds = {kind: resolve_name(names[0]) for kind, names in KINDS.items()}
    print(dumps(job_schema(kinds) if file == "job" else space_schema(), indent=2))


def _describe(found: dict[str, Any]) -> None:
    say("{items:,} items: {images:,} with an image, {captions:,} with text, in {groups:,} named groups".format(**found))
    say(f"Columns: {', '.join(found['columns'])}")
    if found["volumes"]:
        say(f"Volumes: {found['volumes']:,}, with an item for each frame")
    if found["formats"]:
        say(f"Formats: {', '.join(f'{name} ({count:,})' for name, count in found['formats'].items())}")
        for side in ("width", "height"):
            say("{}: {min:,} to {max:,} pixels, median {median:,}".format(side.capitalize(), **found["sizes"][side]))
        say("Duplicates: {exact:,} exact, {near:,} near".format(**found["duplicates"]))
    if found["split_groups"]:
        say(f"Groups in more than one split: {len(found['split_groups']):,}")
    for note in found["notes"]:
        say(note)
    if found["labels"]:
        say()
        splits = found["splits"]
        rows = [
            [name, count, *(split.get(name, 0) for split in splits.values())] for name, count in found["labels"].items()
        ]
        table(["label", "items", *splits], rows)
    say()
    say(f"Problems: {len(found['problems']) or 'none'}")
    for problem in found["problems"]:
        say(f"  {problem['message']}")
    say()
    say(f"Report: {found['report']}")
