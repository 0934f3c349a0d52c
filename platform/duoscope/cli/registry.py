"""The commands over the registry and the MLflow store."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from duoscope.cli import printing
from duoscope.cli.options import DryRun, Json, Model, Regardless, data_at
from duoscope.cli.printing import say, table
from duoscope.results.metrics import METRIC_TITLES
from duoscope.results.registry import GcResult, ListedVersion

app = typer.Typer()
models = typer.Typer(help="List, promote, roll back, export and delete registered models.", no_args_is_help=True)
app.add_typer(models, name="models")


@models.command("list")
def list_models(json: Json = False) -> None:
    """Show every version."""
    from duoscope.workflows.registry.resolve import list_models

    printing.show(list_models(), json, _print_versions)


@models.command()
def promote(
    model: Annotated[str, Argument(help="NAME:3 or NAME@alias.")],
    data: Annotated[str | None, Option(help="Labelled rows to compare on, instead of its own val rows.")] = None,
    label: Annotated[
        list[str] | None,
        Option(metavar="LABEL=CLASS", help="Count a label of --data as one of the classes. May be repeated."),
    ] = None,
    unknown: Annotated[
        list[str] | None, Option(metavar="LABEL", help="A label of --data that has no class. May be repeated.")
    ] = None,
    force: Annotated[
        bool, Option("--force", help="Even if it lacks something, is worse, or cannot be compared.")
    ] = False,
    json: Json = False,
) -> None:
    """Make a version the one that its plain NAME stands for. A server of that name follows."""
    from duoscope.workflows.registry.promotion import promote

    result = promote(model, data_at(data), labels=label or [], unknown=unknown or [], force=force)
    printing.show(result, json, printing.results)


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
def gc(
    checkpoints: Annotated[bool, Option("--checkpoints", help="Also drop the progress of stopped jobs.")] = False,
    dry_run: DryRun = False,
    force: Regardless = False,
    json: Json = False,
) -> None:
    """Free the cached features and the files that no version uses."""
    from duoscope.workflows.registry.gc import gc

    printing.show(gc(checkpoints=checkpoints, dry_run=dry_run, force=force), json, _print_freed)


@app.command()
def ui(port: Annotated[int, Option(min=1, max=65535)] = 5000) -> None:
    """Open the workspace's runs and models in MLflow's UI, on this machine only."""
    from duoscope.tracking.ui import run_ui

    run_ui(port)


def _print_versions(rows: list[ListedVersion]) -> None:
    cells = [
        [
            f"{row['name']}:{row['version']}",
            row["tags"].get("kind"),
            _score(row["tags"]),
            row["created"],
            ", ".join(row["aliases"]),
        ]
        for row in rows
    ]
    table(["model", "kind", "score", "created", "aliases"], cells)


def _score(tags: dict[str, str]) -> str | None:
    """The chief metric of the version's task, by name."""
    return next((f"{title} {tags[key]}" for key, title in METRIC_TITLES.items() if key in tags), None)


def _print_freed(result: GcResult) -> None:
    table(["kind", "MB"], [[kind, f"{size / 1e6:,.1f}"] for kind, size in result["freed"].items()])
    say(f"{'Would free' if result['dry_run'] else 'Freed'} {result['bytes'] / 1e6:,.1f} MB.")
    if result["kept"]:
        say("These models and their caches were kept. The store does not list them, but nothing shows that they were")
        say("deleted: mlflow.db may be new or an old copy. Restore it, or remove the folders that you do not want.")
        for folder in result["kept"]:
            say(f"  {folder}")
    for model, reason in result["damaged"].items():
        say(f"{model} is damaged, and was left as it is. {reason}")
