import numpy as np
import pytest
import torch
from sklearn import metrics

from duoscope import DuoscopeError
from duoscope.tasks.ordinal import Ordinal

TASK = Ordinal(["1", "2", "4", "8"])


def test_kappa_and_mean_error_are_scikit_learns():
    random = np.random.default_rng(0)
    targets = random.choice(4, 200, p=[0.5, 0.2, 0.2, 0.1])
    probabilities = TASK.probabilities(random.normal(size=(200, 4)) - np.abs(np.arange(4) - targets[:, None]))
    answers = probabilities.argmax(axis=1)
    kappa = metrics.cohen_kappa_score(targets, answers, weights="quadratic")
    found = TASK.estimates(targets, probabilities, np.arange(200))
    assert found["quadratic_kappa"].value == pytest.approx(kappa)
    assert found["mean_absolute_error"].value == pytest.approx(metrics.mean_absolute_error(2**targets, 2**answers))
    assert found["macro_auroc"].value == pytest.approx(metrics.roc_auc_score(targets, probabilities, multi_class="ovr"))
    assert TASK.score(targets, probabilities)["quadratic_kappa"] == pytest.approx(kappa)
    assert TASK.row_scores(targets, probabilities, np.zeros(200, bool)).mean() == pytest.approx(kappa)


def test_a_far_miss_costs_more_than_a_near_one_and_a_masked_grade_keeps_it_finite():
    logits = torch.tensor([[0.0, 3, 0, 0], [0, 0, 0, 3], [0, 1, -1e4, -1e4]], requires_grad=True)
    losses = TASK.loss(logits, torch.tensor([0, 0, 0]), torch.ones(4))
    losses.sum().backward()
    assert losses[1] > losses[0]
    assert losses.isfinite().all() and logits.grad.isfinite().all()


def test_the_true_probabilities_have_the_lowest_loss():
    truth = torch.tensor([0.5, 0.1, 0.3, 0.1])
    logits = truth.log().requires_grad_()
    (truth @ TASK.loss(logits.expand(4, 4), torch.arange(4), torch.ones(4))).backward()
    assert logits.grad.abs().max() < 1e-6


def test_the_expected_grade_is_in_the_grades_own_numbers_or_else_their_positions():
    probabilities = np.array([[0, 0.25, 0.75, 0]] * 2)
    answers = TASK.answers(probabilities, np.array([False, True]))
    assert answers == [{"label": "4", "grade": 3.5}, {"label": None, "grade": None}]
    assert Ordinal(["none", "mild", "moderate", "severe"]).answers(probabilities)[0]["grade"] == 1.75


def test_fine_tuning_joins_the_grades_in_an_order_that_agrees_with_both():
    assert TASK.joined(Ordinal(["2", "3"])).classes == ["1", "2", "3", "4", "8"]
    parent = Ordinal(["none", "severe"])
    assert parent.joined(Ordinal(["None", "mild", "Severe"])).classes == ["none", "mild", "severe"]
    for grades in (["severe", "none"], ["none", "mild"]):
        with pytest.raises(DuoscopeError, match=r"data\.order"):
            parent.joined(Ordinal(grades))
