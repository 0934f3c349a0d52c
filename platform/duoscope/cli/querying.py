"""The commands that ask a model."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from duoscope.cli import printing
from duoscope.cli.options import Fusion, Json, Model, Threshold, Topics
from duoscope.errors import DuoscopeError

app = typer.Typer()


@app.command()
def classify(
    model: Model,
    inputs: Annotated[list[str] | None, Argument(help="Images, folders or manifests.")] = None,
    text: Annotated[str | None, Option(help="The image's caption, or a text to classify by itself.")] = None,
    threshold: Threshold = None,
    json: Json = False,
) -> None:
    """Label images, folders or a collection."""
    from duoscope.workflows.models import load

    printing.show(load(model, threshold).classify(inputs or [], text=text), json, printing.classifications)


@app.command()
def search(
    model: Model,
    text: Annotated[str | None, Option(help="Words to look for.")] = None,
    image: Annotated[list[Path] | None, Option(help="An example image. May be repeated.")] = None,
    k: Annotated[int | None, Option("-k", min=1, help="How many hits: 10, or 1,000 for each topic.")] = None,
    fusion: Fusion = None,
    topics: Topics = None,
    out: Annotated[Path | None, Option(help="Where to write the topics' TREC run.")] = None,
    threshold: Threshold = None,
    json: Json = False,
) -> None:
    """Find the items most like a text, example images, or both."""
    if (topics is None) != (out is None) or (topics and (text or image)):
        raise DuoscopeError("Give --topics and --out together, or else --text, --image or both.")
    from duoscope.schema.answers import DEFAULT_FUSION
    from duoscope.workflows.models import load_pipeline

    pipeline = load_pipeline(model, threshold)
    if topics and out:
        from duoscope.workflows.trec_run import search_topics

        printing.show(search_topics(pipeline, topics, out, k or 1000, fusion or DEFAULT_FUSION), json, printing.results)
    else:
        printing.show(pipeline.search(text, image, k or 10, fusion or DEFAULT_FUSION), json, printing.hits)


@app.command()
def serve(
    model: Model,
    port: Annotated[int, Option(min=1, max=65535)] = 8000,
    replicas: Annotated[int, Option(min=1)] = 1,
    threshold: Threshold = None,
) -> None:
    """Serve a model over HTTP on this machine, until Ctrl-C."""
    from duoscope.serving.launch import serve

    serve(model, port, replicas, threshold)
