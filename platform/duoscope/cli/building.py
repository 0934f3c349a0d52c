"""The commands that read a collection."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import duoscope
from duoscope.cli import answers, printing
from duoscope.cli.options import (
    Data,
    Fusion,
    JobFile,
    Json,
    Model,
    Name,
    OtherName,
    Qrels,
    Set,
    SkipBad,
    Threshold,
    Topics,
    data_settings,
    settings,
)
from duoscope.cli.printing import say

if TYPE_CHECKING:
    from duoscope.workflows.demo import DemoResult
    from duoscope.workflows.jobs import AnyJob

app = typer.Typer()


@app.command()
def demo(
    data: Annotated[Path | None, Argument(help="Your own collection, instead of phantoms.")] = None,
    json: Json = False,
) -> None:
    """Do everything once, on generated phantoms or on DATA."""
    from duoscope.workflows.demo import demo

    printing.show(demo(data), json, _print_demo)


@app.command()
def build(
    data: Data,
    name: Name,
    features: Annotated[str | None, Option(help="Names with commas between, `paper` or `default`.")] = None,
    topics: Topics = None,
    qrels: Qrels = None,
    skip_bad: SkipBad = False,
    set_: Set = None,
    json: Json = False,
) -> None:
    """Build and register a classifier and search engine."""
    changes = settings(set_, name=name, features=features, topics=topics, qrels=qrels, skip_bad=skip_bad)
    printing.show(duoscope.build(data, **changes), json, printing.results)


@app.command()
def train(
    data: Data,
    name: Name,
    model: Annotated[
        str | None,
        Option(
            help="finetuned (the default), pixel, single-stream, dual-stream, inception, inception-attributes "
            "or a plug-in's."
        ),
    ] = None,
    encoder: Annotated[str | None, Option(help="Any timm network, as the image encoder.")] = None,
    workers: Annotated[int | None, Option(help="Data-parallel workers; by default one for each GPU.")] = None,
    start_from: Annotated[str | None, Option("--from", metavar="MODEL", help="A network to fine-tune.")] = None,
    attributes: Annotated[Path | None, Option(help="A table of attributes by class or by image.")] = None,
    skip_bad: SkipBad = False,
    set_: Set = None,
    json: Json = False,
) -> None:
    """Train and register a network. Run it again to resume a job that was stopped."""
    nested = {"network.encoder": encoder, "train.workers": workers}
    changes = settings(
        set_, name=name, model=model, start_from=start_from, attributes=attributes, skip_bad=skip_bad, **nested
    )
    printing.show(duoscope.train(data, **changes), json, printing.results)


@app.command()
def tune(
    data: Data,
    name: Name,
    space: Annotated[
        str | None,
        Option(
            help="A YAML file, or dual-stream-loss, inception-attributes, regularisation, svm or fusion. "
            "By default, a search of a network's encoder, size, rate and augmentation."
        ),
    ] = None,
    trials: Annotated[int | None, Option(help="How many trials; by default 24, or all of a grid.")] = None,
    minutes: Annotated[float | None, Option(help="The time to search for; 20 without a space.")] = None,
    topics: Topics = None,
    qrels: Qrels = None,
    skip_bad: SkipBad = False,
    set_: Set = None,
    json: Json = False,
) -> None:
    """Search a space of settings and register the best. Run it again to resume a campaign that was stopped."""
    changes = settings(
        set_, name=name, space=space, trials=trials, minutes=minutes, topics=topics, qrels=qrels, skip_bad=skip_bad
    )
    printing.show(duoscope.tune(data, **changes), json, printing.results)


@app.command()
def run(
    job: JobFile,
    data: Annotated[Path | None, Argument(help="The collection, instead of the file's.")] = None,
    name: OtherName = None,
    set_: Set = None,
    json: Json = False,
) -> None:
    """Run a job file."""
    from duoscope.workflows.jobs import make_job

    printing.show(perform(make_job(settings(set_, data=data, name=name), job)), json, printing.results)


def perform(job: "AnyJob") -> Mapping[str, Any]:
    """Run a job, or a server until it is stopped."""
    from duoscope.workflows.jobs import run_job

    if job.kind != "serve":
        return run_job(job)
    from duoscope.serving.launch import serve

    serve(job)
    return {}


@app.command()
def index(
    model: Model,
    data: Annotated[str | None, Argument(help="The collection to index, or to append.")] = None,
    name: Annotated[str | None, Option(help="The new version's name. A changed index keeps its own.")] = None,
    append: Annotated[bool, Option("--append", help="Add DATA's items to the model's.")] = False,
    replace: Annotated[bool, Option("--replace", help="Let them replace other items with the same ids.")] = False,
    remove: Annotated[list[str] | None, Option(metavar="ID", help="Leave an item out. May be repeated.")] = None,
    skip_bad: SkipBad = False,
    set_: Set = None,
    json: Json = False,
) -> None:
    """Put a pipeline's classifiers over another or a changed collection, as a new version."""
    changes = settings(set_, name=name, append=append, replace=replace, remove=remove, skip_bad=skip_bad)
    printing.show(duoscope.index(model, data, **changes), json, printing.results)


@app.command()
def embed(
    model: Model,
    data: Data,
    out: Annotated[Path, Option(help="The Parquet file to write.")],
    force: Annotated[bool, Option("--force", help="Let --out replace a file that `embed` did not write.")] = False,
    skip_bad: SkipBad = False,
    set_: Set = None,
    json: Json = False,
) -> None:
    """Write each item's vectors to a Parquet file."""
    changes = data_settings(set_, skip_bad=skip_bad)
    printing.show(duoscope.embed(model, data, out, force=force, **changes), json, printing.results)


@app.command()
def evaluate(
    model: Model,
    data: Annotated[Path | None, Argument(help="Labelled data; by default, the model's own test rows.")] = None,
    topics: Topics = None,
    qrels: Qrels = None,
    fusion: Fusion = None,
    by: Annotated[list[str] | None, Option(metavar="COLUMN", help="Break accuracy down by a column.")] = None,
    label: Annotated[
        list[str] | None,
        Option(metavar="LABEL=CLASS", help="Count a label of the data as one of the model's classes. May be repeated."),
    ] = None,
    unknown: Annotated[
        list[str] | None, Option(metavar="LABEL", help="A label that the model has no class for. May be repeated.")
    ] = None,
    threshold: Threshold = None,
    skip_bad: SkipBad = False,
    set_: Set = None,
    json: Json = False,
) -> None:
    """Measure a model on rows that it was not fitted on, and write a report."""
    changes = settings(
        set_,
        topics=topics,
        qrels=qrels,
        fusion=fusion,
        by=by,
        labels=label,
        unknown=unknown,
        threshold=threshold,
        skip_bad=skip_bad,
    )
    printing.show(duoscope.evaluate(model, data, **changes), json, printing.results)


def _print_demo(result: "DemoResult") -> None:
    example = result["example"]
    if result["classified"]:
        say(f"Classifying {example['id']}, which is labelled {example['label']}:")
        answers.classifications(result["classified"])
    say()
    say(f'Searching for "{example["text"]}"{" and that image" if example["image"] else ""}:')
    answers.hits(result["search"])
    say()
    printing.results({**result, "champion": None})
    if result["network"]:
        say()
        say("A tiny autoencoder network, trained from scratch:")
        printing.results({**result["network"], "champion": None})
    if result["synthetic"]:
        say("These figures are on synthetic phantoms.")
    say(f"Next: duoscope serve {result['model']}")
