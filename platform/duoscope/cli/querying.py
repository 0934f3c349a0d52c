"""The commands that ask a model."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from duoscope.cli import answers, printing
from duoscope.cli.options import Fusion, Json, Model, Set, Threshold, Topics, settings
from duoscope.errors import DuoscopeError

app = typer.Typer()

Force = Annotated[bool, Option("--force", help="Let --out replace a file that is not an earlier output of this kind.")]


@app.command()
def classify(
    model: Model,
    inputs: Annotated[list[str] | None, Argument(help="Images, folders or manifests.")] = None,
    text: Annotated[str | None, Option(help="The image's caption, or a text to classify by itself.")] = None,
    column: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="A column that the model reads, such as age=58. May be repeated."),
    ] = None,
    out: Annotated[Path | None, Option(help="Stream to this .csv or .parquet file, on RAY_ADDRESS if set.")] = None,
    force: Force = False,
    threshold: Threshold = None,
    json: Json = False,
) -> None:
    """Label images, folders or a collection."""
    from duoscope.workflows.registry.resolve import load

    if out is None:
        classified = load(model, threshold).classify(inputs or [], text=text, columns=_cells(column))
        printing.show(classified, json, answers.classifications)
        return
    if text:
        raise DuoscopeError("With --out, captions come from a manifest. Leave out --text.")
    if column:
        raise DuoscopeError("With --out, columns come from a manifest. Leave out --column.")
    from duoscope.workflows.apply.classify_bulk import classify_to_file

    written = classify_to_file(load(model, threshold), inputs or [], out, force=force)
    printing.show(written, json, printing.results)


def _cells(assignments: list[str] | None) -> dict[str, str] | None:
    """The values of `--column`, by name."""
    cells = {}
    for assignment in assignments or []:
        name, equals, value = assignment.partition("=")
        if not equals:
            raise DuoscopeError(f"--column {assignment}: write it as NAME=VALUE, such as age=58.")
        cells[name.strip()] = value.strip()
    return cells or None


@app.command()
def search(
    model: Model,
    text: Annotated[str | None, Option(help="Words to look for.")] = None,
    image: Annotated[list[Path] | None, Option(help="An example image. May be repeated.")] = None,
    k: Annotated[int | None, Option("-k", min=1, help="How many hits: 10, or 1,000 for each topic.")] = None,
    offset: Annotated[int | None, Option(min=0, help="How many hits to skip.")] = None,
    where: Annotated[list[str] | None, Option(help="A condition, such as class=CT or 'year>=2015'.")] = None,
    item: Annotated[str | None, Option(metavar="ID", help="An indexed item as the example.")] = None,
    like: Annotated[list[str] | None, Option(metavar="ID", help="An item to move towards.")] = None,
    dislike: Annotated[list[str] | None, Option(metavar="ID", help="An item to move away from.")] = None,
    collapse: Annotated[
        list[str] | None, Option(help="One hit of each `group`, or of each set of `duplicates`.")
    ] = None,
    fusion: Fusion = None,
    topics: Topics = None,
    out: Annotated[Path | None, Option(help="Where to write the topics' TREC run.")] = None,
    set_: Annotated[list[str] | None, Option("--set", help="For topics: topic_columns.text=ELEMENT.")] = None,
    force: Force = False,
    threshold: Threshold = None,
    json: Json = False,
) -> None:
    """Find the items most like a text, example images, or an item."""
    if (topics is None) != (out is None) or (topics and (text or image or item)):
        raise DuoscopeError("Give --topics and --out together, or else --text, --image or --item.")
    from duoscope.workflows.registry.resolve import load_pipeline

    options = settings(
        None, k=k, offset=offset, where=where, item=item, liked=like, disliked=dislike, collapse=collapse, fusion=fusion
    )
    pipeline = load_pipeline(model, threshold)
    if topics and out:
        from duoscope.config.jobs.evaluate import JudgedTopics
        from duoscope.config.settings import assign
        from duoscope.workflows.apply.trec_run import search_topics

        columns = JudgedTopics.parse(assign({}, settings(set_))).topic_columns
        options.setdefault("k", 1000)
        printing.show(search_topics(pipeline, topics, columns, out, force=force, **options), json, printing.results)
    else:
        for_people = partial(answers.hits, first=(offset or 0) + 1, pictured=bool(image or item))
        printing.show(pipeline.search(text, image, **options), json, for_people)


@app.command()
def serve(
    model: Model,
    port: Annotated[int, Option(min=1, max=65535)] = 8000,
    host: Annotated[str, Option(help="Any but loopback needs DUOSCOPE_API_KEY.")] = "127.0.0.1",
    replicas: Annotated[int | None, Option(min=1, help="By default from 1 to one a CPU, with the load.")] = None,
    max_replicas: Annotated[int | None, Option(min=1, help="Scale from --replicas up to this.")] = None,
    threshold: Threshold = None,
    set_: Set = None,
) -> None:
    """Serve a model and its search page over HTTP, until Ctrl-C. A name is followed as it is promoted."""
    from duoscope.config.jobs.serve import ServeJob
    from duoscope.serving.launch import serve

    given = {"model": model, "port": port, "host": host, "replicas": replicas, "max_replicas": max_replicas}
    serve(ServeJob.parse(settings(set_, threshold=threshold, **given)))
