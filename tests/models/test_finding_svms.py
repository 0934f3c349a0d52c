"""An SVM for each finding, and the combiners over them."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.svm import SVC

from duoscope.classify.ensemble import Ensemble
from duoscope.classify.labels import Labels, strata
from duoscope.classify.svm.distances import rbf
from duoscope.classify.svm.findings import FindingsProblem
from duoscope.data.vectors import Vectors
from duoscope.storage.model_format import ModelReader, ModelWriter

ROWS = 240
SHARES = [0.4, 0.15, 0.3]


def draw(seed):
    """Feature `a` shows the first finding and `b` the second. Nothing shows the third."""
    random = np.random.default_rng(seed)
    targets = (random.random((ROWS, 3)) < SHARES).astype(np.int8)
    vectors = Vectors({}, {}, ROWS)
    for finding, name in enumerate("ab"):
        values = random.normal(size=(ROWS, 3)) + 2 * targets[:, [finding]]
        vectors.add(name, values.astype(np.float32), np.ones(ROWS, bool))
    return vectors, targets


def labels_of(targets):
    return Labels(targets, np.arange(len(targets)) % 3, np.ones(len(targets), bool))


def test_each_svm_is_libsvms_on_the_rows_where_its_finding_is_known():
    vectors, targets = draw(0)
    targets[::4, 0] = -1
    problem = FindingsProblem([vectors.matrices["a"]], labels_of(targets))
    kernel = rbf(problem.distances, 0.1)
    svms, _ = problem.fit(0.1, 2.0)
    areas = []
    for finding, own in enumerate(targets.T):
        known = own >= 0
        balanced = {side: known.sum() / 2 / (own == side).sum() for side in (0, 1)}
        oracle = SVC(C=2.0, kernel="precomputed", class_weight=balanced).fit(kernel[known][:, known], own[known])
        found = kernel @ svms.coefficients[finding] + svms.intercepts[finding]
        np.testing.assert_allclose(found, oracle.decision_function(kernel[:, known]), atol=0.02)

        held_out = known & (problem.folds == 0)
        training = known & ~held_out
        oracle.fit(kernel[training][:, training], own[training])
        areas.append(roc_auc_score(own[held_out], oracle.decision_function(kernel[held_out][:, training])))
    assert problem.cross_validate(0.1, [2.0], [0])[0, 0] == pytest.approx(np.mean(areas), abs=0.02)


@pytest.mark.parametrize(("system", "approximate"), [("mlr", False), ("product", False), ("mlr", True)])
def test_each_finding_is_calibrated_and_weighs_the_feature_that_shows_it(system, approximate, tmp_path):
    vectors, targets = draw(1)
    targets[::2, 0] = -1  # taken for absent, these would halve its probabilities
    labels = labels_of(targets)
    ensemble = Ensemble.prepare(["A", "B", "C"], system, {"a": "image", "b": "image"}, vectors, targets)
    ensemble.fit(dict.fromkeys(ensemble.machines, (1.0, 1.0)), labels, labels.sample(60, 2) if approximate else None)
    writer = ModelWriter(tmp_path)
    ensemble.save(writer)
    writer.finish("pipeline", {})
    ensemble = Ensemble.load(ModelReader(tmp_path))

    new_vectors, new_targets = draw(2)
    probabilities = ensemble.combine(ensemble.votes(new_vectors), ensemble.cases(new_vectors), system)
    assert min(roc_auc_score(new_targets[:, :2], probabilities[:, :2], average=None)) > 0.95
    np.testing.assert_allclose(probabilities.mean(axis=0), new_targets.mean(axis=0), atol=0.07)
    assert probabilities[:, 2].std() < 0.1
    assert ensemble.combiners["mlr", "image"].weights[:2].argmax(axis=1).tolist() == [0, 1]


def test_a_rows_stratum_is_its_rarest_finding():
    assert strata(np.array([[1, 0], [1, 1], [0, -1], [1, -1]])).tolist() == [0, 1, 2, 0]
