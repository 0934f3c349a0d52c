"""The commands over the registry and the MLflow store."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from duoscope.cli import printing
from duoscope.cli.options import Json, Model
from duoscope.errors import DuoscopeError

Regardless = Annotated[bool, Option("--force", help="Even if MLflow shows a job as running.")]
DryRun = Annotated[bool, Option("--dry-run", help="Only say what would go.")]

app = typer.Typer()
models = typer.Typer(help="List, promote, roll back, export and delete registered models.", no_args_is_help=True)
app.add_typer(models, name="models")


@models.command("list")
def list_models(json: Json = False) -> None:
    """Show every version."""
    from duoscope.workflows.registry.resolve import list_models

    printing.show(list_models(), json, printing.versions)


@models.command()
def promote(
    model: Annotated[str, Argument(help="NAME:3 or NAME@alias.")],
    data: Annotated[str | None, Option(help="Labelled rows to compare on, instead of its own val rows.")] = None,
    force: Annotated[bool, Option("--force", help="Even if it is significantly worse than the champion.")] = False,
    json: Json = False,
) -> None:
    """Make a version the one that its plain NAME stands for. A server of that name follows."""
    from duoscope.workflows.registry.promotion import promote

    printing.show(promote(model, _data(data), force=force), json, printing.results)


@models.command()
def rollback(name: Annotated[str, Argument(help="A model's plain name.")], json: Json = False) -> None:
    """Give NAME back to the version that had it before."""
    from duoscope.workflows.registry.promotion import rollback

    printing.show(rollback(name), json, printing.results)


@models.command()
def export(
    model: Model,
    out: Annotated[Path, Argument(help="A new folder.")],
    index: Annotated[bool, Option(help="Without its index, a pipeline carries no item, caption or thumbnail.")] = True,
    json: Json = False,
) -> None:
    """Copy a model to a folder that works anywhere, offline, and say what of your data it carries."""
    from duoscope.workflows.registry.export import export

    printing.show(export(model, out, index=index), json, printing.results)


@models.command()
def delete(model: Annotated[str, Argument(help="NAME:3.")], json: Json = False) -> None:
    """Delete a version and its files."""
    from duoscope.workflows.registry.promotion import delete

    printing.show(delete(model), json, printing.results)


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
        purge(item or [], group or [], model or [], _data(data), approve, force=force), json, printing.erasure
    )


@app.command()
def gc(
    checkpoints: Annotated[bool, Option("--checkpoints", help="Also drop the progress of stopped jobs.")] = False,
    dry_run: DryRun = False,
    force: Regardless = False,
    json: Json = False,
) -> None:
    """Free the cached features and the files that no version uses."""
    from duoscope.workflows.registry.gc import gc

    printing.show(gc(checkpoints=checkpoints, dry_run=dry_run, force=force), json, printing.freed)


def _data(path: str | None) -> Any:
    from duoscope.config.jobs.base import DataSettings

    return DataSettings.parse({"path": path}) if path else None


@app.command()
def ui(port: Annotated[int, Option(min=1, max=65535)] = 5000) -> None:
    """Open the workspace's runs and models in MLflow's UI, on this machine only."""
    from duoscope.tracking.ui import run_ui

    run_ui(port)
