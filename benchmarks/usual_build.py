"""What a competent user would write instead of `duoscope build`: python usual_build.py MANIFEST OUT FOLDS

The same encoder in float32, reduced to as many dimensions as ours, and TF-IDF; for each a 5 x 5 grid search on all
cores and scikit-learn's probabilities; their product. It makes no report, thumbnails, runs or registry version.
"""

import json
import os
import sys
import time
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import timm
import torch
from PIL import Image
from sklearn.calibration import CalibratedClassifierCV
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import GridSearchCV, StratifiedGroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer
from sklearn.svm import SVC

GRID = {"gamma": [0.125, 0.25, 0.5, 1, 2], "C": [0.5, 2, 8, 32, 128]}


class Figures(torch.utils.data.Dataset):
    def __init__(self, paths, transform):
        self.paths, self.transform = paths, transform

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, row):
        return self.transform(Image.open(self.paths[row]).convert("RGB"))


def embed(paths):
    network = timm.create_model("mobilenetv3_large_100.ra_in1k", pretrained=True, num_classes=0).eval()
    network = network.to(memory_format=torch.channels_last)
    config = timm.data.resolve_model_data_config(network) | {"crop_pct": 1.0, "crop_mode": "squash"}
    loader = torch.utils.data.DataLoader(
        Figures(paths, timm.data.create_transform(**config)), 16, num_workers=os.cpu_count() // 2
    )
    with torch.inference_mode():
        return torch.cat([network(batch.contiguous(memory_format=torch.channels_last)) for batch in loader]).numpy()


def main(manifest, out, folds):
    items, started = pd.read_csv(manifest, dtype=str, keep_default_na=False), time.perf_counter()
    train, test = (((items["split"] == split) & (items["label"] != "")).to_numpy() for split in ("train", "test"))
    inputs = {
        "image": embed([Path(manifest).parent / image for image in items["image"]]),
        "text": (items.get("title", "") + " " + items["caption"]).to_numpy(),
    }
    extracted = time.perf_counter()
    encoders = {
        "image": make_pipeline(Normalizer(), PCA(256, random_state=0), Normalizer()),
        "text": TfidfVectorizer(stop_words="english", sublinear_tf=True),
    }
    labels = items["label"].to_numpy()
    splits = list(StratifiedGroupKFold(int(folds)).split(labels[train], labels[train], items["group"][train]))
    probabilities, stored = 1, {}
    for name, encoder in encoders.items():
        vectors = encoder.fit(inputs[name][train]).transform(inputs[name])
        search = GridSearchCV(SVC(), GRID, cv=splits, n_jobs=-1, refit=False).fit(vectors[train], labels[train])
        classifier = CalibratedClassifierCV(SVC(**search.best_params_), ensemble=False, n_jobs=-1)
        probabilities = probabilities * classifier.fit(vectors[train], labels[train]).predict_proba(vectors)
        stored[name] = encoder, classifier, vectors
    joblib.dump((stored, probabilities), out)
    accuracy = np.mean(classifier.classes_[probabilities[test].argmax(axis=1)] == labels[test])
    print(json.dumps({"accuracy": accuracy, "extracting_seconds": extracted - started}))


if __name__ == "__main__":
    main(*sys.argv[1:])
