"""The commands over the registry and the MLflow store."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from duoscope.cli import printing
from duoscope.cli.options import Json, Model

app = typer.Typer()
models = typer.Typer(help="List, promote and export registered models.", no_args_is_help=True)
app.add_typer(models, name="models")


@models.command("list")
def list_models(json: Json = False) -> None:
    """Show every version."""
    from duoscope.workflows.models import list_models

    printing.show(list_models(), json, printing.versions)


@models.command()
def promote(model: Annotated[str, Argument(help="NAME:3 or NAME@alias.")], json: Json = False) -> None:
    """Make a version the one that its plain NAME stands for."""
    from duoscope.workflows.models import promote

    printing.show(promote(model), json, printing.results)


@models.command()
def export(model: Model, out: Annotated[Path, Argument(help="A new folder.")], json: Json = False) -> None:
    """Copy a model to a folder that works anywhere, offline."""
    from duoscope.workflows.models import export

    printing.show(export(model, out), json, printing.results)


@app.command()
def ui(port: Annotated[int, Option(min=1, max=65535)] = 5000) -> None:
    """Open the workspace's runs and models in MLflow's UI, on this machine only."""
    from duoscope.tracking.ui import run_ui

    run_ui(port)
