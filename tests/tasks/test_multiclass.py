import numpy as np
import pytest
from sklearn.metrics import accuracy_score, f1_score

from duoscope.data.collection import Collection
from duoscope.tasks.multiclass import Multiclass

TASK = Multiclass(["CNV", "DME", "NORMAL"])


def test_an_abstention_has_no_label_and_is_never_right():
    rows = Collection.of({"id": list("abcd"), "label": ["cnv", "DME", "NORMAL", "other"]}, "rows")
    probabilities = TASK.probabilities(np.array([[2, 0, 0], [0, 0, 1], [0, 0, 3], [1, 0, 0]]))
    decisions = TASK.decide(probabilities, abstain=np.array([False, False, True, True]))
    assert [answer["label"] for answer in TASK.answers(probabilities, decisions < 0)] == ["CNV", "NORMAL", None, None]
    assert TASK.is_right(TASK.targets(rows), decisions).tolist() == [True, False, False, False]


def test_class_weights_make_up_for_imbalance():
    assert TASK.class_weights(np.array([0, 0, 0, 0, 1])).tolist() == [1, 4, 1]


@pytest.mark.parametrize("classes_present", [2, 3])
def test_scores_are_scikit_learns(classes_present):
    random = np.random.default_rng(0)
    targets = random.integers(classes_present, size=50)
    probabilities = random.random((50, 3))
    decisions = probabilities.argmax(axis=1)
    assert TASK.score(targets, probabilities) == {
        "accuracy": accuracy_score(targets, decisions),
        "macro_f1": f1_score(targets, decisions, average="macro"),
    }
