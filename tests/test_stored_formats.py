"""Tiny models of synthetic phantoms, as each stored format's release wrote them, with that release's answers."""

import json
import shutil
from pathlib import Path

import pytest

import duoscope
from duoscope.storage import model_format
from tests.support import assert_alike

STORED = Path(__file__).with_name("stored")


@pytest.mark.parametrize("number", range(1, model_format.FORMAT + 1))
def test_a_released_format_opens_whole_and_answers_as_it_did(number, tmp_path):
    folder = STORED / f"format-{number}"
    expected, query = json.loads((folder / "answers.json").read_text()), (folder / "query.png").read_bytes()
    pipeline, network = duoscope.load(folder / "pipeline"), duoscope.load(folder / "network")
    assert pipeline.files.manifest.format == network.files.manifest.format == number
    assert_alike(network.classify(query)[0]["probabilities"], expected["network"][0]["probabilities"], 1e-4)

    pipeline.save(tmp_path, pipeline.files)
    for model in (pipeline, duoscope.load(tmp_path)):
        [answer] = model.classify(query, text="upright film")
        assert_alike(answer["probabilities"], expected["pipeline"][0]["probabilities"], 1e-4)
        for fusion, hits in expected["search"].items():
            found = model.search("round cyst", query, 5, fusion)["hits"]
            assert_alike([[hit["id"], hit["score"]] for hit in found], hits, 1e-4)
        assert model.search(image=query)["hits"][0]["id"] == "phantom-0002"
        assert model.index.thumbnail(23).startswith(b"\xff\xd8")
        assert (len(model.index), model.index.record(2)["label"], len(model.splits.splits)) == (24, "XR", 36)


def test_a_large_file_is_hashed_once_and_again_when_it_has_changed(tmp_path, monkeypatch):
    folder = shutil.copytree(STORED / "format-2/pipeline", tmp_path / "copy")
    digest = model_format.file_digest
    hashed = []
    monkeypatch.setattr(model_format, "_ALWAYS_HASHED_BYTES", 0)
    monkeypatch.setattr(model_format, "file_digest", lambda path: hashed.append(path) or digest(path))
    duoscope.load(folder).search("cyst")
    first = len(hashed)
    duoscope.load(folder).search("cyst")
    assert 0 < first == len(hashed)
    items = folder / "index/items.arrow"
    items.write_bytes(items.read_bytes().replace(b"cyst", b"mass"))
    with pytest.raises(duoscope.DuoscopeError, match="checksum"):
        duoscope.load(folder).search("cyst")
