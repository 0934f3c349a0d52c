"""Write `format-N/`: a tiny pipeline and network of synthetic phantoms in today's stored format, with their answers.

Run it once for each new format, and never again once that format is released.
"""

import json
import os
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import duoscope
from duoscope.data.images.phantoms import write_phantoms
from duoscope.storage.model_format import FORMAT
from duoscope.workflows.registry.export import export

FOLDER = Path(__file__).with_name(f"format-{FORMAT}")
SVM = {"C": [10], "gamma": [0.5], "folds": 2}
NETWORK = {"model": "pixel", "network": {"height": 8, "width": 8, "hidden": 8}, "train": {"epochs": 3}}


def write_fixture(scratch):
    manifest = write_phantoms(scratch / "phantoms", 24)
    duoscope.build(manifest, "pipeline", features="paper", concept={"words": 8}, svm=SVM, val=0, test=0.25)
    duoscope.train(manifest, "network", val=0.25, test=0, **NETWORK)
    shutil.rmtree(FOLDER, ignore_errors=True)
    for name in ("pipeline", "network"):
        export(name, FOLDER / name)
    query = shutil.copy(manifest.parent / "images/phantom-0002.png", FOLDER / "query.png").read_bytes()

    pipeline = duoscope.load("pipeline")
    answers = {
        "pipeline": pipeline.classify(query, text="upright film"),
        "network": duoscope.load("network").classify(query),
        "search": {},
    }
    for fusion in ("blend", "mlr", "equal"):
        hits = pipeline.search("round cyst", query, 5, fusion)["hits"]
        answers["search"][fusion] = [[hit["id"], hit["score"]] for hit in hits]
    (FOLDER / "answers.json").write_text(json.dumps(answers))


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        os.environ["DUOSCOPE_HOME"] = f"{scratch}/home"
        write_fixture(Path(scratch))
