"""Finding the label in a table whose header does not say `label`."""

import math
import posixpath
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow.compute as pc

from duoscope.config.jobs.base import as_option
from duoscope.data.inference import vocabulary
from duoscope.data.inference.groups import is_group_header
from duoscope.data.inference.in_paths.folder_levels import FolderRoles
from duoscope.data.inference.plan import Plan
from duoscope.data.inference.task import are_lists_meant
from duoscope.data.row_checks import lists_among
from duoscope.data.sources.manifests import NO, UNCERTAIN, YES, Manifest, is_one_of
from duoscope.data.sources.paths import find_in_paths
from duoscope.data.tables.columns import NamedColumns
from duoscope.data.tables.delimited import UNNAMED
from duoscope.data.tables.grid import Grid, Texts, codes_of, count_distinct, texts, value_counts
from duoscope.data.tables.headers import as_list, plain, words_of
from duoscope.errors import DuoscopeError

_MOST_CLASSES = 2000
#: A column that is not named like a label is a candidate only with at most this many values, or numbers.
_MOST_UNNAMED_CLASSES = 50
_MOST_UNNAMED_NUMBERS = 10
_MOST_WORDS = 8
_MOST_LISTED = 20


@dataclass(frozen=True)
class Candidate:
    #: One header, or those of one-hot columns.
    choice: str | list[str]
    #: Rows by class, the commonest first.
    counts: dict[str, int]
    #: Whether its header or its form says that it is a label, and not only that it has few values.
    is_likely: bool

    @property
    def name(self) -> str:
        if isinstance(self.choice, str):
            return f"the column '{self.choice}'"
        return f"the one-hot columns {', '.join(self.choice)}"

    def describe(self) -> str:
        return f"  {describe_counts(self.counts)}: {as_option('data.columns.label', self.choice)}"


def describe_counts(counts: dict[str, int]) -> str:
    shown = ", ".join(f"{value[:30]} {count:,}" for value, count in list(counts.items())[:6])
    return f"{shown} and {len(counts) - 6:,} more" if len(counts) > 6 else shown


def is_continuous(values: Sequence[str]) -> bool:
    """Whether distinct label values are measurements, such as ages, rather than the numbers of classes."""
    numbers = _as_numbers(values)
    if numbers is None:
        return False
    has_fractions = any(not number.is_integer() for number in numbers)
    return len(numbers) > (10 if has_fractions else 30) and (has_fractions or not _are_class_numbers(numbers))


def _are_class_numbers(numbers: Sequence[float]) -> bool:
    return min(numbers) in (0, 1) and max(numbers) - min(numbers) + 1 == len(set(numbers))


def _as_numbers(values: Sequence[str]) -> list[float] | None:
    try:
        numbers = [float(value) for value in values]
    except ValueError:
        return None
    return numbers if all(map(math.isfinite, numbers)) else None


def is_named_like_a_label(header: str) -> bool:
    words = words_of(header)
    if plain(header) in ("dxtype", "diagnosistype") or not vocabulary.ABOUT_LABEL.isdisjoint(words[1:]):
        return False
    if words[:1] and words[0] in vocabulary.ABOUT_LABEL - {"image"}:
        return False
    return not vocabulary.LABEL.isdisjoint([*words, plain(header)])


def label_candidates(grid: Grid, headers: Sequence[str], name: str = "") -> list[Candidate]:
    """Those of the `headers` that could be the label, the likely ones first.

    Args:
        name: The table's own. The only candidate is likely in a table named for its labels, or without a header.
    """
    few_valued = [header for header in headers if count_distinct(grid[header]) <= _MOST_CLASSES]
    counts = {header: value_counts(grid[header]) for header in few_valued}
    one_hot = _one_hot_run(
        grid, [header for header in counts if _is_yes_or_no(counts[header]) and not _is_fact(header)]
    )
    candidates = [one_hot] if one_hot else []
    for header, counted in counts.items():
        if (not one_hot or header not in one_hot.choice) and _could_be_classes(header, counted):
            candidates.append(Candidate(header, counted, is_named_like_a_label(header)))
    if len(candidates) == 1 and (re.search(r"(?i)label|truth|diagnos", name) or UNNAMED in candidates[0].choice):
        return [replace(candidates[0], is_likely=True)]
    return sorted(candidates, key=lambda candidate: not candidate.is_likely)


def _is_fact(header: str) -> bool:
    words = [word for word in words_of(header.rpartition(".")[2]) if word != "no" or len(header) <= 3]
    return not is_named_like_a_label(header) and not vocabulary.METADATA.isdisjoint(words)


def _is_yes_or_no(values: Collection[str]) -> bool:
    return bool(values) and all(value.lower() in YES + NO for value in values)


def _could_be_classes(header: str, counts: dict[str, int]) -> bool:
    filled = sum(counts.values())
    if len(counts) < 2 or is_continuous(list(counts)) or _is_fact(header):
        return False
    if np.mean([len(value.split()) for value in counts]) > _MOST_WORDS:
        return False
    if is_named_like_a_label(header):
        return len(counts) <= max(filled / 2, 10)
    if is_group_header(header) or (len(counts) > 4 and 4 * len(counts) > filled):  # patients, rather than classes
        return False
    numbers = _as_numbers(list(counts))
    if numbers and (len(numbers) > _MOST_UNNAMED_NUMBERS or not all(number.is_integer() for number in numbers)):
        return False
    return len(counts) <= min(filled / 2, _MOST_UNNAMED_CLASSES) and not any(value.endswith(".") for value in counts)


def _one_hot_run(grid: Grid, headers: Sequence[str]) -> Candidate | None:
    """The longest run of yes-or-no columns of which nearly every row has exactly one set."""
    is_set = [is_one_of(grid[header], YES) for header in headers]
    best = range(0)
    for start in range(len(headers)):
        covered = np.zeros(len(grid), bool)
        end = start
        while end < len(headers) and not (covered & is_set[end]).any():
            covered |= is_set[end]
            end += 1
        if end - start > len(best) and covered.mean() >= 0.95:
            best = range(start, end)
    counts = {headers[position]: int(is_set[position].sum()) for position in best if is_set[position].any()}
    if len(counts) < 2:
        return None
    return Candidate([headers[position] for position in best], counts, is_likely=True)


def correspond(first: Texts, second: Texts) -> bool:
    """Whether two columns make the same classes, under whatever names, in the rows that have both."""
    codes = np.stack([codes_of(first), codes_of(second)], axis=1)
    codes = codes[(codes >= 0).all(axis=1)]
    pairs = len(np.unique(codes[:, 0] * len(first) + codes[:, 1]))
    return pairs == len(np.unique(codes[:, 0])) == len(np.unique(codes[:, 1])) > 1


def find_label_column(plan: Plan, manifest: Manifest, roles: FolderRoles) -> None:
    """Use the only candidate, or stop and list them.

    A column that merely has few values is not taken over class folders, nor where the items have text to be searched.
    """
    named = manifest.columns(plan.data)
    if not plan.is_open("label") or "label" in named.columns:
        return
    grid = manifest.grid
    found = label_candidates(grid, named.others, name=posixpath.basename(manifest.tables[0]))
    candidates = [each for each in found if each.is_likely or _is_one_an_image(each, grid, named)]
    contenders = _contenders(grid, candidates)
    was_joined_for_text = plan.data.join != plan.given.join
    has_text = ("caption" in named.columns or "title" in named.columns) and not was_joined_for_text
    folder_levels = _folder_levels_of_rows(plan, manifest, roles)
    if folder_levels:
        contenders = _beside_class_folders(plan, grid, contenders, folder_levels)
    elif not contenders and not has_text:
        contenders = candidates

    is_undecided = len(contenders) != 1 and not folder_levels and not (has_text and not contenders)
    is_asked_for = plan.data.task == "multilabel" and not any(map(_holds_lists, contenders))
    if (is_asked_for or (is_undecided and plan.data.task is None)) and take_finding_columns(plan, grid, named.others):
        return
    if len(contenders) == 1:
        plan.set_column("label", contenders[0].choice)
        plan.guess("labels", f"{contenders[0].name}, the best candidate")
    elif contenders and plan.needs_labels:
        opening = f"{grid.source} has no `label` column, and several could be the label."
        raise DuoscopeError(_choices(opening, candidates))
    elif plan.needs_labels and not folder_levels:
        _note_no_label(plan, grid, candidates, named.others)


def _holds_lists(candidate: Candidate) -> bool:
    return isinstance(candidate.choice, str) and bool(lists_among(set(candidate.counts)))


def take_finding_columns(plan: Plan, grid: Grid, headers: Sequence[str]) -> bool:
    """Take the columns of 1, 0 and -1 as the findings, if the user asked for multi-label or they plainly are."""
    findings = [header for header in headers if _could_be_a_finding(grid, header)]
    is_asked_for = plan.data.task == "multilabel"
    if len(findings) < (2 if is_asked_for else 3) or not (is_asked_for or _overlap(grid, findings)):
        return False
    never_absent = [header for header in findings if not is_one_of(grid[header], NO).any()]
    if len(findings) - len(never_absent) >= 2 and never_absent:
        findings = [header for header in findings if header not in never_absent]
        names = ", ".join(never_absent)
        plan.notes.append(f"A blank cell means unknown, so columns that never say 0 are no findings: {names}.")
    plan.set_column("label", findings)
    plan.set(task="multilabel")
    plan.guess("labels", f"multi-label, with a column for each finding: {', '.join(findings)}")
    return True


def _could_be_a_finding(grid: Grid, header: str) -> bool:
    if _is_fact(header) or count_distinct(grid[header]) > len(YES + NO):
        return False
    values = {value.lower() for value in value_counts(grid[header])}
    return bool(values) and values <= {*YES, *NO, *UNCERTAIN}


def _overlap(grid: Grid, headers: Sequence[str]) -> bool:
    """Whether many rows have several of these columns set."""
    marks = np.sum([is_one_of(grid[header], YES) for header in headers], axis=0)
    return are_lists_meant(int((marks > 1).sum()), len(grid))


def find_task_of_columns(plan: Plan, manifest: Manifest) -> None:
    """Several label columns that the user named are one-hot, unless they overlap or say "uncertain"."""
    headers = as_list(plan.data.columns.get("label"))
    if len(headers) < 2 or plan.data.task or plan.data.order:
        return
    grid = manifest.grid
    if _overlap(grid, headers) or any(is_one_of(grid[header], UNCERTAIN).any() for header in headers):
        plan.set(task="multilabel")
        plan.guess("labels", "multi-label, since the columns are not one-hot")


def _folder_levels_of_rows(plan: Plan, manifest: Manifest, roles: FolderRoles) -> list[Texts]:
    """For each row, its image's class folder, and then its folder on each finer level. Empty without class folders."""
    if not roles.label or not roles.has_classes:
        return []
    located = manifest.located(plan.data)
    levels = []
    for pattern in (roles.label.pattern, *roles.finer_labels):
        by_row = dict(zip(located.positions, find_in_paths(pattern, located.paths), strict=True))
        levels.append(texts(map(by_row.get, range(len(manifest.grid)))))
    return levels if count_distinct(levels[0]) > 1 else []


def _contenders(grid: Grid, candidates: Sequence[Candidate]) -> list[Candidate]:
    """The likely candidates. One finding among several, such as `No Finding`, is no likelier than the others."""
    likely = [candidate for candidate in candidates if candidate.is_likely]
    findings = [each for each in candidates if _is_yes_or_no(each.counts.keys() - {"-1", "-1.0"})]
    if len(likely) == 1 and likely[0] in findings and len(findings) > 2 and plain(str(likely[0].choice)) != "target":
        return findings
    if len(likely) == 2 and all(isinstance(each.choice, str) for each in likely):
        return _without_numbered_twin(grid, likely)
    return likely


def _beside_class_folders(
    plan: Plan, grid: Grid, contenders: list[Candidate], folder_levels: Sequence[Texts]
) -> list[Candidate]:
    """The one column to take in place of the class folders, or none: a doubt about it does not block them."""

    def matching(level: Texts) -> list[Candidate]:
        return [each for each in contenders if isinstance(each.choice, str) and correspond(grid[each.choice], level)]

    if matching(folder_levels[0]):
        return []
    for level in reversed(folder_levels[1:]):
        if matching(level):
            return matching(level)[:1]
    if len(contenders) > 1:
        lines = [candidate.describe() for candidate in contenders[:_MOST_LISTED]]
        plan.notes.append("\n".join(["The folders are the labels. The table could give others:", *lines]))
        return []
    return contenders


def _is_one_an_image(candidate: Candidate, grid: Grid, named: NamedColumns) -> bool:
    """Whether rows that repeat an image agree in the column. One that tells them apart is no class of the image."""
    if "image" not in named.columns:
        return True
    images = named.columns["image"]
    pairs = pc.binary_join_element_wise(images, grid[as_list(candidate.choice)[0]], "\0")
    return count_distinct(pairs) <= count_distinct(images)


def _without_numbered_twin(grid: Grid, pair: list[Candidate]) -> list[Candidate]:
    """`diagnosis` and `target` are one candidate if one only numbers the other."""
    named = [candidate for candidate in pair if _as_numbers(list(candidate.counts)) is None]
    first, second = (grid[as_list(candidate.choice)[0]] for candidate in pair)
    return named if len(named) == 1 and correspond(first, second) else pair


def _choices(opening: str, candidates: Sequence[Candidate]) -> str:
    lines = [f"{opening} Choose one:", *(candidate.describe() for candidate in candidates[:_MOST_LISTED])]
    if len(candidates) > _MOST_LISTED:
        lines.append(f"  and {', '.join(str(candidate.choice) for candidate in candidates[_MOST_LISTED:])}")
    return "\n".join([*lines, f"For search alone, with no classifier: {as_option('data.columns.label', None)}"])


def _note_no_label(plan: Plan, grid: Grid, candidates: Sequence[Candidate], free: Sequence[str]) -> None:
    if candidates:
        plan.notes.append(_choices("No label column was found, so a model will search but not classify.", candidates))
        return
    for header in free:
        if is_named_like_a_label(header) and is_continuous(list(value_counts(grid[header]))):
            plan.notes.append(f"The column '{header}' holds continuous numbers, not classes, so it is not the label.")


def find_uncertain_label(plan: Plan, manifest: Manifest) -> None:
    """In a finding's column of 1, 0 and -1, the -1 means "uncertain", which is no class."""
    named = manifest.columns(plan.data)
    if plan.data.unlabelled is not None or plan.data.task in ("multilabel", "ordinal") or "label" not in named.columns:
        return
    header = named.headers["label"][0]
    counts = value_counts(named.columns["label"]) if count_distinct(named.columns["label"]) == 3 else {}
    numbers = _as_numbers(list(counts)) or []
    if sorted(numbers) == [-1, 0, 1] and not is_named_like_a_label(header):
        uncertain = list(counts)[numbers.index(-1)]
        plan.set(unlabelled=[uncertain])
        plan.guess("labels", f"{uncertain} means uncertain, so its {counts[uncertain]:,} rows have no label")
