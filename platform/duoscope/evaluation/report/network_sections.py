"""What a network's report shows besides its metrics."""

from collections.abc import Sequence

import numpy as np
import torch

from duoscope.data.attributes import Attributes
from duoscope.data.collection import DIGEST, Collection
from duoscope.evaluation.report.document import Figure, Section
from duoscope.evaluation.report.plots import as_image, picture, plot, with_heat
from duoscope.models.network import Network
from duoscope.models.predictions import Predictions
from duoscope.networks.models import ScanNetwork, network_input, rebuilt_target
from duoscope.networks.training.checkpoint import Epoch
from duoscope.tasks import Task

_MOST_PICTURES = 12
_MOST_POINTS = 2000
_NO_FINDING = "no finding"


def curves_section(history: Sequence[Epoch]) -> Section:
    """For each stage, a plot of every term of its loss by epoch."""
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
            axes.locator_params(axis="x", integer=True)
            axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    kept = {epoch["stage"]: epoch["epoch"] for epoch in history if epoch["kept"]}
    sentences = [f"The {stage} has the weights of epoch {number}." for stage, number in kept.items()]
    text = " ".join([*sentences, "The validation loss reads no attribute."])
    return Section("Training", text, figures=figures)


def latent_section(model: Network, rows: Collection, extracted: np.ndarray) -> Section:
    """Scatter plots of the embeddings in `extracted`, which is what the model's feature gives for `rows`."""
    points = _principal_components(model.feature.encode(extracted[:_MOST_POINTS]), 3)
    strata = model.task.strata(model.task.targets(rows))[:_MOST_POINTS]
    names = model.classes if model.task.exclusive else [*model.classes, _NO_FINDING]
    by_class = [points[strata == stratum] for stratum in range(len(names))]
    figures: list[Figure] = []
    for component in (1, 2):
        with plot(figures, f"Components 1 and {component + 1}", (4.4, 3.4)) as axes:
            dots = [axes.scatter(own[:, 0], own[:, component], s=12, alpha=0.7) for own in by_class]
            axes.set(xticks=[], yticks=[])
            if len(dots) <= 10:
                axes.legend(dots, names, loc="center left", bbox_to_anchor=(1, 0.5))
    text = "The held-out rows' embeddings, on their principal components."
    if not model.task.exclusive:
        text += " Each has the colour of its rarest finding."
    return Section("Latent space", text, figures=figures)


def _principal_components(vectors: np.ndarray, count: int) -> np.ndarray:
    """(n, count) for `vectors` (n, d). Where n or d is too small to have so many, the rest are zero."""
    directions, sizes, _ = np.linalg.svd(vectors - vectors.mean(axis=0), full_matrices=False)
    points = directions[:, :count] * sizes[:count]
    return np.pad(points, [(0, 0), (0, count - points.shape[1])])


def picture_sections(model: Network, rows: Collection, predictions: Predictions) -> list[Section]:
    """Heat maps of a few rows of each class, and of the most confident mistakes."""
    task = model.task
    probabilities = predictions.probabilities
    targets = task.targets(rows)
    decisions = task.decide(probabilities)
    truths = task.indicators(targets)
    called = task.indicators(decisions) == 1

    def heat_maps(chosen: np.ndarray) -> list[Figure]:
        figures = []
        for row in chosen:
            [item] = rows.table.slice(row, 1).to_pylist()
            source = model.picture(item["image"], item["id"])
            answers = [f"{task.classes[one]} {probabilities[row, one]:.2f}" for one in np.flatnonzero(called[row])]
            remark = " (unfamiliar)" if predictions.unfamiliar[row] else ""
            truth = _true_label(task, truths[row], item["label"])
            caption = f"{truth}, called {' and '.join(answers) or _NO_FINDING}{remark}: {item['id']}"
            panels = [source.image, with_heat(source.image, model.feature.heat_map(source))]
            figures.append(picture(panels, caption, item[DIGEST]))
        return figures

    wrong = np.flatnonzero(~task.is_right(targets, decisions))
    # How sure a mistake is: the probability of a class that was wrongly called, or 1 less that of one that was missed.
    sureness = np.where(called, probabilities * (truths != 1), (1 - probabilities) * (truths == 1))
    if task.exclusive:
        sureness *= called
    worst = wrong[np.argsort(-sureness[wrong].max(axis=1))][:_MOST_PICTURES]
    mistakes = f"The best answer is wrong in {len(wrong):,} of the rows. The most confident mistakes come first."
    method = (
        "Where the network looked. Grad-CAM for a convolutional encoder, else the input's gradient. "
        "It is not a finding."
    )
    return [
        Section("Grad-CAM", method, figures=heat_maps(_examples(model, rows, 3))),
        Section("Worst mistakes", mistakes if len(wrong) else "None.", figures=heat_maps(worst)),
    ]


def _true_label(task: Task, indicators: np.ndarray, cell: str) -> str:
    """What a row has, from its `indicators` (m,). A single label may be one that the model has no class for."""
    if task.exclusive:
        return cell
    return " and ".join(task.classes[position] for position in np.flatnonzero(indicators == 1)) or _NO_FINDING


def reconstruction_section(model: Network, rows: Collection, attributes: Attributes | None) -> Section:
    """What an autoencoder rebuilds of one row of each class.

    `attributes` gives the training rows' mean for each class. Those of `rows` themselves are never read.
    """
    architecture = model.feature.architecture
    network = ScanNetwork.with_weights(architecture, model.feature.state | model.aids())
    decoder = network.aids["decoder"]
    by_class = attributes.by_class if attributes and "attribute_encoder" in network.aids else None
    examples = rows.take(_examples(model, rows, 1))
    truths = model.task.indicators(model.task.targets(examples))

    figures = []
    for item, truth in zip(examples.table.to_pylist(), truths, strict=True):
        pixels = model.feature.scans([model.picture(item["image"], item["id"])])
        scan = network_input(torch.from_numpy(pixels), architecture)
        original = rebuilt_target(scan, architecture)
        panels = [original, decoder(network.encoder(scan))]
        if by_class is not None:
            vector = torch.tensor(by_class[truth == 1].mean(axis=0))
            panels.append(decoder(network.aids["attribute_encoder"](vector)))
        black = float(original.min())
        white = float(original.quantile(0.995))
        images = [as_image(panel.view(architecture.rebuilt_shape).numpy(), black, white) for panel in panels]
        figures.append(picture(images, _true_label(model.task, truth, item["label"]), item[DIGEST]))

    text = "A held-out scan, then its reconstruction"
    if by_class is not None:
        text += ", then the cross-reconstruction from its class's attributes alone"
    return Section("Reconstructions", f"{text}.", figures=figures)


def _examples(model: Network, rows: Collection, each: int) -> np.ndarray:
    """The positions of `each` rows of every class. They are spread out, since neighbours are often one patient's."""
    strata = model.task.strata(model.task.targets(rows))
    chosen = []
    for stratum in range(len(model.classes)):
        own = np.flatnonzero(strata == stratum)
        stride = max(len(own) // each, 1)
        chosen.append(own[::stride][:each])
    return np.concatenate(chosen)[:_MOST_PICTURES]
