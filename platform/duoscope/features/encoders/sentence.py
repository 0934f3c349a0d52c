"""A sentence encoder as a feature, which finds a caption that words the query differently or in another language."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock
from typing import Any, Self

import numpy as np

from duoscope.config.jobs.build import BuildJob
from duoscope.features.base import Feature
from duoscope.features.encoders.bundle import TEXT_SUFFIXES, library, no_progress_bars, pack_folder, unpacked
from duoscope.networks.inference.weights import find_weights

_tokenising = Lock()  # a fast tokenizer cannot be used by two threads at once


def _open(folder: Path, device: str | None = None) -> Any:
    encoder_class = library("sentence_transformers", "sentence").SentenceTransformer
    with no_progress_bars():
        return encoder_class(str(folder), device=device, local_files_only=True, trust_remote_code=False)


class Sentences(Feature):
    """`sentence/all-MiniLM-L6-v2`, or `sentence/OWNER/NAME` for any model of the sentence-transformers library."""

    part = "text"
    uses_gpu = True
    least_match = 0.3

    @classmethod
    def configure(cls, name: str, job: BuildJob) -> Self:
        repository = name.removeprefix("sentence/")
        if "/" not in repository:
            repository = f"sentence-transformers/{repository}"
        patterns = [f"*{suffix}" for suffix in (*TEXT_SUFFIXES, ".safetensors")]
        modules = find_weights(repository, ["modules.json"], job.encoder.weights, beside=patterns)
        encoder = _open(modules.parent, "cpu")
        # Saving it again leaves just the files that it needs, with the weights as safetensors.
        with TemporaryDirectory() as scratch, no_progress_bars():
            encoder.save(scratch, create_model_card=False)
            return cls(name, {}, pack_folder(Path(scratch)))

    @cached_property
    def _encoder(self) -> Any:
        with unpacked(self.state) as folder:
            return _open(folder)

    def extract(self, inputs: Sequence[str]) -> np.ndarray:
        with _tokenising:
            vectors = self._encoder.encode(list(inputs), normalize_embeddings=True, show_progress_bar=False)
        return vectors.astype(np.float32)
