"""`classify --out`: a large folder or collection, streamed to a CSV or Parquet file."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import pyarrow as pa

from duoscope.cluster.executors.base import Executor
from duoscope.cluster.executors.choice import choose_executor
from duoscope.cluster.executors.workload import Workload
from duoscope.data.inputs import Input, Slices, expanded, list_inputs
from duoscope.errors import DuoscopeError
from duoscope.host.outputs import output_file
from duoscope.host.progress import notice, step
from duoscope.models.base import Model
from duoscope.results.answers import Classification
from duoscope.storage.files import absolute
from duoscope.tasks import Task
from duoscope.workflows.apply.output_kinds import CLASSIFICATIONS
from duoscope.workflows.cluster.preflight import checked_nodes

_ITEMS_A_CHUNK = 64
_ROWS_A_GROUP = 65_536
#: Text that a spreadsheet would run as a formula. A negative number is not.
_FORMULA = re.compile(r"\s*([=+@]|-(?![\d.]+$))|[\t\r]")
#: Every task's answers have the first. The others are columns where its answers have them.
_DECISION_COLUMNS = {"label": pa.string(), "labels": pa.string(), "grade": pa.float64()}

#: A row of the output by its columns' names. A column that it lacks is empty.
Row = dict[str, Any]
WriteRows = Callable[[list[Row]], None]


class BulkResult(TypedDict):
    model: str
    file: str
    #: How many rows were written, and how many of them are unfamiliar or could not be read.
    items: int
    unfamiliar: int
    errors: int


def classify_to_file(model: Model, inputs: Sequence[str], out: Path, *, force: bool = False) -> BulkResult:
    """Write a row for each input, in order. One that cannot be read has its reason in `error`, and stops nothing.

    Args:
        force: Replace `out` even if it is not an earlier table of classifications.
    """
    model.require_classifier()
    open_writer = _csv_writer if out.suffix.lower() == ".csv" else _parquet_writer
    result = BulkResult(model=model.name, file=str(out), items=0, unfamiliar=0, errors=0)
    with (
        output_file(out, CLASSIFICATIONS, [*inputs, model.files.folder], force=force) as scratch,
        open_writer(scratch, _schema(model.task)) as write,
    ):
        items = _list_items(inputs)
        with checked_nodes(_first_file(items)), choose_executor(Workload(classifying=True)) as executor:
            for rows in _classify_all(model, items, executor):
                write(rows)
                result["items"] += len(rows)
                result["unfamiliar"] += sum(row.get("unfamiliar", False) for row in rows)
                result["errors"] += sum("error" in row for row in rows)
    if result["errors"]:
        notice(f"{result['errors']:,} inputs could not be read. The `error` column says why.")
    return result


def _list_items(inputs: Sequence[str]) -> list[Input]:
    """With absolute paths, because a worker has another working folder."""
    return [
        (name, absolute(image) if isinstance(image, str) else image, text)
        for name, image, text in list_inputs(inputs, None)
    ]


def _first_file(items: list[Input]) -> str | None:
    """The first image's file, without any place within it."""
    for _, image, _ in items:
        location = image.items[0][1] if isinstance(image, Slices) else image
        if isinstance(location, str):
            return location.partition("#")[0]
    return None


def _classify_all(model: Model, items: list[Input], executor: Executor) -> Iterator[list[Row]]:
    """Each chunk's rows, in order."""
    chunks = [items[start : start + _ITEMS_A_CHUNK] for start in range(0, len(items), _ITEMS_A_CHUNK)]
    gpu = False
    if executor.has_workers:
        gpu = any(feature.uses_gpu for feature in model.features())
        model = model.for_workers()
    with step(f"Classifying {len(items):,} inputs", len(items)) as advance:
        for chunk, rows in executor.map_chunks(_classify_chunk, model, chunks, gpu=gpu):
            yield rows
            advance(len(chunk))


def _classify_chunk(model: Model, items: list[Input]) -> list[Row]:
    """A chunk that fails is halved, until the items that cannot be read stand alone."""
    try:
        answers = model.classify_items([frame for item in items for frame in expanded(item)])
    except DuoscopeError as error:
        if len(items) == 1:
            return [{"id": items[0][0], "model": model.name, "error": str(error)}]
        half = len(items) // 2
        return _classify_chunk(model, items[:half]) + _classify_chunk(model, items[half:])
    return [_row(answer) for answer in answers]


def _row(answer: Classification) -> Row:
    findings = answer.get("labels")
    return {
        "id": answer["id"],
        "label": answer["label"],
        "labels": None if findings is None else "|".join(findings),
        "grade": answer.get("grade"),
        "unfamiliar": answer["unfamiliar"],
        **{f"p_{name}": probability for name, probability in answer["probabilities"].items()},
        "model": answer["model"],
        "frames": "; ".join(answer.get("frames", [])) or None,
    }


def _schema(task: Task) -> pa.Schema:
    [any_answer] = task.answers(np.zeros((1, len(task.classes))))
    return pa.schema(
        {
            "id": pa.string(),
            **{key: kind for key, kind in _DECISION_COLUMNS.items() if key in any_answer},
            "unfamiliar": pa.bool_(),
            **{f"p_{name}": pa.float64() for name in task.classes},
            "model": pa.string(),
            "error": pa.string(),
            "frames": pa.string(),
        }
    )


@contextmanager
def _csv_writer(path: Path, schema: pa.Schema) -> Iterator[WriteRows]:
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        writer = csv.writer(file)
        columns = schema.names

        def write(rows: list[Row]) -> None:
            for row in rows:
                writer.writerow(_as_plain_text(row.get(column)) for column in columns)

        writer.writerow(columns)
        yield write


def _as_plain_text(cell: Any) -> Any:
    """After an apostrophe, a spreadsheet shows a formula as text."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


@contextmanager
def _parquet_writer(path: Path, schema: pa.Schema) -> Iterator[WriteRows]:
    from pyarrow import parquet

    group: list[Row] = []
    with parquet.ParquetWriter(path, schema) as writer:

        def flush() -> None:
            writer.write_table(pa.Table.from_pylist(group, schema))
            group.clear()

        def write(rows: list[Row]) -> None:
            group.extend(rows)
            if len(group) >= _ROWS_A_GROUP:
                flush()

        yield write
        if group:
            flush()
