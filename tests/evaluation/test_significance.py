import numpy as np
import pytest
from scipy import stats

from duoscope.evaluation.significance import holm, paired_p


@pytest.mark.parametrize("count", [9, 16])
def test_the_randomisation_test_is_scipys(count):
    differences = np.random.default_rng(count).normal(0.4, 1, count)
    expected = stats.permutation_test([differences], np.mean, permutation_type="samples", n_resamples=np.inf).pvalue
    assert paired_p(differences, np.arange(count)) == pytest.approx(expected, abs=1e-9 if count < 13 else 0.015)


def test_right_and_wrong_answers_give_mcnemars_exact_test():
    differences = np.repeat([1.0, -1.0, 0.0], [40, 25, 5000])
    assert paired_p(differences, np.arange(5065)) == pytest.approx(stats.binomtest(25, 65).pvalue, abs=0.01)


def test_a_group_counts_as_one_case():
    assert paired_p(np.ones(30), np.arange(30) // 10) == 0.25


def test_holms_correction():
    assert holm({"a": 0.04, "b": 0.01, "c": 0.03, "d": 0.9}) == pytest.approx(
        {"a": 0.09, "b": 0.04, "c": 0.09, "d": 0.9}
    )
