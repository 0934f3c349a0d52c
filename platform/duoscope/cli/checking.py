"""The commands that look before a job runs."""

from typing import Any

import typer

import duoscope
from duoscope.cli.options import Data, Json, Set, settings
from duoscope.cli.printing import say, show, table

app = typer.Typer()


@app.command()
def inspect(data: Data, set_: Set = None, json: Json = False) -> None:
    """Show what would be read, and every problem."""
    changes = {key.removeprefix("data."): value for key, value in settings(set_).items()}
    show(duoscope.inspect(data, **changes), json, _describe)


def _describe(found: dict[str, Any]) -> None:
    say("{items:,} items: {images:,} with an image, {captions:,} with text, in {groups:,} named groups".format(**found))
    say(f"Columns: {', '.join(found['columns'])}")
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
