"""Telling whether a column identifies a person, by its header and its values."""

import re
from collections import Counter
from typing import TypeAlias

import numpy as np
import pyarrow as pa
from pyarrow import compute

from duoscope.data.privacy.headers import header_kind

Cells: TypeAlias = pa.Array | pa.ChunkedArray

#: One such value is enough: an e-mail address, an absolute path, or a US social security number.
_ALWAYS = "|".join(
    [
        r"[\w.+-]+@[\w-]+(\.[\w-]+)*\.[A-Za-z]{2,}",
        r"(^|[\s\"'\[(])(~?/[^/\s][^/]*/|[A-Za-z]:[\\/]\S|\\\\\w|(s3|file|gs)://)",
        r"\b\d{3}-\d{2}-\d{4}\b",
    ]
)
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_YEAR = r"(19|20)\d\d"
_EXACT_DATE = "|".join(
    [
        rf"^{_YEAR}[-/.年]\d\d?[-/.月]\d\d?",
        rf"^\d\d?[-/.]\d\d?[-/.]{_YEAR}\b",
        r"^\d\d?/\d\d?/\d\d$",
        rf"^{_YEAR}(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d{{6}})?$",
        rf"^\d\d?[- ]{_MONTH}[- ]\d\d(\d\d)?\b",
        rf"^{_MONTH} \d\d?,? {_YEAR}\b",
    ]
)
#: These count when most values are such: a DICOM UID, a DICOM name, a titled name, a phone number, or a date.
_MOSTLY = "|".join(
    [
        r"^[012](\.\d+){5,}$|^2\.25\.\d{12,}$",
        r"^\pL[\pL' -]+\^\pL[\pL'^. -]*$",
        r"^(Dr|Mr|Mrs|Ms|Prof)\.? \p{Lu}",
        r"^\+\d[\d ()./-]{7,}\d$|^\(?\d{3}\)?[ .-]\d{3}[ .-]\d{4}$",
        _EXACT_DATE,
    ]
)
#: A year or a month, or a word such as `unknown`.
_NO_EXACT_DATE = rf"^({_YEAR}(\.0|[-/]\d\d?)?|\d\d?[-/]{_YEAR}|\d{{1,3}}|\D*)$"
#: DICOM's own UIDs name kinds of file, such as `CT Image Storage`.
_STANDARD_UID = r"^1\.2\.840\.10008\."
_LONG_CODE = r"^[\pL\d _/-]*(\d[ -]?){5,}[\pL\d_/-]*$"
_GRADE = r"(?i)^([-+]?\d{1,3}(\.\d+)?|y|n)$|^(yes|no|none|true|false|mild|moderate|severe|proliferat\w+|n?pdr)\b"
#: `Ann Lee` or `Lee, Ann B.`
_FULL_NAME = r"^\p{Lu}[\pL'-]+,?( \p{Lu}[\pL'.-]*){1,2}$"

_MOST_ROWS = 2000
#: With fewer groups, any column could have one value for each.
_FEWEST_GROUPS = 4
#: With fewer, each could have a diagnosis or a hospital of its own, such as `Pleural Effusion`.
_FEWEST_NAMED_GROUPS = 8
#: A shorter id, such as `12`, turns up within other values by chance.
_SHORTEST_ID = 3
#: A shorter name or number could be an ordinary word or a measurement.
_SHORTEST_MENTION = 6


def identifies(header: str, cells: Cells, groups: Cells | None = None) -> bool:
    """Tell whether a column identifies a person. `groups` holds the real group of each cell's row."""
    kind = header_kind(header)
    values = cells.unique().drop_null()
    if not len(values):
        return kind in ("personal", "date")
    if _share(values, _STANDARD_UID) == 1:
        return False
    if kind == "personal" or _share(values, _ALWAYS) > 0:
        return True
    if kind == "ambiguous" and _share(values, _GRADE) < 0.5:
        return True
    pairs = _sample_pairs(cells, groups)
    if _repeats_groups(pairs):
        return True
    if kind == "public":
        return False
    if kind == "date" and _share(values, _NO_EXACT_DATE) < 1:
        return True
    if _share(values, _MOSTLY) >= 0.5:
        return True
    if kind == "number":
        return _share(values, r"\d{4}|[0-9a-f]{8}") >= 0.5 and not _is_shared(pairs)
    if _share(values, _FULL_NAME) >= 0.9:
        return _names_groups(pairs)
    return _share(values, _LONG_CODE) >= 0.9 and _stands_for_groups(pairs)


def may_stand_for_groups(cells: Cells, groups: Cells) -> bool:
    """Tell whether a column of codes or names has too few groups to show that it does not identify them."""
    values = cells.unique().drop_null()
    if not len(values) or not 0 < len(groups.unique().drop_null()) < _FEWEST_NAMED_GROUPS:
        return False
    return _share(values, f"{_LONG_CODE}|{_FULL_NAME}") >= 0.9 and not _is_shared(_sample_pairs(cells, groups))


def mentions(cells: Cells, personal: Cells) -> bool:
    """Tell whether a cell, such as a remark, has its own row's name or number in it, from the column `personal`."""
    pairs = _sample_pairs(cells, personal)
    # A word such as `unknown` is in lower case, or is the whole of both cells.
    return any(
        len(name) >= _SHORTEST_MENTION and not name.islower() and name != cell and holds_group(cell, name)
        for cell, name in pairs
    )


def holds_group(text: str, group: str) -> bool:
    """Tell whether a text has a group's id in it, as `P0412_left.png` has `P0412`."""
    patient = group.rpartition("/")[2]  # without its site
    if len(patient) < _SHORTEST_ID or patient not in text:
        return False
    return re.search(rf"(?<!\d){re.escape(patient)}(?!\d)", text) is not None


def _share(values: Cells, pattern: str) -> float:
    return compute.sum(compute.match_substring_regex(values, pattern)).as_py() / len(values)


def _sample_pairs(cells: Cells, groups: Cells | None) -> list[tuple[str, str]]:
    """Return (value, group) for the first rows that have both."""
    if groups is None:
        return []
    both = compute.and_(cells.is_valid(), groups.is_valid())
    rows = np.flatnonzero(both.to_numpy(zero_copy_only=False))[:_MOST_ROWS]
    return list(zip(cells.take(rows).to_pylist(), groups.take(rows).to_pylist(), strict=True))


def _repeats_groups(pairs: list[tuple[str, str]]) -> bool:
    """Tell whether the values are the groups' ids, or have them within."""
    if not pairs:
        return False
    equal = sum(value in (group, group.rpartition("/")[2]) for value, group in pairs)
    within = sum(holds_group(value, group) for value, group in pairs)
    return equal >= 0.9 * len(pairs) or within >= 0.5 * len(pairs)


def _is_shared(pairs: list[tuple[str, str]]) -> bool:
    """Tell whether several groups have each value on average, as they do a hospital's number."""
    values = {value for value, _ in pairs}
    return bool(pairs) and len(set(pairs)) >= 2 * len(values)


def _names_groups(pairs: list[tuple[str, str]]) -> bool:
    """Tell whether nearly every group has one value that is its own. Two patients may have one name."""
    values = {value for value, _ in pairs}
    groups = {group for _, group in pairs}
    return len(groups) >= _FEWEST_NAMED_GROUPS and min(len(values), len(groups)) >= 0.9 * len(set(pairs))


def _stands_for_groups(pairs: list[tuple[str, str]]) -> bool:
    """Tell whether each group has one value, which is its own: a second id for the same patients."""
    rows_of_pair = Counter(pairs)
    values = {value for value, _ in pairs}
    groups = {group for _, group in pairs}
    if not len(values) == len(groups) == len(rows_of_pair) >= _FEWEST_GROUPS:
        return False
    # With one row a group, a measurement would pass too. Unlike an id, it varies in length.
    return max(rows_of_pair.values()) > 1 or len(set(map(len, values))) == 1
