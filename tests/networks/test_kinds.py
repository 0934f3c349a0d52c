"""The contract of every registered kind of network."""

import numpy as np
import pytest
import torch
from PIL import Image

from duoscope import DuoscopeError
from duoscope.config.network_kinds import NETWORKS
from duoscope.features.base import Picture, unit_rows
from duoscope.features.encoders.network import NetworkFeature
from duoscope.networks.architecture import head_layers
from duoscope.networks.models import network_kind, rebuilt_target, standardise
from duoscope.workflows.jobs import make_job
from duoscope.workflows.train.prepare import TrainingData
from tests.networks.plans import ENCODER, small_plan, trained


def forms():
    """Each kind with and without a timm encoder, as far as a job can ask for that."""
    for name in NETWORKS:
        kind = network_kind(name)
        if kind.takes_encoder:
            yield name, ENCODER
        if not kind.default_encoder:
            yield name, None


@pytest.mark.parametrize(("name", "encoder"), list(forms()))
def test_every_kind_keeps_the_contract(tmp_path, name, encoder):
    kind, plan = network_kind(name), small_plan(tmp_path, name, encoder=encoder, epochs=1, classifier_epochs=1)
    plan.attributes = plan.attributes if kind.uses_attributes else None
    network = plan.network().eval()
    assert bool(network.backbone) == bool(encoder)
    torch.testing.assert_close(plan.network().state_dict(), network.state_dict(), atol=0, rtol=0)

    weights = trained(plan).network
    assert all(not torch.equal(value, weights[key]) for key, value in network.named_parameters()), "all are trained"
    network.load_state_dict(weights)
    state = {key: value.numpy() for key, value in weights.items() if not key.startswith("aids.")}
    for layer in (head_layers(state)[-1], *(f"aids.{layer}" for layer in kind.class_layers)):
        assert network.get_submodule(layer).out_features == 3

    feature = NetworkFeature("network/it", vars(plan.architecture), state)
    pictures = [
        Picture(Image.fromarray(one))
        for one in np.random.default_rng(0).integers(256, size=(2, 36, 32, 3), dtype=np.uint8)
    ]
    extracted, scans = feature.extract(pictures), standardise(torch.from_numpy(feature.scans(pictures)))
    embeddings = network.requires_grad_(False).encoder(scans)
    np.testing.assert_allclose(feature.logits(extracted), network(scans), atol=1e-3)
    np.testing.assert_allclose(feature.encode(extracted), unit_rows(embeddings.numpy()), atol=1e-3)
    assert feature.heat_map(pictures[0]).shape == (36, 32)
    if kind.has_autoencoder:
        assert network.aids["decoder"](embeddings).shape == rebuilt_target(scans, plan.architecture).shape


def test_a_deep_heads_layers_are_in_order():
    weights = dict.fromkeys(["head.10.weight", "head.2.weight", "encoder.0.weight"], np.eye(2))
    assert head_layers(weights | {"head.11.weight": np.ones(2)}) == ["head.2", "head.10"]


def test_an_encoder_that_a_kind_cannot_take_is_refused_before_the_data_is_read():
    job = make_job({"kind": "train", "name": "n", "data": "nowhere", "model": "pixel", "network.encoder": ENCODER})
    with pytest.raises(DuoscopeError, match="pixel model has no encoder"):
        TrainingData(job)


def test_weights_that_no_longer_fit_their_kind_are_explained(tmp_path):
    settings = vars(small_plan(tmp_path, "pixel").architecture)
    with pytest.raises(DuoscopeError, match="'pixel' has other layers"):
        NetworkFeature("network/it", settings, {"head.0.weight": np.eye(2)}).extract([])
