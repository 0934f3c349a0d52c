"""What a network's report shows besides its metrics."""

from collections.abc import Sequence

import numpy as np
import torch

from duoscope.data.attributes import Attributes
from duoscope.data.collection import DIGEST, Collection
from duoscope.evaluation.report.document import Figure, Section
from duoscope.evaluation.report.plots import as_image, picture, plot, with_heat
from duoscope.models.base import Predictions
from duoscope.models.network import Network
from duoscope.networks.models import ScanNetwork, rebuilt_target, standardise
from duoscope.networks.training.checkpoint import Epoch

_MOST_PICTURES = 12


def curves_section(history: Sequence[Epoch]) -> Section:
    figures: list[Figure] = []
    for stage in dict.fromkeys(epoch["stage"] for epoch in history):
        epochs = [epoch for epoch in history if epoch["stage"] == stage]
        numbers = [epoch["epoch"] for epoch in epochs]
        with plot(figures, f"The {stage}'s losses") as axes:
            for term in epochs[0]["train"]:
                axes.plot(numbers, [epoch["train"][term] for epoch in epochs], ".-", label=term.replace("_", " "))
            axes.plot(numbers, [epoch["val"]["loss"] for epoch in epochs], "k.--", label="validation")
            axes.set(xlabel="epoch", yscale="log")
            axes.yaxis.set_major_formatter("{x:g}")
            axes.yaxis.set_minor_formatter("")
            axes.xaxis.get_major_locator().set_params(integer=True)
            axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    text = "Each stage keeps the weights of its lowest validation loss, which reads no attribute."
    return Section("Training", text, figures=figures)


def latent_section(model: Network, rows: Collection, extracted: np.ndarray) -> Section:
    embeddings, targets = model.feature.encode(extracted[:2000]), rows.targets(model.classes)[:2000]
    centred = embeddings - embeddings.mean(axis=0)
    left, sizes, _ = np.linalg.svd(centred, full_matrices=False)
    points = np.pad(left[:, :3] * sizes[:3], [(0, 0), (0, 3)])
    figures: list[Figure] = []
    for other in (1, 2):
        with plot(figures, f"Components 1 and {other + 1}", (4.4, 3.4)) as axes:
            dots = [
                axes.scatter(*points[targets == c][:, [0, other]].T, s=12, alpha=0.7) for c in range(len(model.classes))
            ]
            axes.set(xticks=[], yticks=[])
            if len(dots) <= 10:
                axes.legend(dots, model.classes, loc="center left", bbox_to_anchor=(1, 0.5))
    return Section("Latent space", "The held-out rows' embeddings, on their principal components.", figures=figures)


def _examples(model: Network, rows: Collection, each: int) -> list[int]:
    """Rows spread over each class, since neighbours are often one patient's."""
    targets = rows.targets(model.classes)
    classes = (np.flatnonzero(targets == c) for c in range(len(model.classes)))
    return [int(row) for found in classes for row in found[:: len(found) // each or 1][:each]][:_MOST_PICTURES]


def picture_sections(model: Network, rows: Collection, predictions: Predictions) -> list[Section]:
    targets, answers = rows.targets(model.classes), predictions.probabilities.argmax(axis=1)
    ids, images, labels, digests = (rows[column] for column in ("id", "image", "label", DIGEST))

    def show(chosen: Sequence[int]) -> list[Figure]:
        figures = []
        for row in chosen:
            source = model.picture(images[row], ids[row])
            heat = model.feature.heat_map(source)
            called = f"{model.classes[answers[row]]} {predictions.probabilities[row].max():.2f}"
            caption = f"{labels[row]}, called {called}{' (unfamiliar)' * bool(predictions.unfamiliar[row])}: {ids[row]}"
            figures.append(picture([source.image, with_heat(source.image, heat)], caption, digests[row]))
        return figures

    wrong = np.flatnonzero(answers != targets)
    worst = wrong[np.argsort(-predictions.probabilities[wrong].max(axis=1))][:_MOST_PICTURES]
    method = "Grad-CAM for a convolutional encoder, else the input's gradient."
    text = (
        f"The most probable class is wrong in {len(wrong):,} of the rows. The most confident come first."
        if len(wrong)
        else "None."
    )
    return [
        Section(
            "Grad-CAM",
            f"Where the network looked. {method} It is not a finding.",
            figures=show(_examples(model, rows, 3)),
        ),
        Section("Worst mistakes", text, figures=show(worst.tolist())),
    ]


@torch.no_grad()
def reconstruction_section(model: Network, rows: Collection, attributes: Attributes | None) -> Section:
    """`attributes` gives the training rows' mean for each class; the rows' own are never read."""
    architecture = model.feature.architecture
    network = ScanNetwork(architecture).eval()
    network.load_state_dict({key: torch.tensor(value) for key, value in (model.feature.state | model.aids()).items()})
    decoder, figures = network.aids["decoder"], []
    attributes = attributes if "attribute_encoder" in network.aids else None
    for row in _examples(model, rows, 1):
        scan = standardise(torch.from_numpy(model.feature.scans([model.picture(rows["image"][row], "")])))
        target = rebuilt_target(scan, architecture)
        panels, label = [target, decoder(network.encoder(scan))], rows["label"][row]
        if attributes:
            vector = torch.tensor(attributes.by_class[rows.targets(model.classes)[row]])
            panels.append(decoder(network.aids["attribute_encoder"](vector)))
        shades = float(target.min()), float(target.quantile(0.995))
        images = [as_image(panel.view(architecture.rebuilt_shape).numpy(), *shades) for panel in panels]
        figures.append(picture(images, label, rows[DIGEST][row]))
    text = "A held-out scan, then its reconstruction"
    text += ", then the cross-reconstruction from its class's attributes alone." if attributes else "."
    return Section("Reconstructions", text, figures=figures)
