"""Several requests through a model at once. Each ends in its own answer or its own error."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from duoscope.config.search import SearchOptions
from duoscope.features.base import Picture
from duoscope.models.base import Model, Predictions
from duoscope.models.pipeline import Pipeline
from duoscope.search.evidence import Source


@dataclass
class Task:
    """A request, decoded: a row for each image, or one for a text alone; none for a search by item."""

    model: Model
    ids: list[str]
    pictures: list[Picture | None]
    texts: list[str]
    #: None to classify.
    search: SearchOptions | None = None


def answer_all(tasks: Sequence[Task]) -> list[Any]:
    """Each task's answer, or the exception that is its own."""
    answers: list[Any] = []
    for _, same_version in itertools.groupby(tasks, lambda task: task.model):
        together = list(same_version)
        try:
            answers += _answer(together)
        except Exception as error:
            answers += [error] if len(together) == 1 else [answer_all([task])[0] for task in together]
    return answers


def _answer(tasks: list[Task]) -> list[Any]:
    model = tasks[0].model
    pictures = [picture for task in tasks for picture in task.pictures]
    texts = [text for task in tasks for text in task.texts]
    spans = np.split(np.arange(len(texts)), np.cumsum([len(task.texts) for task in tasks])[:-1])
    if isinstance(model, Pipeline):
        vectors, votes = model.encode(pictures, texts), {}
        if ensemble := model.ensemble:  # a search with images seldom needs the class of its words
            needed = [task for task in tasks if not (task.search and any(task.pictures))]
            names = [name for name, part in ensemble.parts.items() if part == "image" or needed]
            votes = ensemble.votes(vectors.only(names), names)
    else:
        found = model.predict(pictures, texts)

    def finish(task: Task, rows: np.ndarray) -> Any:
        if not isinstance(model, Pipeline):
            own = Predictions(found.probabilities[rows], found.unfamiliar[rows])
        else:
            source, its_votes = Source(vectors.take(rows), task.texts), {name: v[rows] for name, v in votes.items()}
            if task.search:
                query = (
                    model.query_of(source, task.search, its_votes) if len(rows) else model.query_of(None, task.search)
                )
                return query.answer(task.search)
            own = model.predict_vectors(source.vectors, its_votes)
        return model.completed(model.answers(task.ids, own), any(task.pictures))

    answers = []
    for task, rows in zip(tasks, spans, strict=True):
        try:
            answers.append(finish(task, rows))
        except Exception as error:  # such as a filter on a column that there is not
            answers.append(error)
    return answers
