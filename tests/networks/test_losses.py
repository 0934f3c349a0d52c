"""Each loss against its equation, written out one sample at a time in float64."""

import copy

import pytest
import torch
from torch import nn

from duoscope.networks.kinds.reconstruction import reconstruction_errors
from duoscope.networks.losses import Batch
from duoscope.networks.models import rebuilt_target
from tests.networks.plans import ENCODER, small_plan

COUNTS = torch.tensor([27, 18, 8])


def norm(vector):
    return vector.square().sum().sqrt()


def eq5(logits, target):
    weight = COUNTS.max() / COUNTS[target].double()  # Eq. 6
    return weight * -torch.log(logits[target].exp() / logits.exp().sum())


def paper(network, plan, x, a, target):
    """The terms for one scan `x` (1, c, h, w), its attributes `a` and its class."""
    model, aids, weights = plan.architecture.model, network.aids, plan.loss
    if model in ("pixel", "finetuned"):
        return {"loss": eq5(network(x)[0], target)}
    if model == "inception-attributes":
        sota, mlp = network(x)[0], aids["guide"](a)
        congruence = (mlp.argmax() == target) * (sota - mlp.detach()).square().sum() / 2  # Eq. 8
        terms = {"class_image": eq5(sota, target), "class_attributes": eq5(mlp, target), "congruence": congruence}
        return terms | {"loss": eq5(sota, target) + eq5(mlp, target) + weights.congruence * congruence}  # Eq. 7
    z_image, flat = network.encoder(x)[0], rebuilt_target(x, plan.architecture)[0]
    if model == "single-stream":
        return {"loss": norm(flat - aids["decoder"](z_image))}
    z_attributes = aids["attribute_encoder"](a)
    z_classes = aids["attribute_encoder"](torch.tensor(plan.attributes.by_class).double())
    closeness = torch.stack([torch.exp(-norm(z_image - z)) for z in z_classes])
    terms = {
        "recon_image": norm(flat - aids["decoder"](z_image)),  # Eq. 1
        "recon_attributes": norm(a - aids["attribute_decoder"](z_attributes)),
        "cross_image": norm(flat - aids["decoder"](z_attributes)),  # Eq. 2
        "cross_attributes": norm(a - aids["attribute_decoder"](z_image)),
        "latent": -torch.log(closeness[target] / closeness.sum()),  # Eq. 3
    }
    recon, cross = (terms[f"{kind}_image"] + terms[f"{kind}_attributes"] for kind in ("recon", "cross"))
    return terms | {"loss": recon + weights.cross * cross + weights.latent * terms["latent"]}  # Eq. 4


@pytest.mark.parametrize(("precision", "tolerance"), [("float64", 1e-7), ("float32", 1e-4), ("bfloat16", 0.1)])
@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("pixel", {}),
        ("single-stream", {}),
        ("dual-stream", {}),
        ("dual-stream", {"per_image": True, "loss": {"cross": 0.3, "latent": -2}}),
        ("dual-stream", {"encoder": ENCODER}),
        ("finetuned", {"encoder": ENCODER}),
        ("inception-attributes", {"encoder": ENCODER, "loss": {"congruence": 0.7}}),
    ],
)
def test_value_and_gradient_are_the_equations(tmp_path, model, options, precision, tolerance):
    plan = small_plan(tmp_path, model, **options)
    network = plan.network().eval()
    nn.init.normal_(network.head[-1].weight, std=0.3)
    reference = copy.deepcopy(network).double()
    scans, targets = torch.randn(12, 1, 36, 32), torch.tensor(plan.train.targets[:12])
    distinct, which = torch.tensor(plan.attributes.rows[:12]).unique(return_inverse=True)
    attributes = torch.tensor(plan.attributes.vectors)[distinct]

    samples = zip(scans.double().split(1), attributes.double()[which], targets, strict=True)
    expected = [paper(reference, plan, *sample) for sample in samples]
    uneven = torch.linspace(0.5, 2, 12)
    (torch.stack([terms["loss"] for terms in expected]) * uneven).sum().backward()

    kind = torch.float64 if precision == "float64" else torch.float32
    objective = plan.stages(network)[0].objective.to(kind)
    with torch.autocast("cpu", torch.bfloat16, precision == "bfloat16"):
        terms, _ = objective(Batch(scans.to(kind), targets, attributes.to(kind), which))
    (terms["loss"] * uneven).sum().backward()

    assert terms.keys() == expected[0].keys()
    for name, values in terms.items():
        wanted = torch.stack([sample[name] for sample in expected])
        assert wanted.abs().sum() > 0
        assert (values - wanted).norm() <= tolerance * wanted.norm(), name
    pairs = [
        (ours.grad, theirs.grad) for ours, theirs in zip(network.parameters(), reference.parameters(), strict=True)
    ]
    assert all((ours is None) == (theirs is None) for ours, theirs in pairs)
    # In bfloat16 a ReLU near zero may switch. So the gradient is held to the tolerance as a whole, and only down to
    # the timm encoder, whose many ReLUs are no part of the loss.
    names = [name for name, _ in network.named_parameters()]
    pairs = [
        (ours.flatten(), theirs.flatten())
        for name, (ours, theirs) in zip(names, pairs, strict=True)
        if theirs is not None and not (precision == "bfloat16" and ".timm." in name)
    ]
    for ours, theirs in [map(torch.cat, zip(*pairs, strict=True))] if precision == "bfloat16" else pairs:
        assert (ours - theirs).norm() <= tolerance * theirs.norm() + 1e-12


def test_a_perfect_reconstruction_has_a_finite_gradient():
    layer = nn.Linear(3, 4)
    nn.init.zeros_(layer.weight)
    nn.init.ones_(layer.bias)
    hidden = torch.randn(3, 3, requires_grad=True)
    own, cross = reconstruction_errors(layer, torch.ones(2, 4), hidden[:2], hidden[2:], torch.zeros(2, dtype=int))
    (own + cross).sum().backward()
    assert not (own + cross).any()
    assert all(tensor.grad.isfinite().all() for tensor in (hidden, layer.weight, layer.bias))
