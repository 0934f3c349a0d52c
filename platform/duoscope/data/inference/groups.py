"""Finding the patients, in a column or in the images' paths.

A missed patient inflates every figure, and a somewhat coarse split costs little, so a doubtful group is taken. It is
not taken if it would make a class or a source one group, or leave too few groups to split.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from duoscope.data.inference import vocabulary
from duoscope.data.inference.in_paths import file_names
from duoscope.data.inference.in_paths.folder_levels import FolderRoles, PathRule
from duoscope.data.inference.in_paths.folders import Draft
from duoscope.data.inference.plan import Plan
from duoscope.data.inference.task import are_lists_meant, count_lists
from duoscope.data.privacy.headers import header_kind
from duoscope.data.sources.locating import Located
from duoscope.data.sources.manifests import Manifest
from duoscope.data.sources.paths import find_in_paths
from duoscope.data.sources.source import Source
from duoscope.data.tables.delimited import UNNAMED
from duoscope.data.tables.grid import Grid, Texts, codes_of, count_distinct, empty_column, texts, value_counts
from duoscope.data.tables.headers import as_list, plain, words_of

_ID = "(id|ids|uid|uuid|instanceuid|no|nr|num|number|idx|index|code|key|name|identifier|hash)"
#: Plain headers that name a group: the person first, then the article, then what belongs to one person.
_HEADER_TIERS = [
    re.compile(
        rf".*(patient|subject|participant|person|donor){_ID}?|({'|'.join(vocabulary.PATIENT)}){_ID}?|.*mrn|ptid"
    ),
    re.compile(rf".*case{_ID}|(pmc|pubmed|pm|paper|article|publication){_ID}|pmc|doi"),
    re.compile(rf"(.*?)({'|'.join(vocabulary.PART_OF_PATIENT)}|report|scan){_ID}|accession|study|slide|video|uid"),
]
#: Headers that look like a person's or a visit's number, and are more often something else.
_NOT_PEOPLE = {"hospital", "hospitalid", "clinic", "clinicid", "unit", "insurance", "name"}


def can_be_split(groups: Texts, labels: Texts, *, is_certain: bool) -> bool:
    """Whether there are enough groups, overall and in the usual class. An item without a group counts as one."""
    codes = codes_of(groups)
    if (codes < 0).all():
        return False
    if np.bincount(codes[codes >= 0]).max() > (0.9 if is_certain else 0.5) * len(codes):
        return False
    codes = np.where(codes < 0, len(codes) + np.arange(len(codes)), codes)
    if len(np.unique(codes)) < (2 if is_certain else 5):
        return False
    classes = codes_of(labels)
    counts = value_counts(labels)
    # Most sets of findings are rare, and none needs to be in every split.
    if not counts or are_lists_meant(count_lists(counts), sum(counts.values())):
        return True
    pairs = np.unique(classes[classes >= 0] * 2 * len(codes) + codes[classes >= 0])
    groups_by_class = np.bincount(pairs // (2 * len(codes)))
    return bool(np.median(groups_by_class) >= (1.5 if is_certain else 3))


def is_group_header(header: str) -> bool:
    return _tier_of(header) is not None


def _tier_of(header: str) -> int | None:
    name = plain(header.rpartition(".")[2])
    return next((tier for tier, expression in enumerate(_HEADER_TIERS) if expression.fullmatch(name)), None)


def find_group_column(plan: Plan, manifest: Manifest, roles: FolderRoles) -> None:
    """Choose a column such as `lesion_id` or `pmcid`, where no header is a documented one."""
    named = manifest.columns(plan.data)
    if "group" in named.columns and plan.is_open("group"):
        _qualify_restarting_numbers(plan, manifest)
    if "group" in named.columns or not plan.may_find("group"):
        return
    grid = manifest.grid
    labels = named.columns.get("label", empty_column(len(grid)))
    located = manifest.located(plan.data)
    header = next(_splittable_headers(grid, named.others, labels), None)
    if header:
        choice = [header]
        finding = f"the column '{header}'"
    elif located.has_several_a_row:
        choice = named.headers.get("id") or as_list(plan.data.columns.get("image")) or named.headers["image"]
        finding = "the rows, each of which names several images"
    else:
        return
    is_a_person = header is not None and _tier_of(header) == 0
    if is_a_person or not _paths_have_coarser_patients(manifest, located, grid[choice[0]], labels, roles):
        plan.set_column("group", choice[0] if len(choice) == 1 else choice)
        plan.guess("groups", finding)


def _splittable_headers(grid: Grid, headers: Sequence[str], labels: Texts) -> Iterator[str]:
    """The headers that could be the group: by their tier, then any other id, and within each the coarsest first."""
    last = len(_HEADER_TIERS)
    tiers = {
        header: last if _tier_of(header) is None and _is_some_id(header) else _tier_of(header) for header in headers
    }
    ranked = sorted((tier, count_distinct(grid[header]), header) for header, tier in tiers.items() if tier is not None)
    for tier, distinct, header in ranked:
        cells = grid[header]
        repeats = distinct < len(cells) - cells.null_count
        is_certain = tier < 2 or (tier < last and plain(header).endswith("id"))
        # An unnamed column of a few values is more likely the images' source.
        is_fine_enough = tier < last or distinct >= min(len(cells) / 10, 50)
        if (repeats or tier == 0) and is_fine_enough and can_be_split(cells, labels, is_certain=is_certain):
            yield header


def _is_some_id(header: str) -> bool:
    """Such as `eye_id`, `NHS number`, `Last Name`, or a column without a header. A source's or a class's is not."""
    words = words_of(header)
    other_things = vocabulary.SOURCE | vocabulary.LABEL | vocabulary.BATCH | vocabulary.CONTAINER | {"rad", "box"}
    if header_kind(header) in ("personal", "number") and plain(header) not in _NOT_PEOPLE:
        return (vocabulary.STAFF | (vocabulary.SOURCE - {"hospital"})).isdisjoint(words)
    return header.startswith(UNNAMED) or (words[-1:] == ["id"] and other_things.isdisjoint(words))


def _paths_have_coarser_patients(
    manifest: Manifest, located: Located, groups: Texts, labels: Texts, roles: FolderRoles
) -> bool:
    """Whether the paths clearly name patients, of whom the column's studies or lesions are only parts."""
    if manifest.grid.embedded:
        return False
    positions = np.array(located.positions, int)
    rule = _best_path_rule(manifest.source, located.paths, labels.take(positions), roles)
    if rule is None or not rule.is_certain:
        return False
    patients = texts(find_in_paths(rule.pattern, located.paths))
    own = groups.take(positions)
    return not patients.null_count and count_distinct(patients) < count_distinct(own)


def _qualify_restarting_numbers(plan: Plan, manifest: Manifest) -> None:
    """Tell patient 1 of one diagnosis from patient 1 of another, where the table shows that they are two people.

    It does when the images are in `DIAGNOSIS/PATIENT/`, each diagnosis numbers its patients from 1, and the images have
    finer labels of their own. Were the folders the labels, the same people could be in each.
    """
    named = manifest.columns(plan.data)
    located = manifest.located(plan.data)
    groups = named.columns["group"]
    if "label" not in named.columns or groups.null_count or len(located.paths) != len(groups):
        return
    if not all(value.isdecimal() for value in value_counts(groups)):
        return
    labels = named.columns["label"]
    classes = value_counts(labels).keys()
    for header in named.others:
        diagnoses = manifest.grid[header]
        has_the_classes = count_distinct(diagnoses) == len(classes) and value_counts(diagnoses).keys() == classes
        if has_the_classes and not diagnoses.equals(labels) and _start_afresh(located.paths, diagnoses, groups):
            patient = named.headers["group"][0]
            plan.set_column("group", [header, patient])
            plan.guess("groups", f"the columns '{header}' and '{patient}', since the numbers start afresh in each")
            return


def _start_afresh(paths: Sequence[str | None], diagnoses: Texts, patients: Texts) -> bool:
    numbers = defaultdict(set)
    for path, diagnosis, patient in zip(paths, diagnoses.to_pylist(), patients.to_pylist(), strict=True):
        if f"/{diagnosis}/{patient}/" not in f"/{path}":
            return False
        numbers[diagnosis].add(int(patient))
    return all(found == set(range(1, len(found) + 1)) for found in numbers.values())


def find_groups_in_paths(draft: Draft, source: Source) -> None:
    """Set `group_pattern`, if nothing else gives groups. It is only a guess, so DICOM's own patient ids overrule it."""
    plan = draft.plan
    if not plan.may_find("group") or draft.items.collection.has("group").any():
        return
    rule = _best_path_rule(source, draft.items.paths, draft.labels(), draft.roles)
    if rule:
        plan.set(group_pattern=rule.pattern, dicom_groups=plan.data.dicom_groups is not False)
        plan.guess("groups", rule.finding)


def _best_path_rule(source: Source, paths: Sequence[str | None], labels: Texts, roles: FolderRoles) -> PathRule | None:
    """The first rule about folders and file names whose groups can be split."""
    present = list(filter(None, paths))
    for rule, is_settled in _path_rules(source, present, labels, roles) if present else ():
        found = find_in_paths(rule.pattern, paths)
        if any(found) and (is_settled or can_be_split(texts(found), labels, is_certain=rule.is_certain)):
            return rule
    return None


def _path_rules(
    source: Source, paths: Sequence[str], labels: Texts, roles: FolderRoles
) -> Iterator[tuple[PathRule, bool]]:
    """Each rule that applies, and whether it is taken without a look at the groups that it gives."""
    documented = file_names.class_patient_number([path if "/" in path else source.location_of(path) for path in paths])
    if documented:
        yield documented, not roles.group_is_settled or all(find_in_paths(documented.pattern, paths))
    named = file_names.patient_folders(paths)
    if named and not roles.names_hold_classes:
        yield named, False
    if roles.group:
        yield roles.group, roles.group_is_settled and source.is_folder
    for rule in file_names.name_rules(paths, [*value_counts(labels), *roles.classes]):
        yield rule, False
