"""Whether a short name in a query means the class that has it. "Pt with effusion" is about a patient, not PET."""

import re

from duoscope.features.text import STOP_WORDS

#: Longer names mean what they say.
_MOST_LETTERS = 3
#: Words of ordinary English. They name a class only as the whole query, or in capitals among lower-case words.
_ENGLISH = {*STOP_WORDS, "no", "not", "nor", "yes", "all", "am", "me", "my", "up", "one", "two", "new", "old", "see"}
#: Words, titles and clinical shorthand. Unless in capitals, they name a class only before a word like "scan".
_SHORTHAND = {"us", "pet", "pt", "ph", "mc", "ms", "dr", "mm", "cm", "ml", "mg", "hr", "vs", "hx", "dx", "fig", "tep"}

PICTURE_WORDS = ("image", "images", "scan", "scans", "picture", "pictures", "figure", "figures", "imaging")
_BEFORE_A_PICTURE = re.compile(rf"[\s-]+({'|'.join(PICTURE_WORDS)})\b", re.IGNORECASE)
_BEFORE_A_SURNAME = re.compile(r"\.? +[A-Z][a-z]|\. +\w")

_GRADED = "mild|moderate|severe|trivial|trace"
#: The words just before a name, and those just after, that give it another meaning however it is written.
_OTHER_MEANINGS = {
    # patient, prothrombin time, physiotherapy
    "pt": (
        r"prolonged|elevated|old|y/?o|male|female|this|the",
        r"with|w|who|has|had|is|was|presents?|presented|presenting|admitted|denies|reports|complains|c/o|s/p|aged?|s"
        r"|(and )?(inr|a?ptt|ot)|prolonged|prolongation",
    ),
    # the pronoun, the United States
    "us": (r"show|shows|give|tell|let|help|get|(in|across|throughout) the", r"population|adults|veterans|dollars"),
    # mitral regurgitation
    "mr": (rf"{_GRADED}|ischa?emic", r"jet|murmur|severity"),
    # acidity, pulmonary hypertension
    "ph": (rf"{_GRADED}|low|high|blood|arterial|urine|gastric", r"(of )?\d[\d.]*|values?|levels?|probe|monitoring"),
    # count, cycle threshold
    "ct": (r"plt|platelet|wbc|rbc|cell|pcr", r"values?"),
    # metacarpal
    "mc": (r"1st|2nd|3rd|4th|5th|first|second|third|fourth|fifth", r"joints?|fractures?|head|shaft"),
    "pet": (r"my|his|her|their", r"owners?|dog|cat"),
}


def is_meant(text: str, match: re.Match[str]) -> bool:
    """Whether a class's name, as matched in `text`, stands for the class. Group 1 is the name without a plural's s."""
    written = match[1]
    name = written.casefold()
    if len(name) > _MOST_LETTERS or not name.isalpha():
        return True
    before = text[: match.start()]
    after = text[match.end() :]

    if match[0] != written and not _is_plural(written, ending=match[0][-1]):
        return False
    if _has_another_meaning(name, before, after):
        return False
    if name in _ENGLISH:
        return text.strip() == written or (written.isupper() and not text.isupper())
    if written.isupper():
        return True
    if name in _SHORTHAND or written == "Mr":
        return bool(_BEFORE_A_PICTURE.match(after))
    return not (name == "mr" and _BEFORE_A_SURNAME.match(after))


def _is_plural(written: str, ending: str) -> bool:
    """`CTs` and `mris` are plurals. `CTS`, `Mrs` and `pts` are other words."""
    name = written.casefold()
    if ending.isupper() or name in _ENGLISH or name in _SHORTHAND:
        return False
    return written.isupper() or len(name) == _MOST_LETTERS


def _has_another_meaning(name: str, before: str, after: str) -> bool:
    if name not in _OTHER_MEANINGS:
        return False
    words_before, words_after = _OTHER_MEANINGS[name]
    if name != "us" and _BEFORE_A_PICTURE.match(after):  # "the PT images" is the modality; "show us images" is not
        return False
    follows = re.search(rf"\b({words_before})\s+$", before[-40:], re.IGNORECASE)
    precedes = re.match(rf"\W+({words_after})\b", after, re.IGNORECASE)
    return bool(follows or precedes)
