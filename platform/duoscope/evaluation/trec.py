"""Retrieval measures, from trec_eval's own code."""

from typing import cast

import numpy as np
import pytrec_eval

from duoscope.data.topics import Judgments, Run
from duoscope.results.metrics import RetrievalMeasures

#: Our name for each measure to trec_eval's.
MEASURES = {
    "map": "map",
    "gmap": "gm_map",
    "rprec": "Rprec",
    "bpref": "bpref",
    "p5": "P_5",
    "p10": "P_10",
    "p20": "P_20",
}
#: GMAP is a mean of logarithms, so trec_eval takes an average precision of 0 as this.
_GMAP_FLOOR = 1e-5


class TrecEvaluator:
    """Scores runs on every judged topic: one that a run lacks counts as 0, as with `trec_eval -c`."""

    def __init__(self, judgments: Judgments, relevant_from: int = 1) -> None:
        self.topics = list(judgments)
        self._judgments = judgments
        self._evaluator = pytrec_eval.RelevanceEvaluator(judgments, set(MEASURES.values()), relevant_from)

    def by_topic(self, run: Run) -> dict[str, np.ndarray]:
        """Each measure (topics,). `gmap` holds logarithms. `judged_map` leaves unjudged items out of the run."""
        measures = self._evaluate(run)
        measures["judged_map"] = self._evaluate(self._judged_only(run))["map"]
        return measures

    def _evaluate(self, run: Run) -> dict[str, np.ndarray]:
        found = self._evaluator.evaluate({topic: hits for topic, hits in run.items() if hits})
        unanswered = dict.fromkeys(MEASURES.values(), 0.0) | {"gm_map": np.log(_GMAP_FLOOR)}
        topics = [found.get(topic, unanswered) for topic in self.topics]
        return {ours: np.array([topic[theirs] for topic in topics]) for ours, theirs in MEASURES.items()}

    def _judged_only(self, run: Run) -> Run:
        judged = {}
        for topic, grades in self._judgments.items():
            judged[topic] = {item: score for item, score in run.get(topic, {}).items() if grades.get(item, -1) >= 0}
        return judged


def summarise(by_topic: dict[str, np.ndarray]) -> RetrievalMeasures:
    """Each measure's mean over the topics, which for GMAP is geometric."""
    means = {name: float(values.mean()) for name, values in by_topic.items()}
    means["gmap"] = float(np.exp(means["gmap"]))
    return cast(RetrievalMeasures, means)
