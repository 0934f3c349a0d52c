"""`inspect`: what would be read, and every problem."""

from dataclasses import asdict
from typing import Any

from duoscope.data.collection import SPLITS
from duoscope.data.reading import check_content, conflicting_copies, read_collection, row_problems
from duoscope.data.splits import find_leaks
from duoscope.schema.job import DataSettings


def inspect(data: DataSettings) -> dict[str, Any]:
    collection = read_collection(data)
    collection, unusable = check_content(collection)
    problems = [
        *row_problems(collection),
        *unusable,
        *find_leaks(collection),
        *conflicting_copies(collection),
    ]
    splits = {split: collection.where(collection.in_split(split)) for split in SPLITS}
    return {
        "items": len(collection),
        "images": int(collection.has("image").sum()),
        "captions": sum(map(bool, collection.texts)),
        "labels": collection.label_counts,
        "groups": len(set(filter(None, collection["group"]))),
        "splits": {split: rows.label_counts for split, rows in splits.items() if len(rows)},
        "columns": [name for name in collection.table.column_names if name[0] != "_" and collection.has(name).any()],
        "problems": [asdict(problem) for problem in problems],
    }
