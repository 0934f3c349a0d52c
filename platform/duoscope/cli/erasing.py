"""The command that erases items and patients."""

import sys
from typing import Annotated, Any

import typer
from typer import Option

from duoscope.cli import printing
from duoscope.cli.options import DryRun, Json, Regardless, data_at
from duoscope.cli.printing import say, table
from duoscope.errors import DuoscopeError

app = typer.Typer()


@app.command()
def purge(
    item: Annotated[list[str] | None, Option(metavar="ID", help="An item to erase. May be repeated.")] = None,
    group: Annotated[list[str] | None, Option(metavar="PATIENT", help="Erase all of a group's items.")] = None,
    model: Annotated[list[str] | None, Option(metavar="NAME", help="Look the ids up in this model only.")] = None,
    data: Annotated[str | None, Option(help="A collection to look the ids up in as well.")] = None,
    yes: Annotated[bool, Option("--yes", help="Do not ask first.")] = False,
    dry_run: DryRun = False,
    force: Regardless = False,
    json: Json = False,
) -> None:
    """Erase items or patients from every version, cache, thumbnail and report. It cannot be undone."""
    if not (yes or dry_run or sys.stdin.isatty()):
        raise DuoscopeError("A purge cannot be undone. See what it would erase with --dry-run, then add --yes.")
    from duoscope.workflows.registry.purge import purge

    def approve(plan: dict[str, Any]) -> bool:
        question = f"Erase {len(plan['items']):,} items, from {len(plan['versions']):,} versions, for good?"
        return not dry_run and (yes or typer.confirm(question, err=True))

    printing.show(
        purge(item or [], group or [], model or [], data_at(data), approve, force=force), json, _print_erasure
    )


def _print_erasure(result: dict[str, Any]) -> None:
    items = result["items"]
    some = ", ".join(items[:20]) + f" and {len(items) - 20:,} more" * (len(items) > 20)
    say(f"{'Erased' if result['erased'] else 'Not erased yet'}: {some}")
    if result["versions"]:
        table(["version", "items"], result["versions"].items())
    if result["erased"]:
        say(
            "Also {cache_entries:,} cached vectors and thumbnails, and what {reports:,} reports showed.".format(
                **result
            )
        )
    if result["fitted"]:
        say(f"Fitted on them: {', '.join(result['fitted'])}. What was learned stays until you delete those versions.")
    say("Exports, backups and your own files are not touched.")
