"""Volumes that have one label as a whole: the bags of multiple-instance learning.

Most frames of a diseased volume are healthy, so its label is true of only a few, its *witnesses*. Training takes turns
to fit a model, and to choose the witnesses by it (Andrews et al., 2002; Campanella et al., 2019).
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from duoscope.data.collection import DIGEST, Collection

#: The column in which `survey` gives the frames of one such volume one value. A collection without any lacks it.
VOLUME = "_volume"

#: As many as a volume's answer needs to see a finding in.
_WITNESSES = 3


def volume_rows(collection: Collection) -> list[np.ndarray] | None:
    """The rows of each volume in their order, and each other row by itself; or None if there is no volume."""
    if VOLUME not in collection.table.column_names or not collection.has(VOLUME).any():
        return None
    members: dict[str | int, list[int]] = {}
    for row, volume in enumerate(collection[VOLUME]):
        members.setdefault(volume or row, []).append(row)
    return [np.array(rows) for rows in members.values()]


def sample_volumes(collection: Collection, most_rows: int) -> Collection:
    """At most so many rows, or one volume, chosen by their content. Volumes are taken whole and stay in order."""
    digests = np.array([digest or "" for digest in collection[DIGEST]])
    volumes = volume_rows(collection)
    if volumes is None:
        return collection.take(np.argsort(digests, kind="stable")[:most_rows])
    volumes.sort(key=lambda rows: digests[rows[0]])
    fitting = int(np.searchsorted(np.cumsum([len(rows) for rows in volumes]), most_rows, side="right"))
    return collection.take(np.concatenate(volumes[: max(fitting, 1)]))


@dataclass(frozen=True)
class Bags:
    """The volumes among n labelled rows of m classes."""

    #: (n,) the number of each row's bag. A lone image is a bag of one.
    numbers: np.ndarray
    #: (n, m) True for each finding in the row's label. A healthy class is no finding.
    findings: np.ndarray
    #: (m,) True for the healthy classes.
    healthy: np.ndarray

    @classmethod
    def of(cls, rows: Collection, indicators: np.ndarray, healthy: np.ndarray, *, exclusive: bool) -> Self | None:
        """None if every row is to be taken at its word.

        That is so without volumes, and where the classes exclude each other and none is healthy, as modalities do:
        every frame of a CT volume is CT.

        Args:
            rows: The labelled rows.
            indicators: (n, m) their task's indicators.
            healthy: (m,) True for the healthy classes.
            exclusive: Whether each row has exactly one class.
        """
        volumes = volume_rows(rows)
        if volumes is None or (exclusive and not healthy.any()):
            return None
        numbers = np.zeros(len(rows), int)
        for number, members in enumerate(volumes):
            numbers[members] = number
        return cls(numbers, (indicators == 1) & ~healthy, healthy)

    def stand_ins(self, probabilities: np.ndarray) -> np.ndarray:
        """(n,) for each row, the row of its bag that is learned from in its place, given a model's (n, m) answers.

        A diseased volume's witnesses share all its places, so each volume and class weighs as much as it did. In a
        healthy volume, the frames that look the most diseased also take half of the places, since they are the ones
        that would give it a wrong answer.
        """
        stand_ins = np.arange(len(self.numbers))
        for rows in self._volumes():
            chosen = rows[self._likeliest(probabilities[rows], self.findings[rows[0]])]
            places = rows if self.findings[rows[0]].any() else np.setdiff1d(rows[::2], chosen)
            stand_ins[places] = np.resize(chosen, len(places))
        return stand_ins

    def true_rows(self, probabilities: np.ndarray) -> np.ndarray:
        """(n,) True for the rows that their label is true of: the witnesses, healthy frames and lone images."""
        is_true = self.findings.sum(axis=1) == 0
        is_true[self.stand_ins(probabilities)] = True
        return is_true

    def _volumes(self) -> list[np.ndarray]:
        """The rows of each bag of which a choice can be made."""
        order = np.argsort(self.numbers, kind="stable")
        ends = np.cumsum(np.bincount(self.numbers))
        return [rows for rows in np.split(order, ends[:-1]) if len(rows) > _WITNESSES]

    def _likeliest(self, probabilities: np.ndarray, findings: np.ndarray) -> np.ndarray:
        """The positions of the frames most likely to show each of a bag's `findings`, or if it has none, any."""
        if findings.any():
            scores = probabilities[:, findings]
        else:
            scores = probabilities[:, ~self.healthy].sum(axis=1, keepdims=True)
        return np.unique(np.argsort(-scores, axis=0, kind="stable")[:_WITNESSES])
