"""Finding a patient's number in images' names, such as `amd_1084498_2`, `person12_bacteria_3` and `10_left`."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from duoscope.data.images.decode import without_image_suffix
from duoscope.data.inference import vocabulary
from duoscope.data.inference.in_paths.folder_levels import PathRule, one_of
from duoscope.data.inference.in_paths.folder_names import DATE
from duoscope.data.tables.headers import plain, words_of

_CLASS_PATIENT_NUMBER = re.compile(r"([^/]+)/\1-\d+-\d+\.[^./]+$", re.IGNORECASE)
_WORD_AND_NUMBER = re.compile(r"(?i)([a-z]+?)[ _-]?(?:id[ _-]?)?\d")
_SIDE = r"(?i)^(\D*\d+)(?:l|r|od|os|le|re|left|right)(?![a-z])"
_PREFIX = re.compile(r"\D*")
#: The first part of a name that has a digit, and each part after it.
_FIRST_PART = r"\d[^\W_]*"
_NEXT_PART = r"[ _-]+[^\W_]+"
_MOST_PARTS = 6
_MOST_FAMILIES = 40
_BLOCKS = 20
_BLOCK_NAMES = 250


def class_patient_number(locations: Sequence[str]) -> PathRule | None:
    """Files named `CLASS-patient-number` in the folder `CLASS`, as Kermany's are. The patient is one in all classes."""
    matches = (_CLASS_PATIENT_NUMBER.fullmatch("/".join(location.rsplit("/", 2)[-2:])) for location in locations)
    classes = {match[1] for match in matches if match}
    if not classes:
        return None
    return PathRule(rf"(?i)^(?:{one_of(classes)})-(\d+)-\d+\.", "file names of the form CLASS-patient-number", True)


def patient_folders(paths: Sequence[str]) -> PathRule | None:
    """Folders such as `patient00001`, at whatever depth."""
    folders = {posixpath.dirname(path) for path in paths}
    pattern = rf"{_patient_word(folders)}[^/]*/"
    if 2 * sum(bool(re.search(pattern, f"{folder}/")) for folder in folders) <= len(folders):
        return None
    return PathRule(pattern, "folders that are named as patients", is_certain=True)


def _patient_word(names: Iterable[str]) -> str:
    """A pattern for the words for a patient that these names have, with the number that follows."""
    words = {word.lower() for name in names for word in _WORD_AND_NUMBER.findall(name)} & vocabulary.PATIENT
    return rf"(?i)(?<![a-z])((?:{one_of(words or ['patient'])})[ _-]?(?:id[ _-]?)?\d+)"


def name_rules(paths: Sequence[str], classes: Collection[str]) -> Iterator[PathRule]:
    """The ways in which the files' names may hold their patients, the likeliest first."""
    names = list(dict.fromkeys(without_image_suffix(path.rpartition("/")[2]) for path in paths))
    sample = _blocks_of(names)
    named = _patient_word(sample)
    if _share_matching(named, sample) > 0.9 and _repeats(_keys(named, sample)):
        yield PathRule(named, "the patients' numbers in the file names", is_certain=True)
    if _share_matching(_SIDE, sample) > 0.9 and _repeats(_keys(_SIDE, sample)):
        yield PathRule(_SIDE, "file names that are a number and a side")
    shared_start = _shared_start(names, classes)
    if shared_start:
        yield shared_start
    shared_end = _shared_end(sample)
    if shared_end:
        yield shared_end
    first_word = r"^([^\W\d_]+(?:[ _-][^\W\d_]+)*)[ _-]*\d"
    words = _keys(first_word, sample)
    # Under the label's or another short list of words, the numbers only run on. Many words are people's names.
    if len(words) >= max(10, 3 * len(classes)) and words.total() > 0.9 * len(sample) and _repeats(words):
        yield PathRule(first_word, "the words that the file names begin with")


def _shared_start(names: Sequence[str], classes: Collection[str]) -> PathRule | None:
    """The shortest start of a name that ends in a number, and that a few files share.

    Names that begin with the same letters are a family, and each family has its own length of start: a collection may
    have both `person12_bacteria_3` and `NORMAL2-IM-1427-0001`.
    """
    families = defaultdict(list)
    for name in names:
        prefix = _PREFIX.findall(name)[0]
        if prefix != name:
            families[prefix].append(name)
    if len(families) > _MOST_FAMILIES:  # such as hashes
        parts = _parts_in_start(_blocks_of(names))
        pattern = rf"^(\D*{_start(parts)})" if parts else None
    else:
        pattern = _pattern_of_families(families, {plain(name) for name in classes})
    if pattern is None:
        return None
    keys = _keys(pattern, _blocks_of(names))
    if not keys:
        return None
    example = re.sub(r"\d", "#", next(name for name in names if re.match(pattern, name)))
    is_long = all(re.search(r"\d{4}", key) and not DATE.search(key) for key in keys)
    return PathRule(pattern, f"the start that file names share, as in {example}", is_certain=is_long)


def _shared_end(names: Sequence[str]) -> PathRule | None:
    """A code with letters and a long number, which files share after parts of their own, such as a tile's name."""
    for skipped in range(1, 4):
        before = rf"^(?:[^\W_]+[ _-]+){{{skipped}}}"
        rests = [re.sub(before, "", name) for name in names if re.match(before, name)]
        have_own_starts = 2 * len(_keys(f"({before})", names)) > len(names)
        parts = _parts_in_start(rests) if have_own_starts and len(rests) > 0.9 * len(names) else None
        for length in range(parts, _MOST_PARTS) if parts else ():
            starts = _starts(rests, length)
            if _repeats(starts) and all(re.search(r"[^\W\d_].*\d{4}", start) for start in starts):
                return PathRule(rf"{before}(\D*{_start(length)})", "the code that file names share after their start")
    return None


def _pattern_of_families(families: dict[str, list[str]], classes: set[str]) -> str | None:
    samples = {prefix: _blocks_of(names) for prefix, names in families.items()}
    lengths = {prefix: _parts_in_start(sample) for prefix, sample in samples.items()}
    found = {prefix: parts for prefix, parts in lengths.items() if parts}
    if not found:
        return None
    # A family of one or two patients shows no length of its own, and takes the usual one if that gives usual groups.
    usual = Counter(found.values()).most_common(1)[0][0]
    largest = max(max(_starts(samples[prefix], parts).values()) for prefix, parts in found.items())
    for prefix in lengths.keys() - found.keys():
        starts = _starts(samples[prefix], usual)
        if starts and max(starts.values()) <= 2 * largest and not _is_no_patient(min(starts)):
            found[prefix] = usual

    # A class's name is no part of the patient's, so that a patient who is in two classes is one group. A long
    # number needs no word before it, and that word may well be a class.
    by_form = defaultdict(list)
    for prefix, parts in sorted(found.items()):
        has_long_numbers = parts == 1 and all(re.match(r"\D*\d{6}", name) for name in samples[prefix])
        by_form[parts, plain(prefix) in classes or has_long_numbers].append(prefix)
    forms = []
    for (parts, is_class), prefixes in by_form.items():
        before = f"(?:{one_of(prefixes)})" if len(prefixes) > 1 else one_of(prefixes)
        forms.append(f"^{before}({_start(parts)})" if is_class else f"^({before}{_start(parts)})")
    return "|".join(forms)


def _parts_in_start(names: Sequence[str]) -> int | None:
    """How many parts, from the first with a digit, name the patient. None if the names only run on."""
    for parts in range(1, _MOST_PARTS + 1):
        starts = _starts(names, parts)
        if starts.total() < 0.8 * len(names) or not _repeats(starts):
            return None
        is_too_coarse = len(starts) < 3 or max(starts.values()) > 0.6 * len(names)
        if not is_too_coarse and not _is_no_patient(min(starts)):
            return parts
    return None


def _is_no_patient(start: str) -> bool:
    """Whether the start ends in the number of a batch, a source or a class, or in a year or a camera's date."""
    words = words_of(start)
    if words and words[-1] in vocabulary.BATCH | vocabulary.SOURCE | vocabulary.NUMBERED_CLASS - {"covid", "dr"}:
        return len(re.findall(r"\d+", start)) == 1 and not re.search(r"\d{4}", start)
    return bool(words) and words[0] in vocabulary.CAMERA and bool(DATE.search(start))


def _start(parts: int) -> str:
    return _FIRST_PART + (f"(?:{_NEXT_PART}){{{parts - 1}}}" if parts > 1 else "")


def _starts(names: Sequence[str], parts: int) -> Counter[str]:
    return _keys(rf"^(\D*{_start(parts)})", names)


def _keys(pattern: str, names: Sequence[str]) -> Counter[str]:
    matches = map(re.compile(pattern).search, names)
    return Counter("".join(filter(None, match.groups())) for match in matches if match)


def _share_matching(pattern: str, names: Sequence[str]) -> float:
    return _keys(pattern, names).total() / max(len(names), 1)


def _repeats(keys: Counter[str]) -> bool:
    """Whether files share keys more often than a stray `7 copy.png` would make them."""
    return keys.total() - len(keys) >= max(2, 0.02 * keys.total())


def _blocks_of(names: Sequence[str]) -> Sequence[str]:
    """A sample in runs of sorted names, which keeps a patient's files together."""
    if len(names) <= _BLOCKS * _BLOCK_NAMES:
        return names
    ordered = sorted(names)
    step = len(ordered) // _BLOCKS
    return [name for block in range(_BLOCKS) for name in ordered[block * step : block * step + _BLOCK_NAMES]]
