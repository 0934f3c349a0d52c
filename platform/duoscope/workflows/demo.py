"""`demo`: everything once."""

from pathlib import Path
from typing import TypedDict, cast

from duoscope.cluster.runtime import runtime
from duoscope.data.images.phantoms import write_phantoms
from duoscope.data.privacy.catalogue import with_sources
from duoscope.host.progress import notice
from duoscope.host.workspace import workspace
from duoscope.models.base import Model
from duoscope.results.answers import Classification, SearchResult
from duoscope.results.jobs import BuildResult, TrainResult
from duoscope.workflows.jobs import make_job, run_job
from duoscope.workflows.registry.resolve import load

_TINY_NETWORK = {
    "kind": "train",
    "model": "single-stream",
    "network": {"height": 32, "width": 32, "hidden": 64},
    "train": {"workers": 1, "epochs": 8, "learning_rate": 1e-3},
}


class Example(TypedDict):
    """The item that the demo classifies and searches with."""

    id: str
    image: str | None
    #: The last few words of its caption.
    text: str
    label: str | None


class DemoResult(BuildResult):
    synthetic: bool
    #: None without labelled images.
    network: TrainResult | None
    example: Example
    classified: list[Classification]
    search: SearchResult


def demo(data: Path | None) -> DemoResult:
    """Build with the paper's features, which need no weights; train on Ray Train; classify and search."""
    synthetic = data is None
    if data is None:
        notice("Drawing synthetic phantoms with synthetic captions. Their scores say nothing about real data.")
        data = write_phantoms(workspace("demo"))
    name = "demo" if synthetic else "demo-data"

    network = None
    with runtime():
        built = cast(BuildResult, run_job(make_job({"name": name, "data": data, "features": "paper"})))
        pipeline = load(built["model"])
        if {"classify", "search by image"} <= pipeline.abilities():
            network = cast(TrainResult, run_job(make_job({**_TINY_NETWORK, "name": f"{name}-network", "data": data})))

    example = _choose_example(pipeline)
    caption = "" if example["image"] else example["text"]
    classified = pipeline.classify_items([(example["id"], example["image"], caption)]) if pipeline.classes else []
    return {
        **built,
        "synthetic": synthetic,
        "network": network,
        "example": example,
        "classified": classified,
        "search": pipeline.search(example["text"], example["image"], k=5),
    }


def _choose_example(pipeline: Model) -> Example:
    """A test row if there is one, and among those, one with an image."""
    items = with_sources(pipeline.require_index().items)
    preference = 2 * items.in_split("test") + items.has("image")
    row = int(preference.argmax())
    last_words = " ".join(items.texts[row].split()[-8:])
    return Example(id=items["id"][row], image=items["image"][row], text=last_words, label=items["label"][row])
