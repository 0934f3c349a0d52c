"""Telling masks and overlays from images, without taking a class named `mask` or `segmented` for them."""

import glob
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from duoscope.data.images.decode import Preprocessing, open_frames, without_image_suffix
from duoscope.data.inference import vocabulary
from duoscope.data.inference.in_paths.folder_names import is_container
from duoscope.data.inference.plan import Plan
from duoscope.data.sources.finder import spread
from duoscope.data.sources.paths import glob_matcher, is_split
from duoscope.data.sources.source import Source
from duoscope.data.tables.headers import plain, words_of
from duoscope.errors import DuoscopeError

_WORDS = vocabulary.MASK | vocabulary.OVERLAY | vocabulary.MAYBE_MASK
#: A mask word at the start or the end of a name, perhaps before a number: `7_mask`, `7_mask_2`, `mask_7`, `mask`.
_ALTERNATIVES = "|".join(sorted(_WORDS, key=len, reverse=True))
_ENDING = re.compile(rf"(?i)(?:^|[ _.-]|(?<=\d))({_ALTERNATIVES})(?:[ _-]?\d{{1,2}})?$")
_BEGINNING = re.compile(rf"(?i)^({_ALTERNATIVES})[ _-]")
_PICTURES_OPENED = 5


def pass_over_masks(plan: Plan, source: Source) -> None:
    """Add the folders and the names that hold masks to `exclude`. An empty list from the user means "nothing"."""
    if plan.given.exclude == []:
        return
    images = source.selected_images(plan.data)
    globs = list(_mask_folders(source, images))
    if globs:
        is_mask = glob_matcher(globs)
        images = [path for path in images if not is_mask(path)]
    globs += _mask_names(source, images)
    if globs:
        before = len(source.selected_images(plan.data))
        plan.set(exclude=[*(plan.data.exclude or []), *globs])
        count = before - len(source.selected_images(plan.data))
        plan.notes.append(f"{count:,} masks or overlays were passed over: {', '.join(globs)}.")
        plan.state("passed_over", f"{count:,} masks or overlays")


def _mask_folders(source: Source, images: Sequence[str]) -> Iterator[str]:
    folders = {path.rpartition("/")[0] for path in images}
    names = {name for folder in folders for name in folder.split("/")}
    for name in sorted(names):
        words = _WORDS.intersection(words_of(name))
        if not words or _has_negation(name, names):
            continue
        inside = [path for path in images if f"/{name}/" in f"/{path}"]
        outside = [path for path in images if f"/{name}/" not in f"/{path}"]
        if not outside:  # `lung_segmentation/` around everything
            continue
        twins = _twins(inside, outside)
        is_paired = 2 * len(twins) >= len(inside)
        # Classes may have running numbers in common, but not with a folder that is merely called `images`.
        beside_plain_images = is_paired and all(_is_plain_counterpart(*pair, name) for pair in twins[:100])
        is_overlay = is_paired and not words.isdisjoint(vocabulary.OVERLAY)
        if beside_plain_images or is_overlay or (_are_flat(source, inside) and not _are_flat(source, outside)):
            yield f"*/{glob.escape(name)}/*"


def _has_negation(name: str, names: set[str]) -> bool:
    """Whether `name` is one of a pair of classes such as `with_mask` and `without_mask`."""
    own = _WORDS.intersection(words_of(name))
    negated = {negation + word for negation in vocabulary.NEGATION for word in own}
    return any(plain(other).startswith(tuple(negated)) for other in names)


def _stem(path: str) -> str:
    """The name without what a mask or its image adds to it."""
    name = without_image_suffix(posixpath.basename(path))
    return _ENDING.sub("", _BEGINNING.sub("", name)).casefold()


def _twins(masks: Sequence[str], images: Sequence[str]) -> list[tuple[str, str]]:
    """Each mask that has an image of its name, with the nearest such image."""
    by_stem = defaultdict(list)
    for path in images:
        by_stem[_stem(path)].append(path)
    pairs = []
    for mask in masks:
        # A name that very many images have, such as `view.png`, is not worth going through.
        found = by_stem.get(_stem(mask), [])[:50]
        shared_lengths = [len(posixpath.commonprefix([path, mask])) for path in found]
        if found:
            pairs.append((mask, found[shared_lengths.index(max(shared_lengths))]))
    return pairs


def _is_plain_counterpart(mask: str, image: str, name: str) -> bool:
    """Whether the image is where the mask is, but in a folder such as `images` or in none in place of `name`."""
    own = set(image.split("/")[:-1]) - set(mask.split("/")[:-1])
    shared_words = set(words_of(name))

    def is_plain(folder: str) -> bool:
        words = [word for word in words_of(folder) if word not in shared_words and not is_split(word)]
        return is_split(folder) or is_container(" ".join(words))

    return all(map(is_plain, own))


def _mask_names(source: Source, images: Sequence[str]) -> list[str]:
    """Globs for the names that end or begin with a mask word, beside images of the same name without it."""
    by_glob = defaultdict(list)
    others = []
    for path in images:
        name = without_image_suffix(path.rpartition("/")[2])
        match = _BEGINNING.match(name) or _ENDING.search(name)
        if match is None:
            others.append(path)
        elif match.re is _BEGINNING:
            by_glob[f"{match[0]}*.*"].append(path)
        else:
            numbered = re.sub(r"\d", "[0-9]", name[match.end(1) :])
            start = "*" if match.start() else ""
            by_glob[f"{start}{name[match.start() : match.end(1)]}{numbered}.*"].append(path)
    return [pattern for pattern, named in sorted(by_glob.items()) if _are_masks(source, named, others)]


def _are_masks(source: Source, named: Sequence[str], others: Sequence[str]) -> bool:
    """They are if the `others` beside them have the same names, or if they alone are flat pictures."""
    places = {(posixpath.dirname(path), _stem(path)) for path in others}
    beside = sum((posixpath.dirname(path), _stem(path)) in places for path in named)
    if 2 * beside >= len(named):
        return True
    return bool(others) and _are_flat(source, named) and not _are_flat(source, others)


def _are_flat(source: Source, paths: Sequence[str]) -> bool:
    """Whether a few of the pictures are nearly all a handful of flat colours, as masks are."""
    for path in spread(paths, _PICTURES_OPENED):
        try:
            frames = open_frames(source.location_of(path))
            picture = Preprocessing().decode(frames[len(frames) // 2])
        except DuoscopeError:
            return False
        shares = np.sort(picture.convert("L").histogram())[::-1] / (picture.width * picture.height)
        if shares[:6].sum() < 0.9:
            return False
    return True
