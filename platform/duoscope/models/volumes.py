"""From the predictions for a volume's frames to the volume's own.

A lesion may show in 3 frames of 500, so a mean over the frames would call the volume healthy. A finding that several
frames show confidently therefore decides, however many healthy frames there are.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from duoscope.models.predictions import Predictions

#: A frame shows its likeliest finding confidently if it is at least this likely not to be healthy.
CONFIDENT = 0.7
#: So many frames are not noise. Two are enough if they are neighbours, or if the volume is `_SHORT`.
_SEVERAL = 3
_SHORT = 10
#: A search takes at most this many of a volume's frames as its examples.
MOST_EXAMPLES = 16

Frame = TypeVar("Frame")


@dataclass
class VolumeDecision:
    #: One row: the mean over the frames that decided.
    prediction: Predictions
    #: The positions of the frames behind the label. An unfamiliar volume has none.
    frames: np.ndarray
    #: The frames of each class that several show confidently, but for the healthy ones. The strongest comes first.
    findings: dict[int, np.ndarray]


def decide_volume(frames: Predictions, healthy: np.ndarray) -> VolumeDecision:
    """Decide from the `frames`, in their order. `healthy` (m,) marks the healthy classes.

    Without a healthy class nothing tells a finding from the background, and the mean over the frames decides.
    """
    findings = _findings(frames, healthy)
    if findings and healthy.any():
        strongest = next(iter(findings.values()))
        return VolumeDecision(frames.take(strongest).mean(), strongest, findings)

    prediction = frames.mean()
    familiar = ~frames.unfamiliar
    # One frame that happens to look familiar says nothing about a long volume of another kind.
    if familiar.sum() < min(_SEVERAL, math.ceil(len(familiar) / _SHORT)) and not findings:
        prediction.unfamiliar[0] = True
        return VolumeDecision(prediction, np.zeros(0, int), {})
    agrees = frames.probabilities.argmax(axis=1) == prediction.probabilities[0].argmax()
    return VolumeDecision(prediction, np.flatnonzero(familiar & agrees), findings)


def _findings(frames: Predictions, healthy: np.ndarray) -> dict[int, np.ndarray]:
    likeliest = frames.probabilities.argmax(axis=1)
    # A frame that is torn between two findings is still sure that something is there.
    confidence = frames.probabilities[:, ~healthy].sum(axis=1) if healthy.any() else frames.probabilities.max(axis=1)
    confident = (confidence >= CONFIDENT) & ~frames.unfamiliar

    findings = {}
    for finding in np.flatnonzero(~healthy).tolist():
        positions = np.flatnonzero(confident & (likeliest == finding))
        if _are_several(positions, len(likeliest)):
            findings[finding] = positions
    strength = {finding: frames.probabilities[positions, finding].sum() for finding, positions in findings.items()}
    return {finding: findings[finding] for finding in sorted(findings, key=strength.__getitem__, reverse=True)}


def _are_several(positions: np.ndarray, length: int) -> bool:
    if len(positions) == 2:
        return length <= _SHORT or positions[1] - positions[0] == 1
    return len(positions) >= _SEVERAL


def sample_frames(frames: Sequence[Frame]) -> Sequence[Frame]:
    """At most `MOST_EXAMPLES` of the frames, evenly spaced."""
    step = math.ceil(len(frames) / MOST_EXAMPLES)
    return frames[step // 2 :: step]
