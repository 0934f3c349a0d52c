"""Scoring a volume that is labelled as a whole as one item, by the answer that `classify` gives it."""

import numpy as np

from duoscope.data.bags import volume_rows
from duoscope.data.collection import Collection
from duoscope.models.base import Model
from duoscope.models.predictions import Predictions
from duoscope.models.volumes import decide_volume


def first_frames(items: Collection) -> Collection:
    """The items with each volume's first frame standing for it."""
    volumes = volume_rows(items)
    return items if volumes is None else items.take(np.array([rows[0] for rows in volumes]))


def by_volume(model: Model, items: Collection, predictions: Predictions) -> tuple[Collection, Predictions]:
    """The `first_frames` of `items` and the prediction for each. Without volumes, both are as they were given.

    Scored frame by frame, every healthy frame of a diseased volume that was rightly called healthy would be a mistake.
    """
    volumes = volume_rows(items)
    if volumes is None:
        return items, predictions
    task = model.task
    decided = [
        frames if len(frames.unfamiliar) == 1 else decide_volume(frames, task, model.healthy).prediction
        for frames in map(predictions.take, volumes)
    ]
    return first_frames(items), Predictions.concatenate(decided)
