"""Small plans over random scans, which need no image files and no Ray."""

import numpy as np

from duoscope.config.jobs.train import LoopSettings, LossSettings
from duoscope.data.attributes import Attributes
from duoscope.networks.architecture import Architecture
from duoscope.networks.training.checkpoint import Checkpoint
from duoscope.networks.training.loop import Trainer
from duoscope.networks.training.plan import Plan, Rows
from duoscope.storage.job_storage import Folder
from duoscope.storage.vector_cache import VectorCache
from duoscope.tasks.multiclass import Multiclass

ENCODER = "test_resnet.r160_in1k"


def small_plan(folder, model, *, encoder=None, per_image=False, regularised=True, loss=(), **loop):
    """53 training and 11 validation scans of three uneven classes, each class brighter in its own band."""
    random = np.random.default_rng(0)
    targets = np.resize([0, 0, 0, 1, 1, 2], 64)
    scans = random.integers(0, 160, (64, 1, 36, 32)) + 90 * (np.arange(36) // 12 == targets[:, None])[:, None, :, None]
    digests = np.arange(64).astype(str)
    (folder / "scans").mkdir(exist_ok=True)
    cache = Folder(str(folder / "scans"))
    VectorCache(cache).add(digests.tolist(), scans.astype(np.uint8))

    vectors = random.random((53 if per_image else 3, 5)).astype(np.float32)
    rows = np.arange(53) if per_image else targets[:53]
    by_class = np.stack([vectors[rows][targets[:53] == target].mean(axis=0) for target in range(3)])
    usual = {"epochs": 3, "classifier_epochs": 3, "batch": 13, "learning_rate": 1e-3, "augment": True}
    return Plan(
        Architecture(model, 3, 5, encoder, 36, 32, False, False, 16, 8, 0.2 * regularised, regularised),
        LossSettings(**{"latent": 0.005, **dict(loss)}),
        LoopSettings(**{"precision": "float32", **usual, **loop}),
        0,
        cache,
        Rows(digests[:53], targets[:53]),
        Rows(digests[53:], targets[53:]),
        Attributes(list("abcde"), vectors, rows, by_class),
        {},
        Multiclass(["a", "b", "c"]),
    )


def trained(plan, resume=None):
    *_, last = Trainer(plan, resume).run()
    assert isinstance(last, Checkpoint)
    return last
