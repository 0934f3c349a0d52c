"""What kind of label a collection has: one class, several findings, or a grade."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from collections.abc import Collection as Container

from duoscope.config.jobs.base import as_option
from duoscope.data.collection import Collection, normalise_label
from duoscope.data.findings import NO_FINDINGS, SEPARATOR, Findings, finding_name
from duoscope.data.inference.plan import Plan
from duoscope.data.row_checks import lists_among
from duoscope.data.sources.manifests import NO, UNCERTAIN, YES
from duoscope.data.sources.source import HEADERS
from duoscope.data.tables.grid import mapped, value_counts
from duoscope.data.tables.headers import as_list, plain, words_of
from duoscope.errors import DuoscopeError, suggest

#: Fewer rows with several labels than this, or a smaller share of them, are mistakes in a single-label set.
_FEWEST_LISTS = 5
_LEAST_SHARE_OF_LISTS = 0.02
_GRADE_HEADERS = frozenset({"grade", "grading", "severity", "stage", "level", "kl", "isup"})
_MOST_INFERRED_GRADES = 10
#: Words for grades, by their rank.
_SCALE = (
    ("no", "none", "normal", "healthy", "absent"),
    ("doubtful",),
    ("minimal",),
    ("mild", "low", "early"),
    ("moderate", "medium", "intermediate"),
    ("severe", "high", "advanced", "late"),
    ("proliferative", "proliferate"),
)


def are_lists_meant(rows_with_several: int, labelled_rows: int) -> bool:
    """Whether so many rows have several labels that the set is plainly multi-label."""
    return rows_with_several >= max(_FEWEST_LISTS, _LEAST_SHARE_OF_LISTS * labelled_rows)


def count_lists(counts: dict[str, int]) -> int:
    """How many rows list several labels, given the rows that have each label."""
    return sum(counts[label] for label in lists_among(set(counts)))


def settle_task(plan: Plan, collection: Collection) -> Collection:
    """The collection with its task and its classes. A task that is worked out is added to the plan."""
    counts = value_counts(collection.table["label"])
    if not counts:
        return collection
    if plan.data.task is None:
        _infer_task(plan, counts)
    if plan.data.task == "multilabel":
        return _with_findings(plan, collection, counts)
    if plan.data.task == "ordinal":
        grades = _grades_in_order(plan, collection.source, list(counts))
        plan.state("labels", f"grades in the order {', '.join(grades)}")
        return collection.with_task("ordinal", grades)
    return collection


def _infer_task(plan: Plan, counts: dict[str, int]) -> None:
    rows_with_several = count_lists(counts)
    if plan.data.order:
        plan.set(task="ordinal")
    elif are_lists_meant(rows_with_several, sum(counts.values())):
        plan.set(task="multilabel")
        plan.guess("labels", f"multi-label, since {rows_with_several:,} rows have several")
    elif _are_plainly_grades(as_list(plan.data.columns.get("label")), counts):
        plan.set(task="ordinal")
        option = as_option("data.task", "multiclass")
        plan.guess("labels", f"ordinal, since they are whole numbers under a grade's header; if not, give {option}")


def _are_plainly_grades(headers: Sequence[str], labels: Container[str]) -> bool:
    """Numbers under a header such as `label` may as well be the codes of classes."""
    if len(headers) != 1 or _GRADE_HEADERS.isdisjoint(words_of(headers[0])):
        return False
    return 3 <= len(labels) <= _MOST_INFERRED_GRADES and all(re.fullmatch(r"\d(\.0)?|10", label) for label in labels)


def _grades_in_order(plan: Plan, source: str, labels: list[str]) -> list[str]:
    """The grades, lowest first, as the data spells them."""
    if plan.data.order:
        spelling = {normalise_label(label): label for label in labels}
        order = [spelling.get(normalise_label(grade), grade) for grade in plan.data.order]
        if len(set(order)) < len(order):
            raise DuoscopeError("data.order names a grade twice.")
        for label in labels:
            if label not in order:
                raise DuoscopeError(
                    f"{source} has the label '{label}', which data.order lacks. {suggest(label, order)}"
                )
        return order
    for rank_of in (_number_in, _rank_on_scale):
        ranks = {label: rank_of(label) for label in labels}
        if len(set(ranks.values()) - {None}) == len(labels):
            return sorted(labels, key=lambda label: ranks[label] or 0)
    example = as_option("data.order", sorted(labels)[:20])
    raise DuoscopeError(f"{source}: its labels do not show their order. Put them lowest first, in {example}")


def _number_in(label: str) -> float | None:
    """The only number in a label such as `2`, `-0.5` or `KL-3`."""
    numbers = re.findall(r"(?:^-)?\d+(?:\.\d+)?", label)
    return float(numbers[0]) if len(numbers) == 1 else None


def _rank_on_scale(label: str) -> float | None:
    words = set(words_of(label))
    ranks = [rank for rank, names in enumerate(_SCALE) if words.intersection(names)]
    # `very mild` and `non-proliferative` are not where their other word would put them.
    return ranks[0] if len(ranks) == 1 and words.isdisjoint({"very", "non", "not"}) else None


def _with_findings(plan: Plan, collection: Collection, counts: dict[str, int]) -> Collection:
    """Write each cell in our own form, with one spelling for each finding."""
    headers = as_list(plan.data.columns.get("label"))
    if len(headers) == 1 and _is_one_findings_column(headers[0], counts):
        return _with_one_finding(collection, finding_name(headers[0]), counts)
    has_a_column_each = len(headers) > 1
    split = (lambda cell: cell.split(SEPARATOR)) if has_a_column_each else _splitter(counts)
    findings = {cell: Findings.of(" ".join(part.split()) for part in split(cell)) for cell in counts}

    uses: Counter[str] = Counter(map(finding_name, headers) if has_a_column_each else ())
    for cell, own in findings.items():
        uses.update(dict.fromkeys(own.present | own.unknown, counts[cell]))
    commonest: dict[str, str] = {}
    spellings = {name: commonest.setdefault(normalise_label(name), name) for name, _ in uses.most_common()}

    cells = {cell: own.renamed(spellings).cell for cell, own in findings.items()}
    collection = collection.with_column("label", mapped(collection.table["label"], cells))
    return _with_findings_of_repeats(collection).with_task("multilabel", sorted(commonest.values()))


def _is_one_findings_column(header: str, cells: Container[str]) -> bool:
    """Under a header such as `label`, 0 and 1 are the numbers of two findings."""
    return plain(header) not in ("label", *HEADERS["label"]) and all(
        cell.lower() in YES + NO + UNCERTAIN for cell in cells
    )


def _with_one_finding(collection: Collection, name: str, values: Container[str]) -> Collection:
    meanings = dict.fromkeys(YES, name) | dict.fromkeys(NO, NO_FINDINGS)
    cells = {value: meanings.get(value.lower()) for value in values}
    return collection.with_column("label", mapped(collection.table["label"], cells)).with_task("multilabel", [name])


def _splitter(cells: Container[str]) -> Callable[[str], list[str]]:
    """How these cells list their findings. Where any has a bar or a semicolon, a comma is part of a name."""
    separators = r"[;|]"
    if not any(re.search(separators, cell) for cell in cells):
        are_numbers = all(re.fullmatch(r"[\d ]+", cell) for cell in cells)
        separators = " " if are_numbers else ","

    def split(cell: str) -> list[str]:
        if not (cell.startswith("[") and cell.endswith("]")):
            return re.split(separators, cell)
        quoted = re.findall(r"""'([^']*)'|"([^"]*)\"""", cell)
        names = [single or double for single, double in quoted] or re.split(r"[,;|]", cell[1:-1])
        return [name.replace(SEPARATOR, "/") for name in names]

    return split


def _with_findings_of_repeats(collection: Collection) -> Collection:
    """A table may have a row for each finding of an image. Each of those rows gets them all, so that they merge."""
    images = collection.table["image"]
    if len(images.drop_null().unique()) == len(images) - images.null_count:
        return collection
    pairs = list(zip(collection["image"], collection["label"], strict=True))
    parts: dict[str, list[str]] = defaultdict(list)
    for image, cell in pairs:
        if image and cell:
            parts[image] += cell.split(SEPARATOR)
    cells = [Findings.of(parts[image]).cell if image in parts else cell for image, cell in pairs]
    return collection.with_column("label", cells)
