"""What the folders on one level of a tree are, by their names: classes, splits, batches or patients."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from duoscope.data.inference import vocabulary
from duoscope.data.sources.paths import is_split, split_in
from duoscope.data.tables.headers import words_of

#: A folder's path from the level that is being looked at, as its parts. An image on the level itself has none.
Folder = tuple[str, ...]

_NUMBERED = re.compile(r"(\D*?)[ _.-]*(\d+)")
_LONG_ID = re.compile(r"\d{4}|^(?=.*\d)[0-9a-f-]{8,}$|\^", re.IGNORECASE)
DATE = re.compile(r"(?<!\d)(19|20)\d\d([01]\d[0-3]\d)?(?!\d)")
#: More numbered folders than this are no scale of grades.
_MOST_NUMBERED_CLASSES = 20


def is_container(name: str) -> bool:
    """Such as `images`, `JPEG files` or `images_002`."""
    words = words_of(name)
    return bool(words) and vocabulary.CONTAINER.issuperset(words)


def is_class_name(name: str) -> bool:
    return not is_container(name) and not is_split(name) and not (split_in(name) and _is_about_images(name))


def _is_about_images(name: str) -> bool:
    return any(word in vocabulary.CONTAINER | vocabulary.BATCH for word in words_of(name))


def split_folders(folders: Sequence[Folder]) -> set[str]:
    """The names on this level that are splits.

    `valid` beside `invalid` is a class. A split has folders below it, or only other splits beside it.
    """
    names = {folder[0] for folder in folders if folder}
    splits = set(map(split_in, names))
    if None not in splits and len(splits) > 1:  # `Training Set` beside `Test Set`, or `train_images`, `test_images`
        has_folders_below = all(len(folder) > 1 for folder in folders) and len(splits) == len(names)
        if has_folders_below or len(set(map(_without_split, names))) == 1:
            return names
    exact = set(filter(is_split, names))
    return exact if exact == names else exact & {folder[0] for folder in folders if len(folder) > 1}


def _without_split(name: str) -> tuple[str, ...]:
    ignored = vocabulary.CONTAINER | vocabulary.BATCH
    return tuple(word for word in words_of(name) if len(word) > 1 and not is_split(word) and word not in ignored)


def are_batches(names: Collection[str]) -> bool:
    """Such as `images_part_1` and `images_part_2`, `jpeg` and `dicom`, or the shards `00000` and `00001`."""
    if all(map(is_container, names)):
        kinds = {word.removesuffix("s") for name in names for word in words_of(name)} & {"photo", "scan", "figure"}
        return len(kinds) < 2  # `photo` beside `scan` is a class
    if all(name.isdecimal() and len(name) >= 5 for name in names):
        return sorted(map(int, names)) == list(range(len(names)))
    stems = {re.sub(r"\d+|(?<=[ _-])[A-Za-z]$", "", name) for name in names}
    words = words_of(stems.pop())
    if stems or not words or vocabulary.NUMBERED_CLASS.intersection(words):
        return False
    return not vocabulary.BATCH.isdisjoint(words) or words[-1] in ("images", "imgs", "files")


def are_named_as_patients(names: Collection[str]) -> bool:
    """Whether a word before their numbers says so: `patient00001`, `sub-01`, `Case 7`."""
    return len(names) > 1 and _mostly([_word_before_number(name) in vocabulary.PATIENT for name in names])


def are_surely_patients(names: Collection[str]) -> bool:
    """Whether even a few of these are patients: they say so, or have long numbers that are no years or dates."""
    are_long = len(names) > 2 and all(re.search(r"\d{4}|\^", name) and not DATE.search(name) for name in names)
    return are_long or are_named_as_patients(names)


def are_ids(names: Collection[str]) -> bool:
    """Whether they are the numbers or codes of patients, or of their studies, rather than the names of classes."""
    if len(names) < 2:
        return False
    if are_named_as_patients(names) or are_peoples_names(names):
        return True
    words = {_word_before_number(name) for name in names}
    if words <= vocabulary.PART_OF_PATIENT or (words == {"p"} and len(names) > 2):
        return True
    if not words.isdisjoint(vocabulary.NUMBERED_CLASS) or _are_numbered_names(names):
        return False
    if _mostly([bool(_LONG_ID.search(name)) for name in names]):
        # `melanoma_2019` beside `nevus_2019` has the same number, which is then no id.
        return len({re.sub(r"\D", "", name) or name for name in names}) > len(names) / 2
    numbered = list(filter(None, map(_NUMBERED.fullmatch, names)))
    if len(numbered) < 0.8 * len(names) or len({match[1] for match in numbered}) > 1:
        return False
    if set(names) == set(map(str, range(len(names)))):  # classes are numbered from 0, and patients seldom are
        return False
    has_three_digits = all(len(match[2]) >= 3 for match in numbered)
    return len(names) > _MOST_NUMBERED_CLASSES or (has_three_digits and len(names) >= 5)


def are_peoples_names(names: Collection[str]) -> bool:
    """Many folders such as `Doe_Jane`. So many diagnoses never all have just two capitalised words of their own."""
    if len(names) < 8 or not all(re.fullmatch(r"[A-Z][a-z'-]+[ _,]+[A-Z][a-z'-]+", name) for name in names):
        return False
    words = Counter(word for name in names for word in words_of(name))
    is_medical = any(re.search(r"(oma|itis|osis|pathy|emia|ism)$", word) for word in words)
    return not is_medical and max(words.values()) <= len(names) / 3 and not _has_a_common_class(names)


def _are_numbered_names(names: Collection[str]) -> bool:
    """Such as `0001_melanoma` and `0002_nevus`: a list of classes, each with its own words."""
    matches = list(filter(None, (re.fullmatch(r"(\d+)[ _.-]+(\D+)", name) for name in names)))
    if len(matches) < len(names):
        return False
    return len({match[2] for match in matches}) == len(names) and max(int(match[1]) for match in matches) <= len(names)


def classes_before_numbers(names: Collection[str]) -> list[str]:
    """The classes of folders that each hold one patient and are named like `AMD1`, `AMD2`, `NORMAL1`; or none."""
    matches = [_NUMBERED.fullmatch(name) for name in names]
    if not all(matches):
        return []
    counts = Counter(match[1] for match in matches if match)
    last_words = {word for prefix in counts for word in words_of(prefix)[-1:]}
    not_classes = vocabulary.NUMBERED_CLASS | vocabulary.BATCH | vocabulary.SOURCE
    if len(counts) < 2 or min(counts.values()) < 3 or min(map(len, counts)) < 2 or last_words & not_classes:
        return []
    classes = {_without_patient_word(prefix) for prefix in counts}
    if len(classes) < len(counts) or classes <= vocabulary.PATIENT or any(map(split_in, classes)):
        return []
    return sorted(classes)


def _without_patient_word(prefix: str) -> str:
    """`tumour_case` is the class `tumour`. `case` alone, beside `control`, is a class."""
    match = re.fullmatch(r"(.+?)[ _-]+([A-Za-z]+)", prefix)
    return match[1] if match and match[2].lower() in vocabulary.PATIENT else prefix


def are_words(names: Collection[str]) -> bool:
    """Whether folders could be classes: there are several, and they are no ids, batches, splits, views or `images`."""
    if len(names) < 2 or are_ids(names) or are_batches(names) or not all(map(is_class_name, names)):
        return False
    if all(vocabulary.VIEW.issuperset(words_of(name)) for name in names):
        return False
    return 2 * sum(bool(re.search(r"\d", name)) for name in names) <= len(names)


def children_of(folders: Sequence[Folder]) -> dict[str, set[str]]:
    """The names on the next level, by the name on this one."""
    children = defaultdict(set)
    for folder in folders:
        if len(folder) > 1:
            children[folder[0]].add(folder[1])
    return dict(children)


def are_categories(folders: Sequence[Folder]) -> bool:
    """Whether the folders on this level only gather classes, or are collections that each have the same classes."""
    if not all(len(folder) > 1 for folder in folders) or not are_words({folder[1] for folder in folders}):
        return False
    children = children_of(folders)
    if _has_a_common_class(children):
        return False
    gathering = vocabulary.CATEGORY | vocabulary.SOURCE
    if all(not gathering.isdisjoint(words_of(name)) for name in children):
        return True
    if all(len(below) > 1 and _begin_with(name, below) for name, below in children.items()):  # `lung/lung_aca`
        return True
    first, *others = children.values()
    return all(below == first for below in others) and (_has_a_common_class(first) or len(first) >= 5)


def _has_a_common_class(names: Collection[str]) -> bool:
    return any(not vocabulary.COMMON_CLASS.isdisjoint(words_of(name)) for name in names)


def _begin_with(parent: str, children: Collection[str]) -> bool:
    return all(words_of(child)[:1] == words_of(parent)[:1] for child in children)


def are_common_classes(names: Collection[str]) -> bool:
    """Whether folders below patients' folders are classes: `0` and `1`, or `benign` and `malignant`."""
    if set(names) == {"0", "1"}:
        return True
    if not 1 < len(names) <= 6 or any(re.search(r"\d", name) for name in names):
        return False
    return all(vocabulary.COMMON_CLASS.issuperset(words_of(name)) for name in names)


def _word_before_number(name: str) -> str | None:
    match = re.search(r"\d", name)
    words = words_of(name[: match.start()]) if match else []
    words = words[:-1] if len(words) > 1 and words[-1] in ("id", "no", "nr") else words
    return words[-1] if words else None


def _mostly(answers: Sequence[bool]) -> bool:
    return sum(answers) >= 0.8 * len(answers)
