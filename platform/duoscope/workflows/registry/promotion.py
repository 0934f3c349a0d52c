"""`models promote`, `rollback` and `delete`: which version a plain name stands for."""

from collections.abc import Mapping, Sequence

from duoscope.config.jobs.base import DataSettings
from duoscope.config.jobs.evaluate import LabelMatching
from duoscope.errors import DuoscopeError
from duoscope.host.workspace import job_lock
from duoscope.models.base import Model
from duoscope.models.loading import open_model
from duoscope.results.registry import Comparison, DeletionResult, PromotionResult, RollbackResult
from duoscope.tracking import registry
from duoscope.tracking.versions import Version
from duoscope.workflows.registry.comparison import GivenRows, NothingToCompare, classifies_alike, compare, compared_task
from duoscope.workflows.registry.losses import ancestors, unasked_losses

_METRIC_PHRASES = {"accuracy": "an accuracy", "macro_auroc": "a mean AUROC", "quadratic_kappa": "a kappa"}


class PromotionRefused(DuoscopeError):
    def __init__(self, reason: str) -> None:
        super().__init__(f"{reason} To promote it all the same, add --force.")


@job_lock()
def promote(
    reference: str,
    data: DataSettings | None = None,
    *,
    labels: Mapping[str, str] | Sequence[str] = (),
    unknown: Sequence[str] = (),
    force: bool = False,
) -> PromotionResult:
    """Make a version the champion, unless users would lose something by it, or it is not shown to be as good.

    Args:
        data: Labelled rows to compare it with the champion on, instead of its own val rows.
        labels: The class for each label that `data` names otherwise, as a mapping or as `LABEL=CLASS` texts.
        unknown: The labels of `data` that neither model has a class for.
        force: Promote it whatever the checks find. The note then says what they found.
    """
    if (labels or unknown) and data is None:
        raise DuoscopeError("--label and --unknown describe the labels of --data. Give that too.")
    given = GivenRows(data, LabelMatching.parse({"labels": labels, "unknown": unknown})) if data else None
    version = registry.resolve(reference)
    candidate = open_model(version.folder(), str(version))
    candidate.files.verify()
    champion = registry.find(version.name)
    if champion is None or champion.number == version.number:  # someone may have removed the alias
        _replace_champion(champion, version)
        note = "It was the champion." if champion else "There was no champion."
        return PromotionResult(model=str(version), previous=str(version), comparison=None, note=note)

    comparison, findings = _examine(candidate, version, champion, given, force=force)
    _replace_champion(champion, version)
    return PromotionResult(model=str(version), previous=str(champion), comparison=comparison, note=" ".join(findings))


def _examine(
    candidate: Model, version: Version, against: Version, given: GivenRows | None, *, force: bool
) -> tuple[Comparison | None, list[str]]:
    """Check the candidate for losses, then score it. Returns the comparison, and what was found in sentences."""
    if against.number in ancestors(version):  # it has the champion's classifiers, and lacks only what was removed
        return None, [f"It classifies as {against} does."]
    findings: list[str] = []

    def object_that(reason: str) -> None:
        if not force:
            raise PromotionRefused(reason)
        findings.append(reason)

    comparison = None
    try:
        champion = open_model(against.folder(), str(against))
        losses = unasked_losses(candidate, champion, version)
        if losses:
            object_that(" ".join(losses))
        if classifies_alike(candidate, champion):
            findings.append(f"It classifies as {against} does.")
        else:
            comparison = compare(candidate, champion, given)
    except PromotionRefused:
        raise
    except NothingToCompare as reason:
        if given:  # the user asked for a comparison
            object_that(f"They were not compared. {reason}")
        else:
            findings.append(f"They were not compared. {reason}")
    except DuoscopeError as error:
        hint = "" if given else " Rows to compare on can be given with --data."
        object_that(f"{version} could not be compared with {against}. {error}{hint}")

    if comparison and comparison["worse"]:
        object_that(_described(comparison, compared_task(candidate, champion).paired_metric, version, against))
    elif comparison:
        findings.append(_described(comparison, compared_task(candidate, champion).paired_metric, version, against))
    return comparison, findings


def _described(comparison: Comparison, metric: str, candidate: Version, champion: Version) -> str:
    verdict = "significantly worse" if comparison["worse"] else "not significantly worse"
    return (
        f"On {comparison['rows']:,} rows that neither was fitted on, {candidate} has {_METRIC_PHRASES[metric]} of "
        f"{comparison['candidate']:.3f} and {champion} of {comparison['champion']:.3f}: "
        f"{verdict} (p = {comparison['p']:.3f})."
    )


def _replace_champion(examined: Version | None, version: Version) -> None:
    """Give `version` the name, unless another than the one it was `examined` against has taken it meanwhile."""
    with registry.changing(version.name):
        champion = registry.find(version.name)
        if champion and str(champion) not in (str(examined), str(version)):
            raise DuoscopeError(f"{champion} became the champion while {version} was being checked. Promote it again.")
        earlier = registry.earlier_champions(version.name)
        if champion and champion.number != version.number:
            earlier.append(champion.number)
        registry.set_champion(version, earlier)


@job_lock()
def rollback(name: str) -> RollbackResult:
    """Give the name back to the version that had it before. Doing it again goes further back."""
    family = registry.resolve(name).name
    with registry.changing(family):
        champion = registry.resolve(family)
        existing = {version.number: version for version in registry.versions_of(family)}
        earlier = [number for number in registry.earlier_champions(family) if number in existing]
        while earlier and earlier[-1] == champion.number:
            earlier.pop()
        if not earlier:
            raise DuoscopeError(f"{family} has no earlier champion. Choose a version with `models promote`.")
        version = existing[earlier.pop()]
        registry.set_champion(version, earlier)
    return RollbackResult(model=str(version), previous=str(champion))


@job_lock()
def delete(reference: str) -> DeletionResult:
    """Delete a version and its files. One with an alias can only go as its name's last."""
    if ":" not in reference:
        raise DuoscopeError(f"Name the version to delete by its number, as in {reference.partition('@')[0]}:2.")
    version = registry.resolve(reference)
    with registry.changing(version.name):
        aliases = {row["version"]: row["aliases"] for row in registry.listing() if row["name"] == version.name}
        if len(aliases) > 1 and aliases.get(version.number):
            raise DuoscopeError(f"{version} has an alias, and may be being served. Promote another version first.")
        registry.delete(version)
    return DeletionResult(deleted=str(version))
