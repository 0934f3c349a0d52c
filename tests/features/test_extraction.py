import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from duoscope import DuoscopeError
from duoscope.cluster.executors import workload
from duoscope.cluster.executors.extract import fill_cache
from duoscope.config.jobs.base import DataSettings
from duoscope.data.images.decode import Preprocessing
from duoscope.data.load import load_collection
from duoscope.features.base import Feature
from duoscope.features.descriptors.cld import ColorLayout
from duoscope.features.encoders.timm import Encoder
from duoscope.features.extraction import Extraction
from duoscope.features.registry import feature_class
from duoscope.workflows.jobs import make_job
from tests.support import read_rows

ENCODER = "timm/test_efficientnet.r160_in1k"


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DUOSCOPE_HOME", str(tmp_path / "home"))


@pytest.fixture
def folder(tmp_path, phantoms):
    folder = tmp_path / "images"
    folder.mkdir()
    for row in read_rows(phantoms)[:6]:
        shutil.copy(row["image"], folder)
    return folder


def features(weights, *names, **settings):
    job = make_job({"name": "n", "data": "d", "encoder.weights": weights, "concept.words": 8, **settings})
    return [feature_class(name).configure(name, job) for name in names]


def extraction(folder, chosen, **preprocessing):
    return Extraction(load_collection(DataSettings(path=folder)), chosen, Preprocessing(**preprocessing))


def test_the_key_is_the_content_not_the_path(folder, weights):
    chosen = features(weights, "cld", "concept")
    assert fill_cache(extraction(folder, chosen)) == 6
    (folder / "phantom-0000.png").rename(folder / "moved.png")
    assert fill_cache(extraction(folder, chosen)) == 0
    Image.new("RGB", (9, 9), "red").save(folder / "moved.png")
    assert fill_cache(extraction(folder, chosen)) == 1


def test_whatever_shapes_a_vector_misses_the_cache(folder, weights, monkeypatch):
    [encoder] = features(weights, ENCODER)
    assert fill_cache(extraction(folder, [encoder, ColorLayout("cld")])) == 6
    assert fill_cache(extraction(folder, features(weights, ENCODER, "cld"))) == 0

    key = "network.conv_stem.weight"
    changes = {
        "preprocessing": extraction(folder, [encoder], max_side=100),
        "preprocessing version": extraction(folder, [encoder], version=0),
        "weights": extraction(folder, [Encoder(ENCODER, encoder.settings, encoder.state | {key: -encoder.state[key]})]),
        "precision": extraction(folder, features(weights, ENCODER, **{"encoder.precision": "bfloat16"})),
        "input size": extraction(folder, features(weights, ENCODER, **{"encoder.size": 96})),
    }
    monkeypatch.setattr(ColorLayout, "version", ColorLayout.version + 1)
    changes["feature version"] = extraction(folder, [ColorLayout("cld")])
    assert {name: fill_cache(changed) for name, changed in changes.items()} == dict.fromkeys(changes, 6)


def test_another_codebook_misses_the_cache_but_decodes_nothing(folder, weights):
    [concept] = features(weights, "concept")
    view = extraction(folder, [concept])
    fill_cache(view)
    everything = np.ones(6, bool)
    first, second = view.fit(concept, everything, seed=0), view.fit(concept, everything, seed=1)
    cached = [view.vectors([fitted]).matrices["concept"] for fitted in (first, second, first)]
    assert not np.allclose(cached[0], cached[1])
    np.testing.assert_array_equal(cached[0], cached[2])
    np.testing.assert_array_equal(cached[1], second.encode(view.extracted(second, np.arange(6))))
    assert fill_cache(extraction(folder, [second])) == 0


def test_each_image_is_decoded_once_for_all_features(folder, weights, monkeypatch):
    decode = Preprocessing.decode
    calls = []
    monkeypatch.setattr(Preprocessing, "decode", lambda *arguments: calls.append(1) or decode(*arguments))
    shutil.copy(folder / "phantom-0000.png", folder / "copy.png")
    fill_cache(extraction(folder, features(weights, "cld", "ehd", "cedd", "fcth", "concept", ENCODER)))
    assert len(calls) == 6


@pytest.mark.services
def test_ray_gives_the_vectors_of_one_process(phantoms, weights, monkeypatch):
    class ProcessId(Feature):
        def extract(self, inputs):
            return np.full((len(inputs), 1), os.getpid())

    monkeypatch.setattr(workload, "FEWEST_IMAGES_FOR_RAY", 0)
    chosen = features(weights, "cedd", ENCODER)
    process_id = ProcessId("process id")
    view = extraction(phantoms, [*chosen, process_id])
    first_chunk = view.missing()[0]
    assert fill_cache(view) == 96
    assert os.getpid() not in view.extracted(process_id, np.arange(96)), "Ray's workers extracted every image"

    here = first_chunk.extract(view.features, view.preprocessing)
    for feature in chosen:
        on_ray = view.extracted(feature, np.arange(len(first_chunk.inputs)))
        np.testing.assert_allclose(on_ray, here[feature.name], atol=1e-4)


def test_a_file_that_changes_after_the_check_is_not_cached_under_its_old_content(folder):
    view = extraction(folder, [ColorLayout("cld")])
    Image.new("RGB", (9, 9)).save(folder / "phantom-0003.png")
    with pytest.raises(DuoscopeError, match=r"phantom-0003\.png: it changed"):
        fill_cache(view)


def test_a_cache_file_cut_short_is_extracted_again(folder):
    view = extraction(folder, [ColorLayout("cld")])
    fill_cache(view)
    [file] = Path(view.caches["cld"].folder.location).iterdir()
    file.write_bytes(file.read_bytes()[:100])
    assert fill_cache(extraction(folder, [ColorLayout("cld")])) == 6
