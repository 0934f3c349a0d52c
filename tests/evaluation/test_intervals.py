"""The 95% intervals, by simulation: samples are drawn from a synthetic population whose true metrics are known."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, softmax
from sklearn import metrics

from duoscope.data.collection import DIGEST, Collection
from duoscope.evaluation.classification import score_predictions
from duoscope.models.predictions import Predictions
from duoscope.tasks.intervals import Tally, mean_estimate
from duoscope.tasks.multiclass import Multiclass
from duoscope.tasks.multilabel import Multilabel
from duoscope.tasks.ordinal import Ordinal

SAMPLES = 300
#: An interval that covers 95% of the time falls below this in 300 samples less than once in 100 times.
LEAST_COVERAGE = 0.92


@dataclass(frozen=True)
class Population:
    """Patients of one class each, and a model that is right or wrong about all of a patient's rows together."""

    patients: tuple[int, ...]
    recalls: tuple[float, ...]
    rows_each: tuple[int, ...] = (1,)
    #: The chance that a single row is wrong, whatever its patient's other rows are.
    slips: float = 0

    def draw(self, random):
        """Each row's patient and class, and the model's probabilities."""
        count = len(self.patients)
        classes = np.repeat(np.arange(count), self.patients)
        wrong = random.random(len(classes)) > np.array(self.recalls)[classes]
        patients = np.repeat(np.arange(len(classes)), random.choice(self.rows_each, len(classes)))
        wrong = wrong[patients] | (random.random(len(patients)) < self.slips)
        answers = (classes[patients] + wrong * random.integers(1, count, len(classes))[patients]) % count
        scores = random.random((len(classes), count))[patients] + np.eye(count)[answers]
        return patients, classes[patients], scores / scores.sum(axis=1, keepdims=True)

    def truth(self):
        """scikit-learn's metrics on so many patients that they are exact to about 0.01."""
        many = replace(self, patients=tuple(np.array(self.patients) * (30_000 // sum(self.patients))), rows_each=(1,))
        _, targets, probabilities = many.draw(np.random.default_rng(1))
        answers = probabilities.argmax(axis=1)
        scores = metrics.precision_recall_fscore_support(targets, answers)
        truth = {("all", "accuracy"): metrics.accuracy_score(targets, answers)}
        for metric, values in zip(("precision", "recall", "f1"), scores, strict=False):
            truth["all", f"macro_{metric}"] = values.mean()
            truth |= {(str(position), metric): value for position, value in enumerate(values)}
        for position in range(len(self.patients)):
            truth[str(position), "specificity"] = (answers[targets != position] != position).mean()
            truth[str(position), "auroc"] = metrics.roc_auc_score(targets == position, probabilities[:, position])
            precision = metrics.average_precision_score(targets == position, probabilities[:, position])
            truth[str(position), "average_precision"] = precision
        truth["all", "macro_auroc"] = np.mean([value for (_, metric), value in truth.items() if metric == "auroc"])
        return truth

    def measure(self, random):
        """Each metric of one sample, with its interval."""
        patients, targets, probabilities = self.draw(random)
        ids = [str(row) for row in range(len(targets))]
        columns = {"id": ids, DIGEST: ids, "label": targets.astype(str), "group": patients.astype(str)}
        task = Multiclass([str(position) for position in range(len(self.patients))])
        predictions = Predictions(probabilities, np.zeros(len(ids), bool))
        found = score_predictions(Collection.of(columns, "sample"), predictions, task)
        return {
            (name, metric): (values[metric], *values[f"{metric}_interval"])
            for name, values in {"all": found, **found["per_class"]}.items()
            for metric in values
            if f"{metric}_interval" in values
        }


def coverage(population, samples=SAMPLES):
    random = np.random.default_rng(0)
    truth = population.truth()
    covered = defaultdict(list)
    for _ in range(samples):
        for key, (value, low, high) in population.measure(random).items():
            assert 0 <= low <= value <= high <= 1
            covered[key].append(low <= truth[key] <= high)
    assert covered.keys() == truth.keys()
    return {key: np.mean(hits) for key, hits in covered.items()}


POPULATIONS = {
    "six rows, mostly all right": Population((3, 3), (0.9, 0.9)),
    "a class with one row": Population((20, 20, 1), (0.95, 0.9, 0.3)),
    "few large groups": Population((4, 4), (0.85, 0.85), rows_each=(20,), slips=0.02),
    "groups of unequal size": Population((8, 6, 3), (0.9, 0.7, 0.6), rows_each=(1, 2, 20)),
}


@pytest.mark.parametrize("name", POPULATIONS)
def test_every_metrics_interval_holds_its_coverage(name):
    assert {key: share for key, share in coverage(POPULATIONS[name]).items() if share < LEAST_COVERAGE} == {}


def test_large_samples_get_intervals_as_narrow_as_their_spread_allows():
    population = Population((600, 400, 300), (0.95, 0.8, 0.4))
    random = np.random.default_rng(0)
    samples = [population.measure(random) for _ in range(60)]
    ratios = []
    for key in samples[0]:
        values, lows, highs = np.array([sample[key] for sample in samples]).T
        ratios.append((highs - lows).mean() / (2 * 1.96 * values.std(ddof=1)))
    # The classes' sizes are fixed here and the intervals do not assume so, which widens those of precision.
    assert np.median(ratios) < 1.25
    assert max(ratios) < 1.6


@pytest.mark.parametrize(("hits", "rows"), [(6, 6), (1, 1), (0, 4), (17, 20), (900, 1000)])
def test_independent_rows_get_clopper_and_pearsons_interval(hits, rows):
    found = mean_estimate(Tally.of(np.arange(rows) < hits, np.arange(rows)))
    assert found.interval == pytest.approx(list(stats.binomtest(hits, rows).proportion_ci()))


@pytest.mark.parametrize(("topics", "most_width"), [(3, 1), (10, 0.6), (400, 0.06)])
def test_maps_interval_holds_its_coverage(topics, most_width):
    """Average precision is near 1 on most topics, and near 0 on a few."""
    random = np.random.default_rng(0)
    precisions = random.beta(0.9, 0.1, (400, topics))
    _, lows, highs = np.array([mean_estimate(Tally.of(sample, np.arange(topics))) for sample in precisions]).T
    assert np.mean((lows <= 0.9) & (highs >= 0.9)) >= 0.93
    assert np.mean(highs - lows) < most_width


def grades(random, patients, noise):
    """Five grades, and a model that sees them through noise."""
    targets = random.choice(5, patients, p=[0.4, 0.2, 0.2, 0.15, 0.05])
    seen = targets + random.normal(0, noise, patients)
    return Ordinal(list("01234")), targets, softmax(-np.square(np.arange(5) - seen[:, None]), axis=1)


def findings(random, patients, noise):
    """Three findings, common to rare, and a model that sees them through noise."""
    targets = (random.random((patients, 3)) < [0.4, 0.2, 0.08]).astype(np.int8)
    return Multilabel(list("abc")), targets, expit(targets + random.normal(0, noise, targets.shape))


@pytest.mark.parametrize("draw", [grades, findings])
@pytest.mark.parametrize(("patients", "noise"), [(12, 0.4), (150, 0.8)])
def test_each_tasks_own_intervals_hold_their_coverage(draw, patients, noise):
    """Each patient has two rows that are alike."""
    random = np.random.default_rng(0)
    task, targets, probabilities = draw(random, 50_000, noise)
    truth = task.estimates(targets, probabilities, np.arange(len(targets)))
    groups = np.arange(patients).repeat(2)
    covered = defaultdict(list)
    for _ in range(SAMPLES):
        _, targets, probabilities = draw(random, patients, noise)
        for key, found in task.estimates(targets[groups], probabilities[groups], groups).items():
            covered[key].append(found is None or found.low <= truth[key].value <= found.high)
    assert min(np.mean(covered[key]) for key in task.headlines[:2]) >= LEAST_COVERAGE
