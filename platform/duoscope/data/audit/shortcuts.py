"""Finding the traits that predict the class without the picture's content, such as its size or its hospital."""

import zlib
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from duoscope.data.audit.appearance import Appearance
from duoscope.data.collection import COLUMNS, Collection, Problem
from duoscope.data.inference import vocabulary
from duoscope.data.tables.grid import Texts, codes_of, texts
from duoscope.data.tables.headers import words_of
from duoscope.results.inspection import Shortcut

#: A trait is a shortcut if it gets this share of the way from chance to always right.
_STRONG_SHARE = 0.1
_STANDARD_ERRORS = 4
_FEWEST_ROWS = 40
_MOST_VALUES = 1000
#: With no more sizes than this, area and aspect ratio would only repeat what the size says.
_FEW_SIZES = 10
_COLUMN = "column "

_SIZE_TRAITS: dict[str, Callable[[int, int], str]] = {
    "image size": lambda width, height: f"{width} x {height}",
    "image area": lambda width, height: f"about {2 ** round(np.log2(width * height)):,} pixels",
    "aspect ratio": lambda width, height: f"about {2 ** (round(4 * np.log2(width / height)) / 4):.2f} to 1",
}


def find_shortcuts(
    collection: Collection, appearances: Sequence[Appearance | None], leakage_groups: np.ndarray
) -> list[Shortcut]:
    """Every trait that varies among the labelled rows, the most telling first."""
    rows = np.flatnonzero(collection.has("label"))
    classes = list(collection.cell_counts)
    if len(rows) < _FEWEST_ROWS or not 2 <= len(classes) <= min(len(rows) // 4, _MOST_VALUES):
        return []
    targets = collection.targets(classes)[rows]
    halves = np.array([zlib.crc32(str(leakage_groups[row]).encode()) & 1 for row in rows])
    traits = _traits(collection, appearances, rows)
    found = (_score(name, values, targets, halves, classes) for name, values in traits)
    return sorted(filter(None, found), key=lambda shortcut: -shortcut["accuracy"])


def _traits(
    collection: Collection, appearances: Sequence[Appearance | None], rows: np.ndarray
) -> Iterator[tuple[str, Texts]]:
    """Each trait's name, and its value in each of the `rows`. One is in memory at a time."""
    seen = [appearances[row] for row in rows.tolist()]
    yield "file format and colour mode", texts(each.stored_as if each else None for each in seen)
    sizes = {(each.width, each.height) for each in seen if each}
    for name, describe in _SIZE_TRAITS.items():
        described = {size: describe(*size) for size in sizes}
        yield name, texts(described[each.width, each.height] if each else None for each in seen)
        if len(sizes) <= _FEW_SIZES:
            break
    for name in collection.table.column_names:
        if name not in COLUMNS and not name.startswith("_"):
            yield _COLUMN + name, collection.table[name].take(rows)


def _score(trait: str, values: Texts, targets: np.ndarray, halves: np.ndarray, classes: list[str]) -> Shortcut | None:
    """Each half of the groups learns the likeliest class of each value, and is tested on the other half.

    Args:
        targets: (n,) each row's class.
        halves: (n,) 0 or 1.
    """
    codes = codes_of(values)
    frequencies = np.bincount(codes[codes >= 0])
    commonest = np.argsort(-frequencies, kind="stable")[:_MOST_VALUES]
    common = commonest[frequencies[commonest] > 1]
    if len(frequencies) < 2 or not len(common):
        return None
    # Rare values share the last place with empty cells, whose code -1 is the last entry here.
    places = np.full(len(frequencies) + 1, len(common))
    places[common] = np.arange(len(common))

    counts = np.zeros((2, len(common) + 1, len(classes)))
    np.add.at(counts, (halves, places[codes], targets), 1)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    guesses = shares == shares.max(axis=2, keepdims=True)  # a tie, as for an unseen value, is a random guess
    right = (counts[::-1] * guesses / guesses.sum(axis=2, keepdims=True)).sum(axis=(0, 1))
    class_sizes = np.bincount(targets)
    accuracy = float((right / class_sizes).mean())
    chance = 1 / len(classes)
    standard_error = np.sqrt(chance * (1 - chance) * (1 / class_sizes).sum()) * chance
    is_strong = accuracy - chance > max(_STRONG_SHARE * (1 - chance), _STANDARD_ERRORS * standard_error)

    # The example is the value and class that occur together most beyond what chance would give.
    total = counts.sum(axis=0)[:-1]
    excess = total - total.sum(axis=1, keepdims=True) * class_sizes / class_sizes.sum()
    place, target = np.unravel_index(excess.argmax(), excess.shape)
    value = values[int(np.argmax(codes == common[place]))].as_py()
    example = f"{value}: {total[place, target]:,.0f} of {total[place].sum():,.0f} are {classes[target]}"
    return {"trait": trait, "accuracy": accuracy, "chance": chance, "strong": bool(is_strong), "example": example}


def shortcut_problems(shortcuts: Sequence[Shortcut]) -> list[Problem]:
    """The strong shortcuts that a model could take: how the images are stored, and where they come from.

    Size, area and aspect ratio are one problem. Most other columns follow from the class, as a diagnosis code
    does.
    """
    strong = [shortcut for shortcut in shortcuts if shortcut["strong"]]
    repeated_sizes = [shortcut for shortcut in strong if shortcut["trait"] in _SIZE_TRAITS][1:]
    return [
        Problem(
            "note",
            f"shortcut: the {each['trait']} alone predicts the class with a balanced accuracy of "
            f"{each['accuracy']:.2f}, where chance is {each['chance']:.2f} ({each['example']})",
        )
        for each in strong
        if each not in repeated_sizes and not _is_harmless(each)
    ]


def harmless_columns(shortcuts: Sequence[Shortcut]) -> list[str]:
    """The columns that go with the class, but do not say where an image comes from."""
    return [each["trait"].removeprefix(_COLUMN) for each in shortcuts if each["strong"] and _is_harmless(each)]


def _is_harmless(shortcut: Shortcut) -> bool:
    trait = shortcut["trait"]
    words = words_of(trait)
    is_source = not vocabulary.SOURCE.isdisjoint(words) and not {"anatom", "anatomic", "anatomical", "body"} & set(
        words
    )
    return trait.startswith(_COLUMN) and not is_source
