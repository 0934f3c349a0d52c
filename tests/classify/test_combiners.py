import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import LinearRegression

from duoscope.classify.mlr import Mlr
from duoscope.classify.product import Product
from duoscope.tasks.calibration import fit_temperature

RANDOM = np.random.default_rng(0)
TARGETS, FOLDS = RANDOM.integers(0, 3, 3000), RANDOM.integers(0, 5, 3000)


def posterior(separation):
    """The exact class probabilities given one noisy look at the class."""
    return softmax(separation * (separation * np.eye(3)[TARGETS] + RANDOM.normal(size=(3000, 3))), axis=1)


VOTES = np.stack([posterior(1.5), posterior(1), RANDOM.dirichlet(np.ones(3), 3000)], axis=2)


def test_mlr_is_a_non_negative_regression_for_each_class():
    mlr, _ = Mlr.fit(VOTES, TARGETS, FOLDS)
    for target in range(3):
        expected = LinearRegression(positive=True, fit_intercept=False).fit(VOTES[:, target], target == TARGETS)
        np.testing.assert_allclose(mlr.weights[target], expected.coef_, atol=1e-8)
    responses = np.einsum("nmk,mk->nm", VOTES, mlr.weights)
    np.testing.assert_array_equal(mlr.probabilities(VOTES).argmax(axis=1), responses.argmax(axis=1))


def test_the_product_finds_bayes_rule_for_independent_evidence():
    product, _ = Product.fit(VOTES, TARGETS, FOLDS)
    assert product.weights == pytest.approx([1, 1, 0], abs=0.1)


@pytest.mark.parametrize("combiner", [Mlr, Product])
def test_probabilities_are_calibrated_and_out_of_fold(combiner):
    _, probabilities = combiner.fit(VOTES, TARGETS, FOLDS)
    assert probabilities.max(axis=1).mean() == pytest.approx((probabilities.argmax(axis=1) == TARGETS).mean(), abs=0.03)
    _, relabelled = combiner.fit(VOTES, np.where(FOLDS == 0, 0, TARGETS), FOLDS)
    np.testing.assert_array_equal(relabelled[FOLDS == 0].argmax(axis=1), probabilities[FOLDS == 0].argmax(axis=1))


def test_the_temperature_undoes_overconfidence():
    assert fit_temperature(3 * np.log(VOTES[:, :, 0]), TARGETS) == pytest.approx(3, rel=0.1)
