"""The search of C and gamma, against GridSearchCV(SVC(), n_jobs=-1) on the same vectors, grid and folds.

Our side includes Ray Tune and the start of its actors, but not the start of Ray.
"""

from typing import Any

import numpy as np
from harness import parser, report, scratch_workspace, timed
from scipy import sparse
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.svm import SVC

from duoscope.classify.distances import Scaler
from duoscope.classify.selection import Surface
from duoscope.classify.svm import SvmProblem
from duoscope.cluster.extract import fill_cache
from duoscope.cluster.runtime import runtime
from duoscope.data.images import Preprocessing
from duoscope.data.reading import load_collection
from duoscope.data.splits import SplitRecord, assign_splits
from duoscope.features.extraction import Extraction
from duoscope.features.registry import feature_class
from duoscope.schema.space import fill_svm_grid
from duoscope.workflows.classifier import Training
from duoscope.workflows.jobs import make_job


def problems_of(job: Any) -> dict[str, SvmProblem]:
    collection = assign_splits(load_collection(job.data), job.data, SplitRecord())
    collection = collection.where(collection.in_split("train"))
    training = Training(collection, job)
    features = [feature_class(name).configure(name, job) for name in job.features]
    fill_cache(extraction := Extraction(collection, features, Preprocessing()))
    vectors = extraction.vectors([extraction.fit(feature, training.mask, job.seed) for feature in features])
    return {
        name: SvmProblem([Scaler.fit(matrix)(matrix)], training.targets, training.folds)
        for name, matrix in vectors.take(training.rows).matrices.items()
    }


def grid_search(problem: SvmProblem, gammas: list[float], costs: list[float]) -> Surface:
    [vectors] = problem.blocks
    if sparse.issparse(vectors):  # libsvm takes 32-bit indices only
        vectors = sparse.csr_array((vectors.data, *sparse.safely_cast_index_arrays(vectors)), vectors.shape)
    grid = {"gamma": gammas, "C": costs}
    search = GridSearchCV(SVC(), grid, cv=PredefinedSplit(problem.folds), n_jobs=-1, refit=False)
    results = search.fit(vectors, problem.targets).cv_results_
    return {(p["gamma"], p["C"]): score for p, score in zip(results["params"], results["mean_test_score"], strict=True)}


def main() -> None:
    options = parser(__doc__, "figures/figures-masked.csv")
    options.add_argument("--features", default="paper,default")
    arguments = options.parse_args()
    job: Any = make_job({"name": "benchmark", "data": arguments.data, "features": arguments.features})
    svm: Any = fill_svm_grid(job.svm)

    with scratch_workspace(), runtime():
        from duoscope.cluster.svm_search import search_svms

        problems = problems_of(job)
        ours, found = timed(lambda: search_svms(problems, svm.gamma, svm.C, lambda *_: None))
    theirs, expected = timed(lambda: {name: grid_search(one, svm.gamma, svm.C) for name, one in problems.items()})

    differences = np.array([found[name][key] - score for name in expected for key, score in expected[name].items()])
    results = {
        "ratio": theirs / ours,
        "ours_seconds": ours,
        "grid_search_seconds": theirs,
        "scores": len(differences),
        "scores_equal": int((np.abs(differences) < 1e-9).sum()),
        "largest_difference": float(np.abs(differences).max()),
        "features": list(problems),
    }
    report(results, arguments.json)


if __name__ == "__main__":
    main()
