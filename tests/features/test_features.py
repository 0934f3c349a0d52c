from types import SimpleNamespace

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from duoscope import DuoscopeError
from duoscope.data.images.decode import Preprocessing
from duoscope.features.base import Picture
from duoscope.features.extraction import Chunk
from duoscope.features.registry import FEATURES, feature_class, load_feature, save_feature
from duoscope.networks.inference.folding import fold_batch_norms
from duoscope.storage.model_format import ModelReader, ModelWriter
from duoscope.workflows.jobs import make_job
from tests.support import read_rows

ENCODERS = ["timm/test_efficientnet.r160_in1k", "timm/test_vit.r160_in1k", "timm/test_resnet.r160_in1k"]


def configure(name, **settings):
    return feature_class(name).configure(name, make_job({"name": "n", "data": "d", "concept.words": 16, **settings}))


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else matrix


@pytest.mark.parametrize("name", [name for name in FEATURES if "/" not in name] + ENCODERS)
def test_every_feature_keeps_the_contract(name, phantoms, weights, tmp_path):
    feature = configure(name, encoder={"weights": weights})
    rows = read_rows(phantoms)[:12]
    inputs = [
        row["caption"] if feature.part == "text" else Picture(Preprocessing().decode(row["image"])) for row in rows
    ]
    key = feature.extraction_key()
    fitted = feature.fit(feature.extract(inputs), 0)
    vectors = fitted.encode(fitted.extract(inputs))
    assert feature.extraction_key() == key
    assert np.isfinite(dense(vectors)).all()

    scores = dense(fitted.scorer(vectors)(vectors))
    assert scores.shape == (12, 12)
    assert (scores.diagonal() >= scores.max(axis=1) - 1e-5).all(), "nothing is more like an item than itself"
    assert np.ptp(scores) > 0

    writer = ModelWriter(tmp_path)
    save_feature(fitted, writer, "it")
    writer.finish("pipeline", {})
    loaded = load_feature(ModelReader(tmp_path), "it")
    np.testing.assert_allclose(dense(loaded.encode(loaded.extract(inputs[5:6]))), dense(vectors)[5:6], atol=2e-3)


@pytest.mark.parametrize("name", ENCODERS)
def test_an_encoders_graph_gives_torchs_vectors_and_then_needs_no_torch(name, phantoms, weights):
    images = [Preprocessing().decode(row["image"]).resize((160, 160)) for row in read_rows(phantoms)[:3]]
    pictures = [Picture(image) for image in images]
    first, second = (configure(name, encoder={"weights": weights}) for _ in range(2))
    found = first.extract(pictures)
    np.testing.assert_allclose(found, first.backend.run_on_torch(np.stack(images)), rtol=1e-3, atol=1e-3)
    np.testing.assert_array_equal(second.extract(pictures), found)
    assert "module" not in vars(second.backend), "its graph was in the cache"


def test_text_is_scikit_learns_tf_idf_of_the_stems():
    texts = ["Pleural effusions, and the effusion of a joint", "US of the liver", "Liver cyst"]
    feature = configure("text")
    counts = feature.extract(texts)
    assert counts[0] == {"pleural": 1, "effus": 2, "joint": 1}
    assert "us" in counts[1]
    expected = TfidfVectorizer(analyzer=lambda terms: terms.elements(), sublinear_tf=True).fit_transform(list(counts))
    np.testing.assert_allclose(feature.fit(counts).encode(counts).toarray()[:, :-1], expected.toarray(), atol=1e-6)


@pytest.mark.parametrize(
    ("rows", "message"), [(np.full((1, 3), np.nan), "finite"), (np.ones(1), "row"), ([[1]], "NumPy")]
)
def test_a_feature_that_gives_unusable_rows_is_named(rows, message):
    feature = SimpleNamespace(name="odd", part="text", extract=lambda inputs: rows)
    with pytest.raises(DuoscopeError, match=f"'odd'.*{message}"):
        Chunk(("odd",), ["a caption"], ["digest"]).extract({"odd": feature}, Preprocessing())


def test_labelled_patches_become_the_concepts(tmp_path):
    for colour in ("blue", "red"):
        (tmp_path / colour).mkdir()
        Image.new("RGB", (20, 20), colour).save(tmp_path / colour / "patch.png")
    feature = configure("concept", **{"concept.patches": tmp_path})
    image = Image.new("RGB", (256, 256), "blue")
    image.paste("red", (0, 0, 64, 256))
    assert feature.encode(feature.extract([Picture(image)]))[0] ** 2 == pytest.approx([0.75, 0.25])


@pytest.mark.parametrize(("name", "folds"), [("mobilenetv3_small_050", True), ("resnetv2_18", False)])
def test_folding_batch_norms_changes_no_output(name, folds):
    torch.manual_seed(0)
    network = timm.create_model(name, num_classes=0).requires_grad_(False)
    for _ in range(10):
        network(torch.randn(4, 3, 64, 64))
    images = torch.randn(2, 3, 64, 64)
    expected = network.eval()(images)
    fold_batch_norms(network, (3, 64, 64))
    torch.testing.assert_close(network(images), expected, atol=1e-3, rtol=1e-3)
    assert any(isinstance(module, torch.nn.BatchNorm2d) for module in network.modules()) != folds


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("cdl", "Did you mean 'cld'"),
        ("timm/resnet19", "Did you mean 'resnet1"),
        ("timm/resnet18.a1_in1k", "is missing"),
    ],
)
def test_a_wrong_name_or_missing_weights_are_explained(name, message, weights):
    with pytest.raises(DuoscopeError, match=message):
        configure(name, encoder={"weights": weights})
