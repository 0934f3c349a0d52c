"""Classes that a query's text names: "liver abscess CT"."""

import re
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from duoscope.features.text import STOP_WORDS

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
#: As written here, these are ordinary words.
_ORDINARY = {"us", "pet", "pt", "pH", "ph", "Mr", "Mrs"}
_PICTURES = ["image", "images", "scan", "scans", "picture", "pictures", "figure", "figures", "imaging"]
_PICTURE = re.compile(rf"\b({'|'.join(_PICTURES)})\b", re.IGNORECASE)
_FILLERS = {*_PICTURES, *STOP_WORDS, "all", "show", "me"}
_NEGATION = re.compile(r"\b(no|not|non|without)[\s-]+(an? )?$", re.IGNORECASE)


def _plain(name: str) -> str:
    return " ".join(re.split(r"[\W_]+", name.casefold())).strip()


@lru_cache(16)
def _names(classes: tuple[str, ...]) -> tuple[re.Pattern[str], dict[str, tuple[int, bool]]]:
    """A pattern for any name, and for each name its class and whether that is a modality."""
    owners = {_plain(name): (number, False) for number, name in enumerate(classes) if re.search(r"[^\W\d_]{2}", name)}
    modalities = [list(map(_plain, names.split(","))) for names in _MODALITIES]
    found = [(names, [owners[name][0] for name in names if name in owners]) for names in modalities]
    # A lone PH is as likely pulmonary hypertension, and where CT and CTA are two classes, each keeps its own name.
    if sum(bool(numbers) for _, numbers in found) > 1:
        owners |= {name: (numbers[0], True) for names, numbers in found if len(numbers) == 1 for name in names}
    longest_first = (re.escape(name).replace(r"\ ", r"[\W_]+") for name in sorted(owners, key=len, reverse=True))
    return re.compile(rf"\b({'|'.join(longest_first) or '(?!)'})s?\b", re.IGNORECASE), owners


def named_classes(text: str, classes: Sequence[str]) -> tuple[np.ndarray | None, str, bool]:
    """(m,) ones at the classes that `text` names, or None; the keywords left; and whether it said nothing else.

    A modality's name leaves the keywords: the class stands for it, however a caption words it.
    """
    pattern, owners = _names(tuple(classes))
    named = np.zeros(len(classes))

    def take(match: re.Match[str]) -> str:
        negated = _NEGATION.search(text, max(match.start() - 12, 0), match.start())
        if match[0] in _ORDINARY or negated or (owner := owners.get(_plain(match[1]))) is None:
            return match[0]
        named[owner[0]] = 1
        return " " if owner[1] else match[0]

    keywords = pattern.sub(take, text)
    if not named.any():
        return None, text, False
    if set(_plain(pattern.sub("", text)).split()) <= _FILLERS:
        return named, " ".join(match[0] for match in pattern.finditer(text)), True
    return named, _PICTURE.sub(" ", keywords), False
