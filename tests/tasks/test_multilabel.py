import json

import numpy as np
import pytest
import torch
from scipy.special import expit
from sklearn import metrics

from duoscope.tasks import load_task
from duoscope.tasks.multilabel import Multilabel

TASK = Multilabel(["drusen", "glaucoma", "myopia"])


def sample(rows, seed=0):
    """True logits, and targets drawn from them, of which a tenth are unknown."""
    random = np.random.default_rng(seed)
    logits = random.normal([0, -2, -3], 2, (rows, 3))
    targets = (random.random(logits.shape) < expit(logits)).astype(np.int8)
    return logits, np.where(random.random(logits.shape) < 0.1, -1, targets)


def test_scores_are_scikit_learns_on_the_known_cells():
    logits, targets = sample(300)
    probabilities = TASK.probabilities(logits).round(1)  # with ties
    known = [(truth[truth >= 0], column[truth >= 0]) for truth, column in zip(targets.T, probabilities.T, strict=True)]
    found = TASK.score(targets, probabilities)
    assert found["macro_auroc"] == pytest.approx(np.mean([metrics.roc_auc_score(*pair) for pair in known]))
    precisions = [metrics.average_precision_score(*pair) for pair in known]
    assert found["macro_average_precision"] == pytest.approx(np.mean(precisions))
    assert found["macro_f1"] == pytest.approx(np.mean([metrics.f1_score(truth, p >= 0.5) for truth, p in known]))
    assert TASK.row_scores(targets, probabilities, np.zeros(300, bool)).mean() == pytest.approx(found["macro_auroc"])


def test_an_unknown_finding_adds_no_loss_and_no_gradient():
    logits = torch.tensor([[2.0, -1.0, 5.0]], requires_grad=True)
    loss = TASK.loss(logits, torch.tensor([[1, 0, -1]]), torch.tensor([2.0, 3.0, 4.0]))
    loss.sum().backward()
    assert loss.item() == pytest.approx(-(2 * np.log(expit(2)) + np.log(expit(1))) / 3)
    assert logits.grad[0, 2] == 0


def test_calibration_undoes_a_distortion_and_thresholds_come_near_the_best_f1():
    logits, targets = sample(3000)
    task, temperature = TASK.calibrated(3 * logits + [0, 2, 4], targets)
    task = load_task(task.classes, json.loads(json.dumps(task.stored())))

    logits, targets = sample(3000, seed=1)
    probabilities = task.probabilities(3 * logits + [0, 2, 4], temperature)
    assert np.abs(probabilities - expit(logits)).mean() < 0.02
    known = targets[:, 2] >= 0
    truth = targets[known, 2]
    precision, recall, _ = metrics.precision_recall_curve(truth, probabilities[known, 2])
    best = (2 * precision * recall / np.maximum(precision + recall, 1e-9)).max()
    assert metrics.f1_score(truth, task.decide(probabilities)[known, 2]) > best - 0.03


def test_fine_tuning_keeps_the_calibration_of_a_finding_that_the_site_did_not_read():
    parent = Multilabel(["myopia"], thresholds=[0.2], slopes=[2.0], offsets=[-1.0])
    logits, targets = sample(200)
    targets[:, 2] = -1
    task, _ = parent.joined(Multilabel(["glaucoma", "drusen", "Myopia"])).calibrated(logits, targets)
    assert task.classes == TASK.classes
    assert (task.thresholds[2], task.slopes[2], task.offsets[2]) == (0.2, 2.0, -1.0)
    assert task.slopes[0] != 1


def test_an_answer_lists_its_findings_and_an_abstention_is_not_an_empty_list():
    probabilities = np.array([[0.6, 0.1, 0.9], [0.1, 0.1, 0.1], [0.9, 0.9, 0.9]])
    answers = TASK.answers(probabilities, np.array([False, False, True]))
    assert [answer["labels"] for answer in answers] == [["myopia", "drusen"], [], None]
    assert {answer["label"] for answer in answers} == {None}
