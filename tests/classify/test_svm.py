"""Against libsvm, through scikit-learn."""

import numpy as np
import pytest
from scipy import sparse
from scipy.special import logit
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.svm import SVC

from duoscope.classify.coupling import couple, fit_sigmoids
from duoscope.classify.distances import Scaler, squared_distances
from duoscope.classify.svm import SvmProblem


@pytest.fixture(scope="module", params=[2, 6], ids=lambda classes: f"{classes} classes")
def digits(request):
    """Noisy digits, so that the classes overlap: training rows sorted by class, their folds, and test rows."""
    vectors, targets = load_digits(n_class=request.param, return_X_y=True)
    random = np.random.default_rng(0)
    vectors = vectors + random.normal(0, 9, vectors.shape)
    vectors = Scaler.fit(vectors)(vectors).astype(np.float32)
    order = 100 + np.argsort(targets[100:], kind="stable")
    return vectors[order], targets[order], random.integers(0, 5, len(order)), vectors[:100]


@pytest.mark.parametrize(("gamma", "cost"), [(0.1, 0.01), (1, 1), (0.25, 100), (8, 10)])
def test_decision_values_are_libsvms(digits, gamma, cost):
    vectors, targets, folds, test = digits
    svm, _ = SvmProblem([vectors], targets, folds).fit(gamma, cost)
    expected = SVC(C=cost, gamma=gamma, decision_function_shape="ovo").fit(vectors, targets).decision_function(test)
    expected = -expected[:, None] if expected.ndim == 1 else expected  # scikit-learn flips the sign for two classes
    np.testing.assert_allclose(svm.decisions(squared_distances(test, vectors)), expected, atol=5e-3)


def test_cross_validation_scores_are_grid_searchs(digits):
    vectors, targets, folds, _ = digits
    costs = [30, 0.3, 3]
    search = GridSearchCV(SVC(), {"gamma": [0.5], "C": costs}, cv=PredefinedSplit(folds), refit=False)
    expected = search.fit(vectors, targets).cv_results_["mean_test_score"]
    assert SvmProblem([vectors], targets, folds).cross_validate(0.5, costs) == pytest.approx(
        expected, abs=1.5 / len(targets)
    )


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_probabilities_are_close_to_libsvms(digits):
    vectors, targets, folds, test = digits
    libsvm = SVC(C=3, gamma=0.5, probability=True, random_state=0).fit(vectors, targets)
    expected, distances = libsvm.predict_proba(test), squared_distances(test, vectors)
    svm, _ = SvmProblem([vectors], targets, folds).fit(0.5, 3)
    # Each fits its sigmoids on its own folds.
    assert np.abs(svm.probabilities(distances) - expected).mean() < 0.012
    # Given libsvm's sigmoids, all that is left is the tolerance at which it stops coupling.
    svm.sigmoids = -np.stack([libsvm._probA, libsvm._probB])
    np.testing.assert_allclose(svm.probabilities(distances), expected, atol=0.006)


def test_coupling_recovers_consistent_pairs():
    truth = np.random.default_rng(0).dirichlet(np.ones(7), 20)
    first, second = np.triu_indices(7, 1)
    decisions = logit(truth[:, first] / (truth[:, first] + truth[:, second]))
    np.testing.assert_allclose(couple(decisions, np.array([np.ones(21), np.zeros(21)]), 7), truth, atol=1e-8)


def test_a_sigmoid_is_logistic_regression_when_rows_are_many():
    random = np.random.default_rng(0)
    targets = (random.random(20_000) < 0.3).astype(int)
    decisions = random.normal(1 - 2 * targets, 1.5)[:, None]
    expected = LogisticRegression(C=1e9).fit(decisions, targets == 0)
    assert fit_sigmoids(decisions, targets, 2)[:, 0] == pytest.approx(
        [*expected.coef_[0], *expected.intercept_], abs=5e-3
    )


def test_sparse_and_concatenated_features_are_the_plain_ones(digits):
    vectors, targets, folds, _ = digits
    halves = [sparse.csr_array(vectors[:, :30]), vectors[:, 30:]]
    whole = SvmProblem([vectors], targets, folds).distances
    np.testing.assert_allclose(2 * SvmProblem(halves, targets, folds).distances, whole, atol=1e-5)


def test_identical_rows_and_a_fold_without_a_class_are_survived():
    targets, folds = np.array([0] * 6 + [1] * 6 + [2]), np.arange(13) % 3
    _, probabilities = SvmProblem([np.zeros((13, 4), np.float32)], targets, folds).fit(1, 10)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
