"""Classes that a query's text names: "liver abscess CT"."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from duoscope.features.text import STOP_WORDS
from duoscope.search.ranking.abbreviations import PICTURE_WORDS, is_meant

#: A class that has one of a modality's names goes by all of them. The last of each are German and French.
_MODALITIES = [
    "CT, CT scan, CAT scan, CTA, computed tomography, computerized tomography, Computertomographie, TDM",
    "MR, MRI, MRA, magnetic resonance, magnetic resonance imaging, MRT, Kernspintomographie, IRM",
    "XR, CXR, x-ray, xray, radiograph, radiography, plain film, Röntgen, Röntgenbild, radiographie",
    "US, ultrasound, ultrasonography, sonography, sonogram, sonographic, Ultraschall, échographie",
    "PT, PET, PET-CT, PET scan, positron emission tomography, TEP",
    "MC, microscopy, micrograph, photomicrograph, histology, Mikroskopie, microscopie",
    "PH, photo, photograph, Foto, photographie",
    "GX, graphic, diagram, illustration, drawing",
]
_PICTURE = re.compile(rf"\b({'|'.join(PICTURE_WORDS)})\b", re.IGNORECASE)
#: Words that ask for nothing in particular.
_FILLERS = {*PICTURE_WORDS, *STOP_WORDS, "all", "show", "me", "us"}
_NEGATION = re.compile(r"\b(no|not|non|without)[\s-]+(an? )?$", re.IGNORECASE)


class NamedClasses(NamedTuple):
    #: (m,) ones at the classes that the text names. None if it names none.
    classes: np.ndarray | None
    #: What is left of the text to search the captions for.
    keywords: str
    #: Whether the text asks for those classes and nothing else.
    nothing_else: bool


class _Meaning(NamedTuple):
    """The class that a name stands for."""

    position: int
    is_modality: bool


def named_classes(text: str, classes: Sequence[str]) -> NamedClasses:
    """A modality's name leaves the keywords: the class stands for it, however a caption words it."""
    pattern, meanings = _vocabulary(tuple(classes))
    mentions = [
        match
        for match in pattern.finditer(text)
        if _plain(match[1]) in meanings and is_meant(text, match) and not _is_negated(text, match)
    ]
    if not mentions:
        return NamedClasses(None, text, nothing_else=False)

    named = np.zeros(len(classes))
    named[[meanings[_plain(match[1])].position for match in mentions]] = 1
    if set(_plain(_without(text, mentions)).split()) <= _FILLERS:
        return NamedClasses(named, " ".join(match[0] for match in mentions), nothing_else=True)
    modalities = [match for match in mentions if meanings[_plain(match[1])].is_modality]
    return NamedClasses(named, _PICTURE.sub(" ", _without(text, modalities)), nothing_else=False)


@lru_cache(16)
def _vocabulary(classes: tuple[str, ...]) -> tuple[re.Pattern[str], dict[str, _Meaning]]:
    """A pattern for any name of any class, and each name's meaning."""
    # A name without two letters together, such as a grade, would match too much.
    meanings = {
        _plain(name): _Meaning(position, is_modality=False)
        for position, name in enumerate(classes)
        if re.search(r"[^\W\d_]{2}", name)
    }
    meanings |= _modality_names(meanings)
    longest_first = sorted(meanings, key=len, reverse=True)
    alternatives = "|".join(re.escape(name).replace(r"\ ", r"[\W_]+") for name in longest_first)
    matches_nothing = "(?!)"
    return re.compile(rf"\b({alternatives or matches_nothing})s?\b", re.IGNORECASE), meanings


def _modality_names(meanings: dict[str, _Meaning]) -> dict[str, _Meaning]:
    """Every name of each modality that is one of the classes."""
    found: dict[str, _Meaning] = {}
    modalities_among_classes = 0
    for line in _MODALITIES:
        names = [_plain(name) for name in line.split(",")]
        positions = [meanings[name].position for name in names if name in meanings]
        if positions:
            modalities_among_classes += 1
        if len(positions) == 1:  # where CT and CTA are two classes, each keeps its own name
            found |= dict.fromkeys(names, _Meaning(positions[0], is_modality=True))
    # A lone PH is as likely pulmonary hypertension.
    return found if modalities_among_classes > 1 else {}


def _plain(name: str) -> str:
    """In lower case, with one space for each run of punctuation."""
    return " ".join(re.split(r"[\W_]+", name.casefold())).strip()


def _is_negated(text: str, match: re.Match[str]) -> bool:
    return _NEGATION.search(text, max(match.start() - 12, 0), match.start()) is not None


def _without(text: str, matches: Sequence[re.Match[str]]) -> str:
    for match in reversed(matches):
        text = f"{text[: match.start()]} {text[match.end() :]}"
    return text
