"""The same pipeline as a competent user would deploy it: one Ray Serve deployment, no batching, a float32 timm
encoder, scikit-learn's SVC, and search in NumPy. `python usual_server.py MODEL PORT REPLICAS` serves until stopped.
"""

import io
import signal
import sys
from typing import Any

import numpy as np
from PIL import Image

import duoscope
from duoscope.cluster.runtime import runtime


class Usual:
    def __init__(self, folder: str) -> None:
        import timm
        import torch
        from sklearn.calibration import CalibratedClassifierCV
        from sklearn.svm import SVC

        from duoscope.networks.inference.feature_taps import StageProbe
        from duoscope.serving.deployment import bind_grpc_to_this_node

        bind_grpc_to_this_node()
        self.pipeline = pipeline = duoscope.load(folder)
        [self.encoder], [self.keywords] = pipeline.features(["image"]), pipeline.features(["text"])
        network = timm.create_model(self.encoder.settings["architecture"], num_classes=0).eval()
        network.load_state_dict({key: torch.tensor(value) for key, value in self.encoder._weights.items()})
        self.network = StageProbe(network, network)

        references, svm = pipeline.ensemble.references, pipeline.ensemble.svms[name := self.encoder.name]
        machine = SVC(C=float(np.abs(svm.coefficients).max()), gamma=float(svm.gamma))
        rows, targets = references.matrices[name][references.has(name)], np.repeat(svm.classes, np.diff(svm.starts))
        self.svm = CalibratedClassifierCV(machine, cv=2, ensemble=False).fit(rows, targets)

        index = pipeline.index
        self.vectors = index.columns[self.encoder.name].vectors(np.arange(len(index)))
        self.classes, self.ids, self.captions = index.probabilities.copy(), index.items["id"], index.items["caption"]
        self.postings = self.keywords.encode(self.keywords.extract(index.items.texts)).T.tocsr()

    async def __call__(self, request: Any) -> Any:
        import torch

        if request.url.path == "/echo":
            return len(await request.body())
        form, settings, scalers = await request.form(), self.encoder.settings, self.pipeline.ensemble.scalers
        image = Image.open(io.BytesIO(await form["image"].read())).convert("RGB")
        pixels = np.asarray(image.resize((settings["side"],) * 2, Image.Resampling.BILINEAR), np.float32) / 255
        pixels = (pixels - np.float32(settings["mean"])) / np.float32(settings["std"])
        with torch.inference_mode():
            embedding, stages = self.network(torch.from_numpy(pixels).permute(2, 0, 1).contiguous()[None])
        vector = self.encoder.encode(torch.cat([*(part for stage in stages for part in stage), embedding], 1).numpy())
        words = self.keywords.encode(self.keywords.extract([form["text"]]))
        seen = self.svm.predict_proba(scalers[self.encoder.name](vector))[0]

        scores = (words @ self.postings).toarray()[0]
        scores = scores / (scores.max() or 1) + 0.15 * (self.vectors @ vector[0])
        scores += self.classes @ (0.3 * seen.astype(np.float32))
        best = np.argpartition(-scores, 10)[:10]
        hits = [(self.ids[row], float(scores[row]), self.captions[row]) for row in best[np.argsort(-scores[best])]]
        return {"probabilities": seen.tolist(), "hits": hits}


if __name__ == "__main__":
    folder, port, replicas = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with runtime():
        from ray import serve

        serve.start(http_options={"host": "127.0.0.1", "port": port})
        serve.run(serve.deployment(Usual, num_replicas=replicas).bind(folder))
        print("Serving", file=sys.stderr, flush=True)
        signal.pause()
