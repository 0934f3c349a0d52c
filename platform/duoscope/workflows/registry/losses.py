"""What users would lose if one version took another's place, apart from what they asked to lose."""

from collections import Counter
from contextlib import suppress

from duoscope.data.collection import DIGEST, Collection
from duoscope.errors import DuoscopeError
from duoscope.models.base import Model
from duoscope.models.loading import open_model
from duoscope.tasks.base import Task
from duoscope.tracking import registry
from duoscope.tracking.runs import find_record
from duoscope.tracking.versions import Version

#: A version's tags for the model whose classifiers it has, and for the numbers of its `ancestors`.
PARENT = "parent"
ANCESTORS = "duoscope.ancestors"
_MOST_ANCESTORS = 500


def ancestors(version: Version) -> list[int]:
    """The versions of its name that it was made from by `index --append` and `--remove` alone, the nearest first."""
    if ANCESTORS in version.tags:
        return [int(number) for number in version.tags[ANCESTORS].split()]

    # Before 0.4.0, only the run said what kind of `index` it was.
    record = find_record(version.run_id) if PARENT in version.tags else None
    settings = record.data.params if record else {}
    if settings.get("append") != "True" and settings.get("remove", "0") == "0":
        return []
    parent = registry.find(version.tags[PARENT])
    if parent is None or parent.name != version.name or parent.number >= version.number:
        return []
    return ancestors_of_child(parent)


def ancestors_of_child(parent: Version) -> list[int]:
    """The `ancestors` of a version that changes `parent`'s index."""
    return [parent.number, *ancestors(parent)][:_MOST_ANCESTORS]


def unasked_losses(candidate: Model, champion: Model, version: Version) -> list[str]:
    """A sentence for each kind of loss: abilities, task, classes and items. `version` is the candidate's."""
    losses = []
    abilities = champion.abilities() - candidate.abilities()
    if abilities:
        losses.append(f"{champion.name} can {' and '.join(sorted(abilities))}, and {candidate.name} cannot.")

    if champion.classes and candidate.classes and _loses_answers(candidate.task, champion.task):
        losses.append(f"{champion.name} is {champion.task.name}, and {candidate.name} is {candidate.task.name}.")

    classes = [name for name in champion.classes if name not in candidate.classes]
    if classes and candidate.classes:
        losses.append(
            f"{candidate.name} lacks {len(classes)} of the {len(champion.classes)} classes of {champion.name}: "
            f"{_some_of(classes)}."
        )

    before, after = champion.indexed_items, candidate.indexed_items
    if before is not None and after is not None:
        items = _without_removed(_missing_items(before, after), version)
        if items:
            losses.append(
                f"{candidate.name} lacks {len(items):,} of the {len(before):,} items of {champion.name}: "
                f"{_some_of(items)}. `duoscope index {candidate.name} DATA --append` adds items to it."
            )
    return losses


def _loses_answers(new: Task, old: Task) -> bool:
    """Whether answers would lack a `label`, `labels` or `grade` that programs may rely on."""
    return new.exclusive != old.exclusive or (old.ordered and not new.ordered)


def _missing_items(before: Collection, after: Collection) -> list[str]:
    """The ids in `before` that `after` lacks. An item that only has a new id is not missing."""
    old_ids, new_ids = set(before["id"]), set(after["id"])
    if old_ids <= new_ids:
        return []
    renamed = Counter(content for item, content in _contents(after).items() if item not in old_ids)
    missing = []
    for item, content in _contents(before).items():
        if item in new_ids:
            continue
        if renamed[content]:
            renamed[content] -= 1
        else:
            missing.append(item)
    return missing


def _contents(items: Collection) -> dict[str, tuple[str | None, str]]:
    """By id, the digest of each item's image, and its text."""
    return dict(zip(items["id"], zip(items[DIGEST], items.texts, strict=True), strict=True))


def _without_removed(missing: list[str], version: Version) -> list[str]:
    """An item that one of the version's ancestors had was taken out with `--remove`.

    `purge` needs no such care: it takes its items out of the champion too.
    """
    for number in ancestors(version):
        if not missing:
            break
        with suppress(DuoscopeError):  # a deleted or damaged ancestor accounts for nothing
            ancestor = open_model(registry.resolve(f"{version.name}:{number}").folder())
            had = set(ancestor.require_index().items["id"])
            missing = [item for item in missing if item not in had]
    return missing


def _some_of(names: list[str]) -> str:
    shown = ", ".join(f"'{name}'" for name in names[:5])
    return f"{shown} and others" if len(names) > 5 else shown
