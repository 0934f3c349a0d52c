"""Finding the patients, in a column or in the images' paths.

A missed patient inflates every figure, and a somewhat coarse split costs little, so a doubtful group is taken. It is
not taken if it would make a class or a source one group, or leave too few groups to split.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from duoscope.data.inference import file_names, vocabulary
from duoscope.data.inference.folder_levels import FolderRoles, PathRule
from duoscope.data.inference.plan import Plan
from duoscope.data.sources.manifests import Manifest
from duoscope.data.sources.paths import find_in_paths
from duoscope.data.sources.source import Source
from duoscope.data.tables.columns import visible_headers
from duoscope.data.tables.grid import Texts, codes_of, count_distinct, empty_column, texts, value_counts
from duoscope.data.tables.headers import as_list, plain

_ID = "(id|ids|uid|uuid|instanceuid|no|nr|num|number|idx|index|code|key|name|identifier|hash)"
#: Plain headers that name a group: the person first, then the article, then what belongs to one person.
_HEADER_TIERS = [
    re.compile(
        rf".*(patient|subject|participant|person|donor){_ID}?|({'|'.join(vocabulary.PATIENT)}){_ID}?|.*mrn|ptid"
    ),
    re.compile(rf".*case{_ID}|(pmc|pubmed|pm|paper|article|publication){_ID}|pmc|doi"),
    re.compile(rf"(.*?)({'|'.join(vocabulary.PART_OF_PATIENT)}|report|scan){_ID}|accession|study|slide|video|uid"),
]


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
    if (classes < 0).all():
        return True
    pairs = np.unique(classes[classes >= 0] * 2 * len(codes) + codes[classes >= 0])
    groups_by_class = np.bincount(pairs // (2 * len(codes)))
    return bool(np.median(groups_by_class) >= (1.5 if is_certain else 3))


def is_group_header(header: str) -> bool:
    return plain(header) == "group" or any(tier.fullmatch(plain(header)) for tier in _HEADER_TIERS)


def find_group_column(plan: Plan, manifest: Manifest) -> None:
    """Choose a column such as `lesion_id` or `pmcid`, where no header is a documented one."""
    named = manifest.columns(plan.data)
    if not plan.is_open("group"):
        return
    if "group" in named.columns:
        _qualify_restarting_numbers(plan, manifest)
        return
    grid = manifest.grid
    labels = named.columns.get("label", empty_column(len(grid)))
    free = [header for header in visible_headers(grid) if header in named.columns and header not in named.headers]
    for tier, expression in enumerate(_HEADER_TIERS):
        headers = [header for header in free if expression.fullmatch(plain(header.rpartition(".")[2]))]
        for header in sorted(headers, key=lambda each: count_distinct(grid[each])):
            cells = grid[header]
            repeats = count_distinct(cells) < len(cells) - cells.null_count
            is_certain = tier < 2 or plain(header).endswith("id")
            if (repeats or tier == 0) and can_be_split(cells, labels, is_certain=is_certain):
                plan.set_column("group", header)
                plan.guess("groups", f"the column '{header}'")
                return
    if manifest.located(plan.data).has_several_a_row:
        is_one_column = len(as_list(plan.data.columns.get("image"))) < 2
        key = named.headers.get("id") or (named.headers["image"] if is_one_column else plan.data.columns["image"])
        plan.set_column("group", as_list(key)[0] if len(as_list(key)) == 1 else key)
        plan.guess("groups", "the rows, each of which names several images")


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
    for header in visible_headers(manifest.grid):
        cells = manifest.grid[header]
        if header not in named.columns or header in named.headers or not 1 < count_distinct(cells) <= 20:
            continue
        if value_counts(cells).keys() != value_counts(named.columns["label"]).keys() or cells.equals(
            named.columns["label"]
        ):
            continue
        numbers = defaultdict(set)
        for path, diagnosis, number in zip(located.paths, cells.to_pylist(), groups.to_pylist(), strict=True):
            if f"/{diagnosis}/{number}/" not in f"/{path}":
                return
            numbers[diagnosis].add(int(number))
        if all(each == set(range(1, len(each) + 1)) for each in numbers.values()):
            patient = named.headers["group"][0]
            plan.set_column("group", [header, patient])
            plan.guess("groups", f"the columns '{header}' and '{patient}', since the numbers start afresh in each")
        return


def find_groups_in_paths(
    plan: Plan, source: Source, paths: Sequence[str | None], labels: Texts, roles: FolderRoles
) -> None:
    """Take the first rule about folders and file names whose groups can be split."""
    present = list(filter(None, paths))
    if not present:
        return
    for rule, is_settled in _path_rules(source, present, labels, roles):
        found = find_in_paths(rule.pattern, paths)
        if any(found) and (is_settled or can_be_split(texts(found), labels, is_certain=rule.is_certain)):
            plan.set(group_pattern=rule.pattern)
            if plan.data.dicom_groups is None:
                plan.set(dicom_groups=True)
            plan.guess("groups", rule.finding)
            return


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
        yield roles.group, roles.group_is_settled
    for rule in file_names.name_rules(paths, [*value_counts(labels), *roles.classes]):
        yield rule, False
