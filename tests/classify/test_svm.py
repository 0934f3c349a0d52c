"""Against libsvm, through scikit-learn."""

import numpy as np
import pytest
from scipy import sparse
from scipy.special import logit
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.svm import SVC

from duoscope.classify.labels import Labels
from duoscope.classify.svm.coupling import couple, fit_sigmoids
from duoscope.classify.svm.distances import Scaler, squared_distances
from duoscope.classify.svm.machine import SvmProblem
from duoscope.classify.svm.nystroem import fit_nystroem
from duoscope.classify.svm.selection import SvmSearch, best_setting


def problem(blocks, targets, folds):
    return SvmProblem(blocks, Labels(targets, folds, np.ones(len(targets), bool)))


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
    svm, _ = problem([vectors], targets, folds).fit(gamma, cost)
    expected = SVC(C=cost, gamma=gamma, decision_function_shape="ovo").fit(vectors, targets).decision_function(test)
    expected = -expected[:, None] if expected.ndim == 1 else expected  # scikit-learn flips the sign for two classes
    np.testing.assert_allclose(svm.decisions(squared_distances(test, vectors)), expected, atol=5e-3)


def test_cross_validation_scores_are_grid_searchs(digits):
    vectors, targets, folds, _ = digits
    costs = [0.3, 3, 30]
    search = GridSearchCV(SVC(), {"gamma": [0.5], "C": costs}, cv=PredefinedSplit(folds), refit=False)
    expected = search.fit(vectors, targets).cv_results_["mean_test_score"]
    assert problem([vectors], targets, folds).cross_validate(0.5, costs, range(5)).mean(axis=0) == pytest.approx(
        expected, abs=1.5 / len(targets)
    )


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_probabilities_are_close_to_libsvms(digits):
    vectors, targets, folds, test = digits
    libsvm = SVC(C=3, gamma=0.5, probability=True, random_state=0).fit(vectors, targets)
    expected, distances = libsvm.predict_proba(test), squared_distances(test, vectors)
    svm, _ = problem([vectors], targets, folds).fit(0.5, 3)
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
    whole = problem([vectors], targets, folds).distances
    np.testing.assert_allclose(2 * problem(halves, targets, folds).distances, whole, atol=1e-5)


def test_identical_rows_and_a_fold_without_a_class_are_survived():
    targets, folds = np.array([0] * 6 + [1] * 6 + [2]), np.arange(13) % 3
    _, probabilities = problem([np.zeros((13, 4), np.float32)], targets, folds).fit(1, 10)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)


def searched(one, gammas, costs, refine):
    search, fits = SvmSearch("it", gammas, costs, one.scored_folds, refine), 0
    while trials := search.next_round():
        for trial in trials:
            search.record(trial, one.cross_validate(trial.gamma, trial.costs, trial.folds))
            fits += len(trial.costs) * len(trial.folds)
    return search.surface, fits


def test_refining_finds_the_best_of_a_wide_grid_from_a_start_that_misses_it(digits):
    one = problem([digits[0]], *digits[1:3])
    wide, all_fits = searched(one, 2.0 ** np.arange(-8, 7), 2.0 ** np.arange(-6, 13), refine=False)
    found, fits = searched(one, [8, 16], [0.125, 0.5], refine=True)
    assert best_setting(found)[0] < 8, "it went past the edge"
    assert found[best_setting(found)] >= wide[best_setting(wide)] - 0.01
    assert None in found.values(), "poor settings were dropped"
    assert fits < all_fits / 4


def test_the_approximation_is_kernel_ridge_on_its_landmarks_and_nearly_as_accurate(digits):
    from sklearn.linear_model import Ridge
    from sklearn.metrics.pairwise import rbf_kernel

    vectors, targets, folds, test = digits
    labels = Labels(targets, folds, np.ones(len(targets), bool))
    landmarks = labels.sample(150)
    svm, held_out = fit_nystroem([vectors], labels, landmarks, 0.5, 3)
    exact = problem([vectors], targets, folds).fit(0.5, 3)[1]
    assert (held_out.argmax(axis=1) == targets).mean() > (exact.argmax(axis=1) == targets).mean() - 0.02

    inverse_root = np.linalg.inv(np.linalg.cholesky(rbf_kernel(vectors[landmarks].astype(float), gamma=0.5))).T

    def mapped(rows):
        return np.pad(rbf_kernel(rows, vectors[landmarks], 0.5) @ inverse_root, [(0, 0), (0, 1)], constant_values=1)

    wanted, weights = 2 * np.eye(targets.max() + 1)[targets] - 1, np.bincount(targets)[targets] ** -0.5
    weights *= (len(targets) / len(svm.classes)) ** 0.5
    scores = Ridge(1 / 3, fit_intercept=False).fit(mapped(vectors), wanted, weights).predict(mapped(test))
    ours = svm.decisions(squared_distances(test, vectors[landmarks]))[:, 0]
    np.testing.assert_allclose(ours, scores[:, 0] - scores[:, 1], atol=5e-3)
