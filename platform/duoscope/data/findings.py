"""A multi-label item's findings, as the text of its `label` cell.

A cell lists the findings that are present, and then those that are unknown, each after a question mark:
`drusen|myopia|?glaucoma`. Every other finding of the collection is absent. With neither, the cell is `(none)`.
"""

from collections.abc import Iterable
from typing import NamedTuple

SEPARATOR = "|"
UNKNOWN_MARK = "?"
NO_FINDINGS = "(none)"


class Findings(NamedTuple):
    present: frozenset[str]
    unknown: frozenset[str]

    @classmethod
    def of(cls, parts: Iterable[str]) -> "Findings":
        """From names, of which those of unknown findings are marked. One that is given both ways is present."""
        names = set(parts) - {NO_FINDINGS, UNKNOWN_MARK, ""}
        present = frozenset(name for name in names if not name.startswith(UNKNOWN_MARK))
        unknown = frozenset(name[1:].strip() for name in names - present)
        return cls(present, unknown - present)

    @classmethod
    def parse(cls, cell: str) -> "Findings":
        return cls.of(cell.split(SEPARATOR))

    @property
    def parts(self) -> list[str]:
        return [*sorted(self.present), *(UNKNOWN_MARK + name for name in sorted(self.unknown))]

    @property
    def cell(self) -> str:
        return SEPARATOR.join(self.parts) or NO_FINDINGS

    def renamed(self, names: dict[str, str]) -> "Findings":
        """Findings that get one name are merged: present if any is, or else unknown if any is."""
        present = frozenset(names.get(name, name) for name in self.present)
        unknown = frozenset(names.get(name, name) for name in self.unknown)
        return Findings(present, unknown - present)


def finding_name(header: str) -> str:
    """A column's header as the name of its finding, without the signs that mean something in a cell."""
    return " ".join(header.replace(SEPARATOR, "/").lstrip(UNKNOWN_MARK).split())
