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
from duoscope.tasks.base import Task

#: A frame shows a finding confidently if it is at least this sure that something is there.
CONFIDENT = 0.7
#: So many frames are not noise. Two are enough if they are neighbours, or if the volume is `_SHORT`.
_SEVERAL = 3
_SHORT = 10
#: A search takes at most this many of a volume's frames as its examples.
MOST_EXAMPLES = 16

Frame = TypeVar("Frame")
#: By the position of each class, the positions of the frames that show it.
Findings = dict[int, np.ndarray]


@dataclass
class VolumeDecision:
    #: One row: the mean over the frames that decided.
    prediction: Predictions
    #: The positions of the frames behind the answer. An unfamiliar volume has none.
    frames: np.ndarray
    #: Each class that several frames show confidently, but for the healthy ones. The strongest comes first.
    findings: Findings


def has_findings(task: Task, healthy: np.ndarray) -> bool:
    """Whether a few frames can decide. Among classes of which none is healthy, none stands out as a finding."""
    return not task.exclusive or bool(healthy.any())


def decide_volume(frames: Predictions, task: Task, healthy: np.ndarray) -> VolumeDecision:
    """Decide from the `frames`, in their order. `healthy` (m,) marks the healthy classes."""
    called = task.indicators(task.decide(frames.probabilities, frames.unfamiliar)) == 1
    findings = _findings(frames, called, task, healthy)
    if not findings or not has_findings(task, healthy):
        return _by_mean(frames, called, task, findings)
    if not task.exclusive:
        return _by_every_finding(frames, findings, healthy)
    strongest, behind = next(iter(findings.items()))
    # Frames of a worse grade vouch for this one, but their probabilities could give the volume another label.
    of_that_class = behind[called[behind, strongest]]
    return VolumeDecision(frames.take(of_that_class).mean(), behind, findings)


def _by_mean(frames: Predictions, called: np.ndarray, task: Task, findings: Findings) -> VolumeDecision:
    prediction = frames.mean()
    familiar = ~frames.unfamiliar
    # One frame that happens to look familiar says nothing about a long volume of another kind.
    if familiar.sum() < min(_SEVERAL, math.ceil(len(familiar) / _SHORT)) and not findings:
        prediction.unfamiliar[0] = True
        return VolumeDecision(prediction, np.zeros(0, int), {})
    [answer] = task.indicators(task.decide(prediction.probabilities)) == 1
    agrees = called[:, answer].any(axis=1) if answer.any() else ~called.any(axis=1)
    return VolumeDecision(prediction, np.flatnonzero(familiar & agrees), findings)


def _by_every_finding(frames: Predictions, findings: Findings, healthy: np.ndarray) -> VolumeDecision:
    """Each finding has the probability of its own frames. A class such as "no finding" has that of all of those."""
    prediction = frames.mean()
    behind = np.unique(np.concatenate(list(findings.values())))
    prediction.probabilities[0, healthy] = frames.probabilities[behind][:, healthy].mean(axis=0)
    for finding, positions in findings.items():
        prediction.probabilities[0, finding] = frames.probabilities[positions, finding].mean()
    return VolumeDecision(prediction, behind, findings)


def _findings(frames: Predictions, called: np.ndarray, task: Task, healthy: np.ndarray) -> Findings:
    """`called` (n, m) marks the classes that each frame is given."""
    confidence = frames.probabilities
    if task.exclusive and healthy.any():  # a frame that is torn between two findings is sure that something is there
        confidence = confidence[:, ~healthy].sum(axis=1, keepdims=True)
    shown = called & (confidence >= CONFIDENT) & ~healthy
    if task.ordered:
        return _grades_reached(shown, ascending=not healthy[-1])

    findings = {}
    for finding in range(len(healthy)):
        positions = np.flatnonzero(shown[:, finding])
        if _are_several(positions, len(shown)):
            findings[finding] = positions
    strength = {finding: frames.probabilities[positions, finding].sum() for finding, positions in findings.items()}
    return {finding: findings[finding] for finding in sorted(findings, key=strength.__getitem__, reverse=True)}


def _grades_reached(shown: np.ndarray, *, ascending: bool) -> Findings:
    """The worst grade that several frames reach, with those frames. A frame of a worse grade reaches it too."""
    grades = range(shown.shape[1])
    reached = np.zeros(len(shown), bool)
    for grade in reversed(grades) if ascending else grades:
        reached |= shown[:, grade]
        if _are_several(np.flatnonzero(reached), len(shown)):
            return {grade: np.flatnonzero(reached)}
    return {}


def _are_several(positions: np.ndarray, length: int) -> bool:
    if len(positions) == 2:
        return length <= _SHORT or positions[1] - positions[0] == 1
    return len(positions) >= _SEVERAL


def sample_frames(frames: Sequence[Frame]) -> Sequence[Frame]:
    """At most `MOST_EXAMPLES` of the frames, evenly spaced."""
    step = math.ceil(len(frames) / MOST_EXAMPLES)
    return frames[step // 2 :: step]
