"""Write `workspace-RELEASE.tar.xz`: a tiny workspace of synthetic phantoms, made by the Duoscope that is imported.

Run `make_workspace.py RELEASE` once, with that release's own code. The archive holds `home/`, `data/` and the
release's `answers.json`.
"""

import csv
import json
import os
import shutil
import subprocess
import sys
import tarfile
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from PIL import Image

import duoscope

VERSION = sys.argv[1]
ROOT = Path(f"/tmp/duoscope-{VERSION}")
MANIFEST = ROOT / "data/phantoms.csv"
NETWORK = {"model": "pixel", "network": {"height": 8, "width": 8, "hidden": 8}, "val": 0.25}
SVM = {"C": [10], "gamma": [0.5], "folds": 2}


def write_data():
    module = "duoscope.data.phantoms" if find_spec("duoscope.data.phantoms") else "duoscope.data.images.phantoms"
    import_module(module).write_phantoms(MANIFEST.parent, 32)
    with MANIFEST.open(newline="") as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        path = MANIFEST.parent / row["image"]
        Image.open(path).resize((40, 40)).save(path)
    return rows


def write_models():
    rows = write_data()
    duoscope.build(MANIFEST, "figures", features="cld,text", svm=SVM)
    if VERSION == "0.1.0":  # it could not change an index
        duoscope.build(MANIFEST, "figures", features="cld,ehd,text", svm=SVM)
    else:
        duoscope.index("figures", remove=rows[5]["id"])
    for seed in (0, 1):
        duoscope.train(MANIFEST, "scans", train={"epochs": 1}, seed=seed, **NETWORK)

    query = ROOT / "data" / rows[2]["image"]
    answers = {"query": rows[2]["image"], "probabilities": {}, "hits": {}}
    for name in ("figures:1", "figures:2", "scans:1", "scans:2"):
        model = duoscope.load(name)
        answers["probabilities"][name] = model.classify(query)[0]["probabilities"]
        if name.startswith("figures"):
            hits = model.search("round cyst", query, 5, "equal")["hits"]
            answers["hits"][name] = [[hit["id"], hit["score"]] for hit in hits]
    (ROOT / "answers.json").write_text(json.dumps(answers, indent=1))


def without_logs(member):
    """Logs and the font cache name the machine's own folders."""
    return None if Path(member.name).name in ("logs", "matplotlib") else member


def main():
    shutil.rmtree(ROOT, ignore_errors=True)
    ROOT.mkdir()
    # In a process of its own, so that the store is left just as a finished command leaves it.
    environment = os.environ | {"DUOSCOPE_HOME": str(ROOT / "home")}
    subprocess.run([sys.executable, __file__, VERSION, "models"], env=environment, check=True)
    with tarfile.open(Path(__file__).with_name(f"workspace-{VERSION}.tar.xz"), "w:xz") as archive:
        archive.add(ROOT, ".", filter=without_logs)
    shutil.rmtree(ROOT)


if __name__ == "__main__":
    if sys.argv[2:] == ["models"]:
        write_models()
    else:
        main()
