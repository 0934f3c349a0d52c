"""`demo`: everything once."""

from pathlib import Path
from typing import Any

from duoscope.cluster.runtime import runtime
from duoscope.data.images.phantoms import write_phantoms
from duoscope.data.privacy.catalogue import with_sources
from duoscope.host.progress import notice
from duoscope.host.workspace import workspace
from duoscope.workflows.jobs import make_job, run_job
from duoscope.workflows.registry.resolve import load_pipeline


def demo(data: Path | None) -> dict[str, Any]:
    """Build with the paper's features, which need no weights; train on Ray Train; classify and search."""
    synthetic = data is None
    if data is None:
        notice("Drawing synthetic phantoms with synthetic captions. Their scores say nothing about real data.")
        data = write_phantoms(workspace("demo"))
    name, network = "demo" if synthetic else "demo-data", None
    with runtime():
        built = run_job(make_job({"name": name, "data": data, "features": "paper"}))
        pipeline = load_pipeline(built["model"])
        if pipeline.classes and "image" in pipeline.parts.values():
            small = {
                "network": {"height": 32, "width": 32, "hidden": 64},
                "train": {"workers": 1, "epochs": 8, "learning_rate": 1e-3},
            }
            training = {"kind": "train", "name": f"{name}-network", "data": data, "model": "single-stream"}
            network = run_job(make_job(training | small))

    items = with_sources(pipeline.index.items)
    row = int((2 * items.in_split("test") + items.has("image")).argmax())
    item, image, text = items["id"][row], items["image"][row], " ".join(items.texts[row].split()[-8:])
    return {
        **built,
        "synthetic": synthetic,
        "network": network,
        "example": {"id": item, "image": image, "text": text, "label": items["label"][row]},
        "classified": pipeline.classify_items([(item, image, "" if image else text)]) if pipeline.classes else [],
        "search": pipeline.search(text, image, k=5),
    }
