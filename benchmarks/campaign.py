"""A dual-stream campaign, against the usual Ray Tune script with the same model, space, epochs and batch.

The script gives each trial a new actor, which reads the JPEGs and trains to the end. Ours is timed as a whole
`tune`, with its winner calibrated, tested and registered, but without rechecks, which the script lacks too.
Both start with Ray up and no cache.
"""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import plain_torch
import torch
from harness import parser, report, scratch_workspace, timed
from sklearn.metrics import f1_score
from torch.nn import functional

import duoscope
from duoscope.cluster.runtime import quietly, runtime
from duoscope.config.space import Space
from duoscope.workflows.jobs import make_job
from duoscope.workflows.train.prepare import TrainingData


def usual_trial(config: dict[str, Any], plan: Any, paths: list[list[str]]) -> dict[str, float]:
    plan.seed = config["seed"]
    network, size = plan.network(), (plan.architecture.height, plan.architecture.width)
    train, val = (
        torch.utils.data.DataLoader(
            plain_torch.Jpegs(files, rows.targets, *size), plan.loop.batch, first, drop_last=first
        )
        for files, rows, first in zip(paths, (plan.train, plan.val), (True, False), strict=True)
    )
    table = torch.tensor(plan.attributes.by_class)
    optimiser = torch.optim.Adam(network.parameters(), plan.loop.learning_rate)
    for _ in range(plan.loop.epochs):
        for scans, targets in train:
            optimiser.zero_grad()
            plain_torch.dual_stream_loss(
                network, scans, targets, table, config["loss.cross"], config["loss.latent"]
            ).backward()
            optimiser.step()

    with torch.no_grad():
        (latents, targets), (held_out, truth) = (
            map(torch.cat, zip(*[(network.encoder(scans), labels) for scans, labels in loader], strict=True))
            for loader in (train, val)
        )
    counts = torch.bincount(targets)
    weights, optimiser, history = counts.max() / counts, torch.optim.Adam(network.head.parameters(), 3e-3), []
    for _ in range(plan.loop.classifier_epochs):
        for rows in torch.randperm(len(latents)).split(plan.loop.batch):
            optimiser.zero_grad()
            functional.cross_entropy(network.head.train()(latents[rows]), targets[rows], weights).backward()
            optimiser.step()
        with torch.no_grad():
            logits = network.head.eval()(held_out)
        history.append(
            (
                float(functional.cross_entropy(logits, truth, weights)),
                f1_score(truth, logits.argmax(1), average="macro"),
            )
        )
    return {"score": min(history)[1]}


def usual_campaign(space: dict[str, Any], trials: int, plan: Any, paths: list[list[str]]) -> Any:
    import ray
    from ray import tune

    ray.cloudpickle.register_pickle_by_value(plain_torch)  # workers do not have this folder on their path
    np.random.seed(0)
    with TemporaryDirectory() as folder, quietly("ray.tune"):
        tuner = tune.Tuner(
            tune.with_parameters(usual_trial, plan=plan, paths=paths),
            param_space=space,
            tune_config=tune.TuneConfig(num_samples=trials),
            run_config=tune.RunConfig(storage_path=folder, verbose=0),
        )
        return [(result.metrics["score"], result.config) for result in tuner.fit()]


def main() -> None:
    options = parser(__doc__, "oct")
    options.add_argument("--trials", type=int, default=24)
    options.add_argument("--hidden", type=int, default=64)
    options.add_argument("--epochs", type=int, default=10)
    arguments = options.parse_args()
    data: Path = arguments.data
    settings = {"network": {"hidden": arguments.hidden}, "train": {"epochs": arguments.epochs}}

    with scratch_workspace(), runtime():
        from ray import tune

        ours, result = timed(
            lambda: duoscope.tune(data, "ours", "dual-stream-loss", trials=arguments.trials, recheck=0, **settings)
        )
        job: Any = make_job({"kind": "train", "name": "usual", "data": data, "model": "dual-stream", **settings})
        study = TrainingData(job)
        inputs = study.prepare(job).plan, [study.train["image"], study.val["image"]]
        space = {
            key: tune.loguniform(*one.log_uniform) for key, one in Space.read("dual-stream-loss").parameters.items()
        }
        theirs, scored = timed(lambda: usual_campaign(space | {"seed": 0}, arguments.trials, *inputs))
        best, config = max(scored, key=lambda pair: pair[0])
        seeds = [score for score, _ in usual_campaign(config | {"seed": tune.grid_search([1, 2, 3, 4])}, 1, *inputs)]

    results = {"ratio": theirs / ours, "ours_seconds": ours, "usual_seconds": theirs, "states": result["states"]}
    results |= {"ours_best": result["score"], "usual_best": best, "seed_sd": float(np.std([best, *seeds], ddof=1))}
    report(results | {"usual_best_on_other_seeds": seeds}, arguments.json)


if __name__ == "__main__":
    main()
