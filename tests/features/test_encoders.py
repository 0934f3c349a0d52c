"""The optional encoders: a sentence encoder with its published weights, and a tiny random one of BiomedCLIP's shape."""

import json
import os

import numpy as np
import pytest
import torch

import duoscope
from duoscope import DuoscopeError
from duoscope.workflows.registry.export import export
from tests.support import QUICK, command_json, read_rows, write_rows

# They ask the hub's server, and start commands that import transformers.
pytestmark = pytest.mark.services
SENTENCES = "sentence/all-MiniLM-L6-v2"


def offline(tmp_path):
    return {"env": os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "empty")}}


def test_a_sentence_encoder_finds_other_words_for_the_same_thing(tmp_path):
    captions = ["A renal calculus", "Fracture of the femur", "Myocardial infarction", "Pulmonary nodule"]
    manifest = write_rows(tmp_path / "captions.csv", [{"id": caption, "caption": caption} for caption in captions])
    try:
        result = duoscope.build(manifest, "sentences", features=f"text,{SENTENCES}")
    except DuoscopeError as error:
        if "could not be loaded" not in str(error) or os.environ.get("CI"):
            raise
        pytest.skip("the hub cannot be reached")
    model = duoscope.load("sentences")
    for query, expected in (("kidney stone", 0), ("broken thigh bone", 1), ("heart attack", 2)):
        [best, *_] = model.search(query)["hits"]
        assert (best["id"], best["contributions"]["text"]) == (captions[expected], 0)
    assert model.search("quarterly tax return")["hits"] == []
    assert (result["extracted"], duoscope.index("sentences", manifest, "again")["extracted"]) == (4, 0)
    export("sentences", tmp_path / "exported")
    found = command_json("search", tmp_path / "exported", "--text", "kidney stone", **offline(tmp_path))
    assert found["hits"][0]["id"] == captions[0]


@pytest.fixture
def joint_weights(tmp_path):
    """A timm image tower and a BERT text tower that names a repository of its own, saved as a torch file."""
    import open_clip
    from transformers import BertConfig, BertTokenizer

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "cyst", "film"]
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    tower = tmp_path / "weights/tiny-bert"
    folder = tmp_path / "weights/tiny-clip"
    BertConfig(vocab_size=len(words), **sizes).save_pretrained(tower)
    BertTokenizer({word: n for n, word in enumerate(words)}).save_pretrained(folder)

    def describe(tower):
        text = {"hf_model_name": tower, "hf_tokenizer_name": tower, "hf_proj_type": "mlp", "context_length": 16}
        vision = {"timm_model_name": "test_vit", "timm_pool": "", "timm_proj": "linear", "image_size": 160}
        config = {"embed_dim": 8, "vision_cfg": vision, "text_cfg": text | {"hf_pooler_type": "mean_pooler"}}
        (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))

    describe(str(tower))
    torch.manual_seed(0)
    network, _, transform = open_clip.create_model_and_transforms(f"local-dir:{folder}", pretrained_text=False)
    torch.save(network.state_dict(), folder / "open_clip_pytorch_model.bin")
    tokenizer = open_clip.get_tokenizer(f"local-dir:{folder}")
    describe("nobody/tiny-bert")
    return folder.parent, network.eval(), transform, tokenizer


@torch.no_grad()
def test_a_joint_encoder_ranks_uncaptioned_images_as_open_clip_does(joint_weights, phantoms, tmp_path):
    from PIL import Image

    folder, network, transform, tokenizer = joint_weights
    rows = [{"id": row["id"], "image": row["image"]} for row in read_rows(phantoms)[:12]]
    manifest = write_rows(tmp_path / "bare.csv", rows)
    duoscope.build(manifest, "joint", features="clip/nobody/tiny-clip", encoder={"weights": folder}, **QUICK)
    images = network.encode_image(torch.stack([transform(Image.open(row["image"])) for row in rows]), normalize=True)
    order = np.argsort(-(images @ network.encode_text(tokenizer(["cyst film"]))[0]).numpy())
    expected = [rows[row]["id"] for row in order[:5]]

    export("joint", tmp_path / "exported")
    folder.rename(tmp_path / "gone")
    found = command_json("search", tmp_path / "exported", "--text", "cyst film", "-k", 5, **offline(tmp_path))
    assert [hit["id"] for hit in found["hits"]] == expected
    assert [hit["id"] for hit in duoscope.load("joint").search("cyst film", k=5, fusion="mlr")["hits"]] == expected
