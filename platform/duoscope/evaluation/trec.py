"""Retrieval measures, from trec_eval's own code."""

import numpy as np
import pytrec_eval

from duoscope.data.topics import Judgments, Run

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
_GMAP_FLOOR = 1e-5


class TrecEvaluator:
    """Scores runs on every judged topic: one that a run lacks counts as 0, as with `trec_eval -c`."""

    def __init__(self, judgments: Judgments, relevant_from: int = 1) -> None:
        self.topics = list(judgments)
        self._judgments = judgments
        self._evaluator = pytrec_eval.RelevanceEvaluator(judgments, set(MEASURES.values()), relevant_from)

    def by_topic(self, run: Run) -> dict[str, np.ndarray]:
        """Each measure (topics,). `gmap` holds logarithms. `judged_map` leaves unjudged items out of the run."""

        def evaluate(hits: Run) -> list[dict[str, float]]:
            found = self._evaluator.evaluate({topic: items for topic, items in hits.items() if items})
            return [found.get(topic, {"gm_map": np.log(_GMAP_FLOOR)}) for topic in self.topics]

        found = evaluate(run)
        values = {ours: np.array([topic.get(theirs, 0.0) for topic in found]) for ours, theirs in MEASURES.items()}
        judged = {
            topic: {item: score for item, score in run.get(topic, {}).items() if grades.get(item, -1) >= 0}
            for topic, grades in self._judgments.items()
        }
        return values | {"judged_map": np.array([topic.get("map", 0.0) for topic in evaluate(judged)])}


def summarise(by_topic: dict[str, np.ndarray]) -> dict[str, float]:
    means = {name: float(values.mean()) for name, values in by_topic.items()}
    return means | {"gmap": float(np.exp(means["gmap"]))}
