"""Settling each row's group, from what its reader gave and what its DICOM header says.

In order: a group that the user gave, a real patient id, a group guessed from folders or names, the study, the series.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from duoscope.data.collection import Collection
from duoscope.data.disjoint_sets import DisjointSets
from duoscope.data.images.formats.base import DicomHeader
from duoscope.data.privacy.pseudonyms import patient_key, pseudonym

_PLACEHOLDER_WORDS = re.compile(
    r"|anon(ymous|ymi[sz]ed)?|unknown|unk|none|null|nan|na|removed|redacted|deleted|deidentified|hidden|masked"
    r"|missing|empty|blank|dummy|default|x{3,}|no(id|name|tavailable|specified|tspecified)|(anonymous)?patient(id)?"
)
#: One patient's name may be written in a few ways. An id with this many names is several people's.
_FEWEST_NAMES = 4
#: Numbers of visits. `_MANY` cast doubt on an id that looks made up, and `_VERY_MANY` on any.
_MANY = 4
_VERY_MANY = 8

#: What ties rows together, as its kind and its value. The kinds are in the order in which they name a group.
Link = tuple[int, str]
_PATIENT, _FOLDER, _STUDY, _SERIES, _PERSON = range(5)


def is_placeholder(text: str) -> bool:
    """Whether an id is blank, or a word that anonymisers write in place of one."""
    return _PLACEHOLDER_WORDS.fullmatch(re.sub(r"[\W_]+", "", text.casefold())) is not None


@dataclass(frozen=True)
class _Row:
    position: int
    header: DicomHeader
    label: str | None
    #: The group that its reader guessed from folders or names, or empty.
    folder: str


@dataclass(frozen=True)
class Groups:
    #: One for each row.
    names: list[str | None]
    #: How many rows have a patient id that is blank or a placeholder.
    without_id: int = 0


def settle_groups(collection: Collection, headers: Sequence[DicomHeader | None], site: str | None) -> Groups:
    """The groups, with those from DICOM's fields as keyed hashes. `headers` has one for each row."""
    names = collection["group"]
    rows = [
        _Row(position, header, label, group or "")
        for position, (header, label, group) in enumerate(zip(headers, collection["label"], names, strict=True))
        if header and (collection.guessed_groups or not group)
    ]
    if not rows:
        return Groups(names)

    placeholders = _placeholder_ids(rows)
    unidentified = [row for row in rows if row.header.patient in placeholders]
    identified = [row for row in rows if row.header.patient not in placeholders]
    identifiers = {row.position: row.header.patient for row in identified}
    for row, (kind, value) in zip(unidentified, _link_unidentified(unidentified, identified), strict=True):
        if kind == _FOLDER:
            names[row.position] = value or None
        else:
            identifiers[row.position] = value

    key = patient_key() if identifiers else b""
    prefix = f"{site}/" if site else ""
    pseudonyms = {identifier: prefix + pseudonym(identifier, key) for identifier in set(identifiers.values())}
    for position, identifier in identifiers.items():
        names[position] = pseudonyms[identifier]
    return Groups(names, len(unidentified))


def _placeholder_ids(rows: Sequence[_Row]) -> set[str]:
    """The patient ids that are not one person's."""
    by_id = defaultdict(list)
    for row in rows:
        by_id[row.header.patient].append(row)
    zeros = {patient for patient in by_id if set(patient) == {"0"}}
    # Among other numbers, 0 may just be the first.
    plain = set() if any(patient.isdigit() for patient in by_id.keys() - zeros) else zeros
    for patient, own in by_id.items():
        if is_placeholder(patient) or len({row.header.person for row in own}) >= _FEWEST_NAMES:
            plain.add(patient)
    others = {patient: own for patient, own in by_id.items() if patient not in plain}
    return plain | _overused(others, len({row.label for row in rows if row.label})) | _made_afresh(others)


def _made_afresh(by_id: dict[str, list[_Row]]) -> set[str]:
    """The ids, if an anonymiser drew one for each file or study: none recurs, and folders or studies hold several."""
    is_one_a_file = all(len(own) == 1 for own in by_id.values())
    is_one_a_study = all(own[0].header.study and _count_visits(own) == 1 for own in by_id.values())
    if not is_one_a_file and not is_one_a_study:
        return set()
    for kind in (_FOLDER, _STUDY):
        holders = defaultdict(set)
        for patient, own in by_id.items():
            holders[dict(_links(own[0])).get(kind)].add(patient)
        holders.pop(None, None)
        sizes = [len(ids) for ids in holders.values()]
        are_shared = len(sizes) >= _MANY and sum(size > 1 for size in sizes) >= len(sizes) / 4
        # A folder of very many whole studies is more likely a kind of disease than a patient.
        if are_shared and (is_one_a_file or median(sizes) <= _VERY_MANY):
            return set().union(*holders.values())
    return set()


def _overused(by_id: dict[str, list[_Row]], class_count: int) -> set[str]:
    """The ids that cover too much to be one person's. In doubt an id is real, since parting a patient leaks."""
    if len(by_id) == 1:
        return {patient for patient, own in by_id.items() if _is_constant(patient, own)}
    visits = {patient: _count_visits(own) for patient, own in by_id.items()}
    is_one_for_each_class_or_source = len(by_id) <= max(class_count, 2) and min(visits.values(), default=0) >= _MANY
    if not is_one_for_each_class_or_source:
        return _outliers(visits)
    return {patient for patient in by_id if _shape(patient) is None or visits[patient] >= _VERY_MANY}


def _is_constant(patient: str, rows: Sequence[_Row]) -> bool:
    """Whether the only id of a collection is everyone's, or the collection is one patient's."""
    # Where the studies and series were blanked too, each file is all that there is to count.
    visits = _count_visits(rows)
    count = visits or len(rows)
    in_several_classes = len({row.label for row in rows if row.label}) > 1
    if _shape(patient) is None:
        return count >= _MANY or in_several_classes
    return (count >= _MANY and in_several_classes) or visits >= 2 * _VERY_MANY


def _outliers(visits: dict[str, int]) -> set[str]:
    """The ids with far more visits than is usual, which also look unlike the rest or outnumber them all."""
    usual = median(sorted(visits.values())[:-1] or [0])
    crowded = {patient for patient, count in visits.items() if count >= max(3 * usual, _MANY)}
    usual_shapes = {_shape(patient) for patient in visits if patient not in crowded}
    half = max(sum(visits.values()) / 2, _VERY_MANY)
    return {patient for patient in crowded if _shape(patient) not in usual_shapes or visits[patient] > half}


def _count_visits(rows: Sequence[_Row]) -> int:
    """How many separate examinations the rows show signs of; 0 if they show none."""
    folders = {row.folder for row in rows if row.folder}
    studies = {row.header.study for row in rows if row.header.study}
    series = {row.header.series for row in rows if row.header.series}
    return max(len(folders), len(studies) or len(series))


def _shape(patient: str) -> str | None:
    """`MRN-0417` has the shape `A-9`. An id without digits, or like `99999` or `123456`, has none."""
    if not re.search(r"\d", patient) or re.fullmatch(r"0+|(\d)\1{3,}|0?12345\d*", patient):
        return None
    return re.sub(r"[^\W\d]+", "A", re.sub(r"\d+", "9", patient))


def _link_unidentified(rows: Sequence[_Row], identified: Sequence[_Row]) -> list[Link]:
    """For each row without a usable id, what names its group. Rows that share any link share a group."""
    if not rows:
        return []
    unusable = _constant_links(rows)
    links = [[link for link in _links(row) if link not in unusable] for row in rows]
    together = DisjointSets[Link]()
    for own in links:
        for link in own[1:]:
            together.join(own[0], link)

    members = defaultdict(set)
    for own in links:
        for link in own:
            members[together.root(link)].add(link)
    patients = _sole_patients(identified)
    names = {root: _name_of(linked, patients) for root, linked in members.items()}
    return [names[together.root(own[0])] if own else (_FOLDER, "") for own in links]


def _links(row: _Row) -> list[Link]:
    header = row.header
    values = {_FOLDER: row.folder, _STUDY: header.study, _SERIES: header.series, _PERSON: header.person}
    return [(kind, value) for kind, value in values.items() if value]


def _constant_links(rows: Sequence[_Row]) -> set[Link]:
    """The studies, series and names that an anonymiser wrote alike for different people."""
    holders: dict[Link, list[_Row]] = defaultdict(list)
    for row in rows:
        for link in _links(row):
            holders[link].append(row)
    counts = Counter(kind for kind, _ in holders)
    class_count = len({row.label for row in rows if row.label})

    constant = set()
    for kind in (_STUDY, _SERIES):
        is_sole = counts[kind] == 1 and max(class_count, counts[_FOLDER], counts[_STUDY]) > 1
        is_one_a_class = counts[kind] <= class_count and max(counts[_FOLDER], counts[_STUDY]) > 2 * counts[kind]
        if is_sole or is_one_a_class:
            constant |= {link for link in holders if link[0] == kind}
    people = {value: own for (kind, value), own in holders.items() if kind == _PERSON}
    return constant | {(_PERSON, person) for person in _constant_names(people, class_count)}


def _constant_names(people: dict[str, list[_Row]], class_count: int) -> set[str]:
    """A name is trusted only among several others, and while it has no more visits than is usual."""
    if len(people) <= max(class_count, 2):
        return set(people)
    visits = {person: _count_visits(own) for person, own in people.items()}
    most = max(3 * median(visits.values()), _MANY)
    return {person for person in people if visits[person] > most or is_placeholder(person.partition("\t")[0])}


def _sole_patients(identified: Sequence[_Row]) -> dict[Link, str]:
    """The real patient id of each folder, study and series that has just one."""
    patients = defaultdict(set)
    for row in identified:
        for link in _links(row):
            patients[link].add(row.header.patient)
    return {link: min(ids) for link, ids in patients.items() if len(ids) == 1 and link[0] != _PERSON}


def _name_of(linked: set[Link], patients: dict[Link, str]) -> Link:
    """The id that other files of these folders or studies kept, or else the first of the links."""
    return min(linked | {(_PATIENT, patients[link]) for link in linked if link in patients})
