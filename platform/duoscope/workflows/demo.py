"""`demo`: everything once."""

from pathlib import Path
from typing import Any

from duoscope.data.phantoms import write_phantoms
from duoscope.progress import notice
from duoscope.workflows.jobs import make_job, run_job
from duoscope.workflows.models import load_pipeline
from duoscope.workspace import workspace


def demo(data: Path | None) -> dict[str, Any]:
    """Build on `data` or on phantoms with the paper's features, which need no weights; then classify and search."""
    synthetic = data is None
    if data is None:
        notice("Drawing synthetic phantoms with synthetic captions. Their scores say nothing about real data.")
        data = write_phantoms(workspace("demo"))
    built = run_job(make_job({"name": "demo" if synthetic else "demo-data", "data": data, "features": "paper"}))
    pipeline = load_pipeline(built["model"])

    items = pipeline.index.items
    row = int((2 * items.in_split("test") + items.has("image")).argmax())
    item, image, text = items["id"][row], items["image"][row], " ".join(items.texts[row].split()[-8:])
    return {
        **built,
        "synthetic": synthetic,
        "example": {"id": item, "image": image, "text": text, "label": items["label"][row]},
        "classified": pipeline.classify_items([(item, image, "" if image else text)]) if pipeline.classes else [],
        "search": pipeline.search(text, image, k=5),
    }
