"""What `purge`, `readmit` and `export` return, and what a job says of the data that it left out."""

from typing import NotRequired, TypedDict


class PrivacySummary(TypedDict):
    #: The columns that identify a person, which no model holds.
    left_out_columns: list[str]
    #: How many rows were left out because they had been purged.
    erased_rows: int


class Copy(TypedDict):
    """An item that was not named, but has the same image or text as one that was."""

    id: str
    group: str | None
    models: list[str]


class PurgeResult(TypedDict):
    #: The ids of the items that go.
    items: list[str]
    #: The identical copies that others hold, and that stay.
    copies: list[Copy]
    #: How many items each version's index loses.
    versions: dict[str, int]
    #: The versions that were fitted on the items.
    fitted: list[str]
    #: The versions whose groups were hashed with another key, in which a group cannot be found by its real id.
    other_key: list[str]
    #: Each version or file that could not be cleaned, and why. It may still hold the items.
    failed: dict[str, str]
    #: Whether the items are gone from everywhere.
    erased: bool
    cache_entries: NotRequired[int]
    reports: NotRequired[int]
    metrics: NotRequired[int]


class ReadmitResult(TypedDict):
    readmitted: list[str]


class ExportResult(TypedDict):
    model: str
    folder: str
    #: What of the user's data the export holds, a phrase for each kind.
    carries: list[str]
