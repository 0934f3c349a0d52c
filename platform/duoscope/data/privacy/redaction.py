"""Removing patients from a finished report, of this release or an earlier one."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from html import unescape

import pyarrow as pa

from duoscope.data.privacy.identifiers import holds_group, identifies
from duoscope.data.privacy.pseudonyms import is_pseudonym

_PICTURE = re.compile(
    r'<figure(?: data-shows="(?P<shows>\w+)")?><img src="data:image/jpeg[^>]*>'
    r"<figcaption>(?P<caption>[^<]*)</figcaption></figure>"
)
_BREAKDOWN = re.compile(r"<h2>Accuracy by (?P<column>[^<]*)</h2>.*?</table>", re.DOTALL)
_ROW = re.compile(r'<tr><th scope="row">(?P<name>[^<]*)</th>.*?</tr>', re.DOTALL)


@dataclass(frozen=True)
class Redaction:
    """What to remove from a report."""

    #: The digests of the images.
    images: Collection[str]
    #: The items' ids. For a model that never met the items there are none, since its ids mean other things.
    ids: Collection[str] = ()
    #: The groups, by their real ids and by their pseudonyms.
    groups: Collection[str] = ()

    def apply(self, html: str) -> str:
        html = _PICTURE.sub(lambda picture: "" if self._shows_them(picture) else picture[0], html)
        return _BREAKDOWN.sub(self._cleaned_breakdown, html)

    def unwanted_values(self, column: str, values: Sequence[str]) -> set[str]:
        """Return those of the values of a `--by` column that must go.

        Nothing records whose each name or record number was, so a column that shows any loses them all.
        """
        if not self.ids:
            return set()
        if column == "id":
            return {value for value in values if value in self.ids}
        if column == "group" or any(map(is_pseudonym, values)):
            return {value for value in values if value in self.groups}
        is_personal = (
            column in ("image", "title", "caption")
            or identifies(column, pa.array(values, pa.string()))
            or any(re.search(r"(?<![\d.])\d{5}", value) for value in values)
            or any(holds_group(value, group) for value in values for group in self.groups)
        )
        return set(values) if is_personal else set()

    def _shows_them(self, picture: re.Match[str]) -> bool:
        if picture["shows"] in self.images:
            return True
        if picture["shows"] is None:  # the first release did not say what a picture shows
            return bool(self.ids)
        # The image may be another patient's too. Its caption ends with the id that it was shown under.
        return unescape(picture["caption"]).endswith(tuple(f": {item}" for item in self.ids))

    def _cleaned_breakdown(self, table: re.Match[str]) -> str:
        values = [unescape(name) for name in _ROW.findall(table[0])]
        unwanted = self.unwanted_values(unescape(table["column"]), values)
        return _ROW.sub(lambda row: "" if unescape(row["name"]) in unwanted else row[0], table[0])


def breakdowns(html: str) -> dict[str, list[str]]:
    """Return the values in each of a report's `--by` tables."""
    return {
        unescape(table["column"]): [unescape(name) for name in _ROW.findall(table[0])]
        for table in _BREAKDOWN.finditer(html)
    }
