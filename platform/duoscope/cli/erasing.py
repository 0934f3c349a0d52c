"""The commands that erase items and patients, and let them back in."""

import sys
from collections.abc import Sequence
from typing import Annotated

import typer
from typer import Option

from duoscope.cli import printing
from duoscope.cli.options import DryRun, Json, Regardless, data_at
from duoscope.cli.printing import say, table
from duoscope.errors import DuoscopeError
from duoscope.results.privacy import PurgeResult, ReadmitResult

app = typer.Typer()

Items = Annotated[list[str] | None, Option("--item", metavar="ID", help="An item's id. May be repeated.")]
Groups = Annotated[
    list[str] | None, Option("--group", metavar="PATIENT", help="A group, as SITE/PATIENT if it has a site.")
]
_MOST_LISTED = 20


@app.command()
def purge(
    items: Items = None,
    groups: Groups = None,
    model: Annotated[list[str] | None, Option(metavar="NAME", help="Look the ids up in this model only.")] = None,
    data: Annotated[str | None, Option(help="A collection to look the ids up in as well.")] = None,
    copies: Annotated[bool, Option("--copies", help="Also erase the identical copies that others hold.")] = False,
    yes: Annotated[bool, Option("--yes", help="Do not ask first.")] = False,
    dry_run: DryRun = False,
    force: Regardless = False,
    json: Json = False,
) -> None:
    """Erase items or patients from every version, cache, thumbnail and report. It cannot be undone."""
    if not (yes or dry_run or sys.stdin.isatty()):
        raise DuoscopeError("A purge cannot be undone. See what it would erase with --dry-run, then add --yes.")
    from duoscope.workflows.registry.purge import purge

    def approve(plan: PurgeResult) -> bool:
        if dry_run:
            return False
        question = f"Erase {len(plan['items']):,} items, from {len(plan['versions']):,} versions, for good?"
        return yes or typer.confirm(question, err=True)

    result = purge(items or [], groups or [], model or [], data_at(data), approve, copies=copies, force=force)
    printing.show(result, json, _print_purge)
    if _was_carried_out(result) and result["failed"]:
        raise DuoscopeError(
            f"The items may still be in {', '.join(result['failed'])}. Mend or delete what is damaged "
            "(a version with `duoscope models delete`), and run this purge again."
        )


@app.command()
def readmit(items: Items = None, groups: Groups = None, json: Json = False) -> None:
    """Let later jobs read a purged item or patient again."""
    from duoscope.workflows.registry.purge import readmit

    printing.show(readmit(items or [], groups or []), json, _print_readmission)


def _was_carried_out(result: PurgeResult) -> bool:
    return "cache_entries" in result


def _print_purge(result: PurgeResult) -> None:
    if result["erased"]:
        say(f"Erased: {_some(result['items'])}")
    elif _was_carried_out(result):
        say(f"Not erased everywhere: {_some(result['items'])}")
    else:
        say(f"Not erased yet: {_some(result['items'])}")
    versions = [(name, count) for name, count in result["versions"].items() if name not in result["failed"]]
    if versions:
        table(["version", "items"], versions)
    if _was_carried_out(result):
        say(
            f"Also {result['cache_entries']:,} cached vectors and thumbnails, what {result['reports']:,} reports "
            f"showed, and {result['metrics']:,} metrics. Later jobs leave them out, until `duoscope readmit`."
        )
    if result["copies"]:
        say(f"Others hold {len(result['copies']):,} identical copies, which stay. To erase those too, add --copies.")
        rows = [(copy["id"], copy["group"], ", ".join(copy["models"])) for copy in result["copies"]]
        table(["copy", "group", "models"], rows)
    if result["fitted"]:
        say(f"Fitted on them: {', '.join(result['fitted'])}. What was learned stays until you delete those versions.")
    if result["other_key"]:
        say(
            f"Another patient key hashed groups in {', '.join(result['other_key'])}, so only items known here were "
            "found there. Purge again with DUOSCOPE_PATIENT_KEY set to that key."
        )
    for what, reason in result["failed"].items():
        say(f"Cannot clean {what}: {reason}")
    say("Exports, backups and your own files are not touched.")


def _print_readmission(result: ReadmitResult) -> None:
    say(f"Readmitted: {_some(result['readmitted'])}. The next job that reads them takes them in.")


def _some(names: Sequence[str]) -> str:
    listed = ", ".join(names[:_MOST_LISTED])
    if len(names) > _MOST_LISTED:
        return f"{listed} and {len(names) - _MOST_LISTED:,} more"
    return listed
