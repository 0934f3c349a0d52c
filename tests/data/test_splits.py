from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from duoscope import DuoscopeError
from duoscope.config.jobs.base import DataSettings
from duoscope.data.collection import DIGEST, Collection
from duoscope.data.privacy.split_record import SplitRecord
from duoscope.data.splits import assign_splits, find_leaks, resolve_leaks, stratified_group_split

DATA = DataSettings(path="unused")
ROWS = st.lists(st.tuples(st.sampled_from(["a", "b", None]), st.integers(0, 30), st.integers(0, 300)), min_size=1)


def collection(rows, splits=None):
    labels, groups, images = zip(*rows, strict=True)
    columns = {"label": labels, "group": list(map(str, groups)), DIGEST: list(map(str, images))}
    return Collection.of(
        {"id": list(map(str, range(len(rows)))), "split": splits or [None] * len(rows), **columns}, "it"
    )


@settings(derandomize=True, deadline=None)
@given(ROWS, st.booleans())
def test_no_group_or_image_is_on_both_sides(rows, need_val):
    split = assign_splits(collection(rows), DATA, SplitRecord(), need_val=need_val)
    assert split.has("split")[split.has("label")].all()
    for column in ("group", DIGEST):
        pairs = {pair for pair in zip(split[column], split["split"], strict=True) if pair[1]}
        assert max(Counter(key for key, _ in pairs).values(), default=1) == 1


@settings(derandomize=True, deadline=None)
@given(ROWS, ROWS)
def test_adding_data_never_moves_a_group(old, new):
    rows = [(label, group, image) for image, (label, group, _) in enumerate(old + new)]
    before = assign_splits(collection(rows[: len(old)]), DATA, SplitRecord())
    after = assign_splits(collection(rows), DataSettings(path="unused", split_seed=1), SplitRecord.of(before))
    assert all(now == then for then, now in zip(before["split"], after["split"], strict=False) if then)


def test_each_class_gets_its_share_whatever_the_order():
    rows = [("rare" if n < 40 else "common", n // 2, n) for n in range(1000)]
    split = assign_splits(collection(rows), DATA, SplitRecord())
    assert split.where(split.in_split("test")).label_counts == {"common": 192, "rare": 8}
    assert assign_splits(collection(rows[::-1]), DATA, SplitRecord())["split"] == split["split"][::-1]


def test_each_of_several_findings_gets_its_share_by_patient_however_rare():
    random = np.random.default_rng(0)
    marks = random.random((400, 4)) < [0.6, 0.3, 0.1, 0]
    marks[random.choice(400, 10, replace=False), 3] = True
    cells = ["|".join(map(str, np.flatnonzero(row))) or "(none)" for row in marks]
    rows = [(cells[n // 2], n // 2, n) for n in range(800)]
    for seed in range(3):
        data = DataSettings(path="unused", split_seed=seed)
        split = assign_splits(collection(rows).with_task("multilabel"), data, SplitRecord())
        assert not find_leaks(split)
        for name, share in (("val", 0.1), ("test", 0.2)):
            counts = split.where(split.in_split(name)).label_counts
            assert counts["3"] == 20 * share
            assert counts == pytest.approx({key: share * count for key, count in split.label_counts.items()}, abs=4)


def test_a_small_class_is_spread_over_the_folds():
    targets = np.array([0] * 200 + [1] * 3)
    folds = stratified_group_split(np.arange(203).astype(str), targets, [0.1] * 10, 0)
    assert len(set(folds[targets == 1])) == 3
    assert set(np.bincount(folds[targets == 0])) == {20}


def test_a_supplied_split_stands_but_can_give_up_val_rows():
    rows, given = [("ab"[n % 2], n, n) for n in range(120)], ["train"] * 100 + ["test"] * 20
    assert assign_splits(collection(rows, given), DATA, SplitRecord())["split"] == given
    carved = assign_splits(collection(rows, given), DATA, SplitRecord(), need_val=True)["split"]
    assert (Counter(carved[:100]), carved[100:]) == ({"train": 90, "val": 10}, given[100:])


def test_a_leaking_split_stops_or_is_mended_or_is_named():
    leaking = collection(
        [("a", 1, 1), ("a", 1, 2), ("b", 2, 3), ("b", 3, 3), ("b", 4, 4)], ["train", "test"] * 2 + ["train"]
    )
    with pytest.raises(DuoscopeError, match=r"2 of its rows.*leaks=drop.*leaks=keep"):
        resolve_leaks(leaking, DATA)
    dropped, _ = resolve_leaks(leaking, DataSettings(path="unused", leaks="drop"))
    dropped = assign_splits(dropped, DATA, SplitRecord())
    assert not find_leaks(dropped)
    assert dropped.where(dropped.in_split("train"))["id"] == ["4"]
    assert dropped.where(dropped.in_split("test") & dropped.has("label"))["id"] == ["1", "3"]
    kept, [note] = resolve_leaks(leaking, DataSettings(path="unused", leaks="keep"))
    assert kept == leaking
    assert "too high" in note


def test_a_blank_cell_in_a_supplied_split_does_not_stand_in_for_the_val_rows():
    rows, given = [("ab"[n % 2], n, n) for n in range(200)], ["train"] * 159 + ["test"] * 40 + [None]
    assert assign_splits(collection(rows, given), DATA, SplitRecord(), need_val=True)["split"].count("val") == 16


def test_a_group_keeps_its_split_through_a_version_that_lacks_it():
    first = SplitRecord.of(collection([("a", 1, 1)], ["test"]))
    second = SplitRecord.of(collection([("a", 2, 2)], ["train"]), SplitRecord(first.assigned))
    stored = SplitRecord.from_table(second.to_table())
    assert stored.lookup(collection([("a", 1, 3)])) == [None]
    assert assign_splits(collection([("a", 1, 3)]), DATA, SplitRecord(stored.assigned))["split"] == ["test"]
