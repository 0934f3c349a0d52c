"""The search of C and gamma, against GridSearchCV(SVC(), n_jobs=-1) on the same vectors and folds.

`ratio`: both search the same 5 x 5 grid. `default_ratio`: our default search, against libsvm's usual 11 x 10 grid.
Our side includes Ray Tune and the start of its actors, but not the start of Ray.
"""

from functools import partial
from typing import Any

import numpy as np
from harness import parser, report, scratch_workspace, timed
from scipy import sparse
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.svm import SVC

from duoscope.classify.svm.distances import Scaler
from duoscope.classify.svm.machine import SvmProblem
from duoscope.classify.svm.selection import Surface, SvmSearch, best_setting
from duoscope.cluster.executors.extract import fill_cache
from duoscope.cluster.executors.on_ray import RayExecutor
from duoscope.cluster.runtime import runtime
from duoscope.config.space import fill_svm_grid
from duoscope.data.images.decode import Preprocessing
from duoscope.data.load import load_collection
from duoscope.data.splits import SplitRecord, assign_splits
from duoscope.features.extraction import Extraction
from duoscope.features.registry import feature_class
from duoscope.workflows.build.svm_search import SvmCampaign
from duoscope.workflows.build.training_rows import select_training_rows
from duoscope.workflows.jobs import make_job

SAME_GRID = [0.25, 0.5, 1, 2, 4], [0.5, 2, 8, 32, 128]
USUAL_GRID = [2.0**power for power in range(-15, 4, 2)], [2.0**power for power in range(-5, 16, 2)]


def problems_of(job: Any) -> dict[str, SvmProblem]:
    collection = assign_splits(load_collection(job.data), job.data, SplitRecord())
    collection = collection.where(collection.in_split("train"))
    training = select_training_rows(collection, job, SplitRecord())
    features = [feature_class(name).configure(name, job) for name in job.features]
    extraction = Extraction(collection, features, Preprocessing())
    fill_cache(extraction)
    vectors = extraction.vectors([extraction.fit(feature, training.mask, job.seed) for feature in features])
    return {
        name: SvmProblem([Scaler.fit(matrix)(matrix)], training.labels)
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


def search(problems: dict[str, SvmProblem], gammas: Any, costs: Any, refine: bool) -> dict[str, Any]:
    searches = {name: SvmSearch(name, gammas, costs, one.scored_folds, refine) for name, one in problems.items()}
    campaign = SvmCampaign(problems, searches)
    with RayExecutor() as executor:
        executor.run_trials(campaign, executor.place_trials(campaign.demand))
    return {name: one.surface for name, one in searches.items()}


def main() -> None:
    options = parser(__doc__, "figures/figures-masked.csv")
    options.add_argument("--features", default="paper,default")
    options.add_argument("--only", choices=["ratio", "default_ratio"], help="the second takes minutes for each feature")
    arguments = options.parse_args()
    job: Any = make_job({"name": "benchmark", "data": arguments.data, "features": arguments.features})
    svm = fill_svm_grid(job.svm)
    plans = {"ratio": (*SAME_GRID, False), "default_ratio": (svm.gamma, svm.C, svm.refine)}

    with scratch_workspace(), runtime():
        problems = problems_of(job)
        ours = {key: timed(partial(search, problems, *plans[key])) for key in plans if arguments.only in (None, key)}

    results: dict[str, Any] = {"features": list(problems)}
    for key, (seconds, found) in ours.items():
        grid = SAME_GRID if key == "ratio" else USUAL_GRID
        theirs, expected = timed(lambda grid=grid: {name: grid_search(one, *grid) for name, one in problems.items()})
        results |= {key: theirs / seconds, f"{key}_seconds": {"ours": seconds, "grid_search": theirs}}
        if key == "ratio":
            gaps = np.abs([found[name][at] - score for name in found for at, score in expected[name].items()])
            results |= {"scores": len(gaps), "equal": int((gaps < 1e-9).sum()), "largest_difference": gaps.max()}
        else:
            results["points_below_best"] = {
                name: 100 * (max(expected[name].values()) - found[name][best_setting(found[name])]) for name in found
            }
    report(results, arguments.json)


if __name__ == "__main__":
    main()
