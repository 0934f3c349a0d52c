"""Steady-state images a second in training, for the same model, batch and data, without augmentation.

plain: a JPEG DataLoader, float32 and default Adam.
tuned: the same with a uint8 cache, fused Adam, and autocast where the hardware has bfloat16.
`ratio` is ours over plain for dual-stream (hidden 512, batch 256). Each side has a process of its own.
"""

import itertools
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import torch
from harness import parser, report, scratch_workspace, timed
from plain_torch import Jpegs, dual_stream_loss, normalised
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

from duoscope.networks.training.distributed import WorkerGroup, keep_freed_memory
from duoscope.networks.training.loop import Trainer
from duoscope.networks.training.plan import Plan
from duoscope.storage.vector_cache import VectorCache

#: Each model's batch, and how many steps are timed after the first two.
MODELS = {"dual-stream": (256, 6), "inception": (16, 2)}


def wants_bfloat16(plan: Plan) -> bool:
    return WorkerGroup.current().wants_bfloat16("auto", bool(plan.architecture.encoder), plan.loop.batch or 0)


def ours(plan: Plan, paths: list[str]) -> Iterator[None]:
    keep_freed_memory()
    trainer = Trainer(plan)
    stage = trainer.stages[0]
    trainer.begin(stage)
    for epoch in itertools.count():
        for batch in trainer.train.shuffled(stage, epoch):
            float(trainer.step(stage, batch)["loss"])
            yield


def baseline(plan: Any, batches: Callable[[], Any], tuned: bool) -> Iterator[None]:
    device = WorkerGroup.current().device
    network = plan.network().to(device)
    optimiser = torch.optim.Adam(network.parameters(), plan.loop.learning_rate, fused=tuned or None)
    while True:
        for scans, targets in batches():
            scans = scans.to(device)
            targets = targets.to(device)
            with torch.autocast(device.type, torch.bfloat16, tuned and wants_bfloat16(plan)):
                if plan.attributes:
                    table = torch.tensor(plan.attributes.by_class, device=device)
                    loss = dual_stream_loss(network, scans, targets, table, plan.loss.cross, plan.loss.latent)
                else:
                    loss = functional.cross_entropy(
                        network.head(network.backbone.timm(scans.repeat(1, 3, 1, 1))), targets
                    )
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            loss.item()
            yield


def plain(plan: Plan, paths: list[str]) -> Iterator[None]:
    scans = Jpegs(paths, plan.train.targets, plan.architecture.height, plan.architecture.width)
    loader = torch.utils.data.DataLoader(
        scans, plan.loop.batch, True, drop_last=True, num_workers=2, persistent_workers=True
    )
    return baseline(plan, lambda: loader, tuned=False)


def tuned(plan: Any, paths: list[str]) -> Iterator[None]:
    scans = torch.from_numpy(VectorCache(plan.cache).get(plan.train.digests))
    targets = torch.tensor(plan.train.targets)

    def batches() -> Any:
        for rows in torch.randperm(len(scans)).split(plan.loop.batch)[: len(scans) // plan.loop.batch]:
            yield normalised(scans[rows]), targets[rows]

    return baseline(plan, batches, tuned=True)


def measure(side: Callable[..., Iterator[None]], plan: Any, paths: list[str], count: int) -> tuple[float, int]:
    """Images a second, and the floating-point operations of a step's products."""
    steps = side(plan, paths)
    with FlopCounterMode(display=False) as flops:
        next(steps)
    next(steps)
    started = time.perf_counter()
    for _ in range(count):
        next(steps)
    return count * plan.loop.batch / (time.perf_counter() - started), flops.get_total_flops()


def peak(plan: Plan) -> float:
    """Floating-point operations a second of a large matrix product."""
    kind = torch.bfloat16 if wants_bfloat16(plan) else torch.float32
    matrix = torch.randn(3072, 3072, dtype=kind, device=WorkerGroup.current().device)
    return 2 * 3072**3 / min(timed(lambda: float((matrix @ matrix)[0, 0]))[0] for _ in range(3))


def main() -> None:
    from duoscope.cluster.executors.local import LocalExecutor
    from duoscope.workflows.jobs import make_job
    from duoscope.workflows.train.prepare import TrainingData

    options = parser(__doc__, "oct")
    options.add_argument("--model", choices=MODELS)
    arguments = options.parse_args()
    results: dict[str, Any] = {}
    with scratch_workspace():
        for model in [arguments.model] if arguments.model else MODELS:
            batch, count = MODELS[model]
            settings = {"model": model, "train": {"batch": batch, "augment": False}}
            job: Any = make_job({"kind": "train", "name": "benchmark", "data": arguments.data, **settings})
            data = TrainingData(job)
            prepared = data.prepare(job)
            prepared.fill_cache(LocalExecutor())
            rates = {}
            for side in (plain, tuned, ours):
                with ProcessPoolExecutor(1, get_context("spawn")) as process:
                    rates[side], flops = process.submit(
                        measure, side, prepared.plan, data.train["image"], count
                    ).result()
            prefix = "" if model == "dual-stream" else f"{model}_"
            results |= {
                f"{prefix}ratio": rates[ours] / rates[plain],
                f"{prefix}tuned_ratio": rates[ours] / rates[tuned],
                f"{prefix}share_of_peak": flops * rates[ours] / batch / peak(prepared.plan),
                f"{prefix}images_per_second": {side.__name__: round(rate, 2) for side, rate in rates.items()},
                f"{prefix}bfloat16": wants_bfloat16(prepared.plan),
            }
    report(results, arguments.json)


if __name__ == "__main__":
    main()
