import numpy as np
import pytest
import torch
from PIL import Image

from duoscope import DuoscopeError
from duoscope.networks.scans import resize_scan
from duoscope.networks.training import loop
from duoscope.networks.training.augmentation import DRAWS, augment
from duoscope.networks.training.batches import seed_of
from duoscope.networks.training.checkpoint import Checkpoint, best_validation
from duoscope.networks.training.loop import Trainer
from duoscope.networks.training.rehearsal import ClassMemory, ParentKnowledge
from duoscope.storage.job_storage import Folder
from tests.networks.plans import ENCODER, small_plan, trained

MODELS = [("pixel", None), ("single-stream", None), ("dual-stream", None), ("inception-attributes", ENCODER)]


@pytest.mark.parametrize(("model", "encoder"), MODELS)
def test_every_model_learns(tmp_path, model, encoder):
    plan = small_plan(
        tmp_path,
        model,
        encoder=encoder,
        epochs=15,
        classifier_epochs=40,
        patience=40,
        learning_rate=5e-3,
        augment=False,
    )
    assert best_validation(trained(plan).position.history)["accuracy"] == 1


@pytest.mark.parametrize(("model", "encoder"), [("dual-stream", None), ("inception-attributes", ENCODER)])
def test_resuming_from_any_checkpoint_ends_with_the_same_weights(tmp_path, monkeypatch, model, encoder):
    monkeypatch.setattr(loop, "_STEPS_BETWEEN_CHECKS", 3)  # so that some fall within an epoch
    plan = small_plan(tmp_path, model, encoder=encoder, checkpoint_seconds=0, average_weights=bool(encoder))
    folders = []
    for event in Trainer(plan).run():
        if isinstance(event, Checkpoint):
            folders.append(tmp_path / str(len(folders)))
            folders[-1].mkdir()
            event.save(Folder(str(folders[-1])))
    unbroken = Checkpoint.load(Folder(str(folders[-1])))
    assert len(folders) >= 7
    for folder in folders:
        resumed = trained(plan, Checkpoint.load(Folder(str(folder))))
        torch.testing.assert_close(dict(resumed.network), unbroken.network, atol=0, rtol=0)
        assert resumed.position.history == unbroken.position.history


@pytest.mark.parametrize("augment", [False, True])
def test_fine_tuning_changes_only_the_head_and_resumes_to_the_same_weights(tmp_path, augment):
    plan = small_plan(tmp_path, "pixel", epochs=2, checkpoint_seconds=0, augment=augment)
    memory = ClassMemory(np.eye(3, 16, dtype=np.float32), np.full((3, 16), 0.1, np.float32))
    plan.parent = ParentKnowledge(
        memory, np.ones(3, np.float32), np.zeros(3, np.float32), np.arange(3) < 2, np.zeros(3, bool)
    )
    events = Trainer(plan).run()
    next(event for event in events if isinstance(event, Checkpoint)).save(Folder(str(tmp_path)))
    *_, unbroken = events
    resumed = trained(plan, Checkpoint.load(Folder(str(tmp_path))))
    torch.testing.assert_close(resumed.network, unbroken.network, atol=0, rtol=0)
    for key, value in plan.network().state_dict().items():
        assert torch.equal(value, unbroken.network[key]) == key.startswith("encoder.")


def test_with_averaging_the_mean_of_the_weights_is_kept_and_training_is_not_disturbed(tmp_path):
    # The first epoch's 4 updates are under a fifth of the stage, so its average is their plain mean.
    plain = Trainer(small_plan(tmp_path, "pixel", epochs=6))
    stage = plain.stages[0]
    plain.begin(stage)
    stage.objective.train()
    after_each = []
    for batch in plain.train.shuffled(stage, seed_of(0, 0, 0)):
        plain.step(stage, batch)
        plain.position.step += 1
        after_each.append(plain.network.head[0].weight.detach().clone())

    events = Trainer(small_plan(tmp_path, "pixel", epochs=6, average_weights=True, checkpoint_seconds=0)).run()
    first = next(event for event in events if isinstance(event, Checkpoint))
    torch.testing.assert_close(first.best["classifier.1.0.weight"], torch.stack(after_each).mean(dim=0))
    assert torch.equal(first.network["head.0.weight"], after_each[-1])


def test_early_stopping_keeps_the_best_epochs_weights(tmp_path):
    plan = small_plan(tmp_path, "pixel", epochs=30, patience=2, augment=False)
    plan.val.targets = (plan.val.targets + 1) % 3  # so that learning makes validation worse
    trainer = Trainer(plan)
    *_, last = trainer.run()
    losses = [epoch["val"]["loss"] for epoch in last.position.history]
    assert len(losses) == np.argmin(losses) + 1 + 2 < 30
    assert trainer.validate(trainer.stages[0])["loss"] == pytest.approx(min(losses))


def test_a_loss_that_is_not_a_number_is_explained(tmp_path):
    with pytest.raises(DuoscopeError, match=r"autoencoder's loss became (nan|inf) in epoch 1.*learning_rate"):
        trained(small_plan(tmp_path, "dual-stream", learning_rate=1e30))


def test_a_white_wedge_at_the_border_is_cleared_and_a_bright_lesion_is_not():
    scan = np.zeros((64, 64), np.uint8)
    scan[30:36, 20:44] = 255
    wedged = np.where(np.add(*np.indices(scan.shape)) < 20, 255, scan).astype(np.uint8)
    np.testing.assert_array_equal(resize_scan(Image.fromarray(wedged), 64, 64, False, True)[0], scan)


@pytest.mark.parametrize(("mirror", "share_on_the_right"), [(False, 0), (True, 0.5)])
def test_augmentation_mirrors_only_if_asked_and_never_turns_a_scan_upside_down(mirror, share_on_the_right):
    scans = torch.zeros(300, 1, 40, 40)
    scans[..., 11:16, 11:16] = 255
    draws = torch.rand(300, DRAWS, generator=torch.Generator().manual_seed(0))
    draws[:, 6] = 0  # no wedge, which would outshine the mark
    changed = augment(scans, draws, share=1, mirror=mirror, vary_brightness=True)
    places = torch.nn.functional.avg_pool2d(changed, 3, 1, 1).flatten(1).argmax(dim=1)
    assert (places // 40 < 20).all()
    assert float((places % 40 >= 20).float().mean()) == pytest.approx(share_on_the_right, rel=0.3)


def test_augmentation_leaves_some_scans_as_they_are():
    random = torch.Generator().manual_seed(0)
    scans = torch.randint(256, (300, 1, 8, 8), generator=random, dtype=torch.uint8)
    changed = augment(scans, torch.rand(300, DRAWS, generator=random), share=0.7, mirror=False, vary_brightness=True)
    assert float((changed == scans).flatten(1).all(dim=1).float().mean()) == pytest.approx(0.3, abs=0.06)
