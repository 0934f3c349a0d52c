"""Against scikit-learn's metrics."""

import numpy as np
import pytest
from sklearn import metrics

from duoscope.data.collection import DIGEST, Collection
from duoscope.evaluation.classification import score_predictions
from duoscope.models.predictions import Predictions
from duoscope.tasks.multiclass import Multiclass

CLASSES = ["a", "b", "c"]


def score(labels, probabilities, unfamiliar=None, groups=None, by=()):
    ids = [str(row) for row in range(len(labels))]
    rows = Collection.of({"id": ids, DIGEST: ids, "label": list(labels), "group": groups or [None] * len(ids)}, "it")
    unfamiliar = np.zeros(len(labels), bool) if unfamiliar is None else np.array(unfamiliar)
    return score_predictions(rows, Predictions(np.array(probabilities), unfamiliar), Multiclass(CLASSES), by)


def test_metrics_are_scikit_learns():
    random = np.random.default_rng(0)
    targets = random.choice(3, 300, p=[0.6, 0.3, 0.1])
    probabilities = (random.dirichlet(np.ones(3), 300) * 0.7 + 0.3 * np.eye(3)[targets]).round(1)  # with ties
    answers, found = probabilities.argmax(axis=1), score(np.array(CLASSES)[targets], probabilities)
    assert found["accuracy"] == pytest.approx(metrics.accuracy_score(targets, answers))
    assert found["macro_f1"] == pytest.approx(metrics.f1_score(targets, answers, average="macro"))
    assert found["macro_precision"] == pytest.approx(metrics.precision_score(targets, answers, average="macro"))
    assert found["macro_recall"] == pytest.approx(metrics.recall_score(targets, answers, average="macro"))
    assert np.array(found["confusion"])[:, :3].tolist() == metrics.confusion_matrix(targets, answers).tolist()
    for target, ours in enumerate(found["per_class"].values()):
        truth, called = targets == target, answers == target
        assert ours["precision"] == pytest.approx(metrics.precision_score(truth, called))
        assert ours["recall"] == pytest.approx(metrics.recall_score(truth, called))
        assert ours["average_precision"] == pytest.approx(
            metrics.average_precision_score(truth, probabilities[:, target])
        )
        assert ours["f1"] == pytest.approx(metrics.f1_score(truth, called))
        assert ours["specificity"] == pytest.approx(metrics.recall_score(~truth, ~called))
        assert ours["auroc"] == pytest.approx(metrics.roc_auc_score(truth, probabilities[:, target]))


def test_intervals_count_groups_not_rows():
    labels, probabilities = "a" * 200 + "b" * 200, [[1, 0, 0]] * 400
    by_row = np.ptp(score(labels, probabilities)["accuracy_interval"])
    by_group = np.ptp(score(labels, probabilities, groups=[str(row // 25) for row in range(400)])["accuracy_interval"])
    assert by_row == pytest.approx(2 * 1.96 * np.sqrt(0.25 / 400), rel=0.15)
    assert by_group == pytest.approx(2 * 1.96 * np.sqrt(0.25 / 16), rel=0.2)


def test_unfamiliar_rows_and_unknown_labels_count_against_accuracy():
    found = score("aAaz", [[1, 0, 0]] * 4, [False, False, True, False], by=["label"])
    assert (found["accuracy"], found["forced_accuracy"], found["coverage"]) == (0.5, 0.75, 0.75)
    assert found["by"]["label"]["a"] == {"rows": 2, "accuracy": 0.5}
    assert found["unknown_labels"] == {"z": 1}


def test_an_abstention_is_no_true_negative():
    found = score("abbbb", [[1, 0, 0]] + [[0, 1, 0]] * 4, [False, False, True, True, True])
    assert found["per_class"]["a"]["specificity"] == 0.25


def test_six_right_answers_are_no_proof_of_perfection():
    found = score("aaabbc", np.eye(3)[[0, 0, 0, 1, 1, 2]])
    assert found["accuracy_interval"] == pytest.approx([0.025 ** (1 / 6), 1])
    assert found["per_class"]["c"]["recall_interval"] == pytest.approx([0.025, 1])
    assert found["macro_f1_interval"][0] < 0.6


def test_it_says_whether_the_rows_have_named_groups():
    assert not score("ab", np.eye(3)[:2])["named_groups"]
    assert score("ab", np.eye(3)[:2], groups=["patient", None])["named_groups"]
