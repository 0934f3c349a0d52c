"""Results as a report may show them. The terminal shows real groups and paths; a report may be passed on."""

import posixpath
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from duoscope.data.collection import Collection
from duoscope.data.privacy.paths import without_folders
from duoscope.data.privacy.pseudonyms import group_pseudonyms

Row = TypeVar("Row")
Findings = TypeVar("Findings", bound=Mapping[str, Any])


def shareable_breakdowns(by: Mapping[str, Mapping[str, Row]], rows: Collection) -> dict[str, dict[str, Row]]:
    """Return the tables of `--by`, with keyed hashes in place of groups, paths and identifying values."""
    private = {"group", "image", *rows.identifying} - set(rows.kept)
    tables = {}
    for column, table in by.items():
        if column in private:
            present = set(rows[column])
            hashes = group_pseudonyms([value if value in present else None for value in table])
            renamed = {hashed or value: table[value] for value, hashed in zip(table, hashes, strict=True)}
            # The order of the real values would tell which row is whose.
            tables[column] = dict(sorted(renamed.items()))
        else:
            tables[column] = dict(table)
    return tables


def shareable_findings(findings: Findings, collection: Collection) -> Findings:
    """Return what `inspect` found, with groups hashed, and without folders or the values of identifying columns."""
    clean = _cleaner(collection, findings)
    shared: Any = dict(findings)
    shared["notes"] = [clean(_without_examples(note)) for note in findings["notes"]]
    shared["reading"] = {topic: clean(finding) for topic, finding in findings["reading"].items()}
    shared["problems"] = [{**problem, "message": clean(problem["message"])} for problem in findings["problems"]]
    shared["shortcuts"] = [{**shortcut, "example": clean(shortcut["example"])} for shortcut in findings["shortcuts"]]
    shared["split_groups"] = group_pseudonyms(findings["split_groups"])
    return shared


def _without_examples(note: str) -> str:
    """The lines below a note quote other folders or columns, which may be patients' names."""
    first, _, examples = note.partition("\n  ")
    return f"{first} see what `duoscope inspect` prints." if examples else note


def _cleaner(collection: Collection, findings: Mapping[str, Any]) -> Callable[[str], str]:
    groups = sorted(set(filter(None, collection["group"])))
    hashes = dict(zip(groups, group_pseudonyms(groups), strict=True))
    private_traits = {f"column {name}" for name in collection.identifying}
    examples = [shortcut["example"] for shortcut in findings["shortcuts"] if shortcut["trait"] in private_traits]
    locators = [collection.source, *filter(None, collection["image"])]
    folders = {f"{posixpath.dirname(locator)}/" for locator in locators} - {"/"}

    def clean(text: str) -> str:
        for example in examples:
            text = text.replace(example, f"one value: {example.rpartition(': ')[2]}")
        text = re.sub(r"'([^']+)'", lambda quoted: f"'{hashes.get(quoted[1], quoted[1])}'", text)
        return without_folders(_without_known_folders(text, folders))

    return clean


def _without_known_folders(text: str, folders: set[str]) -> str:
    """Remove these folders, whatever spaces and punctuation their names have."""
    for start in re.finditer(r"(?<!\S)(?:/|s3://)", text):
        ends = [slash.end() for slash in re.finditer("/", text) if text[start.start() : slash.end()] in folders]
        if ends:
            return text[: start.start()] + _without_known_folders(text[ends[-1] :], folders)
    return text
