"""`classify --out`: a large folder or collection, streamed to a CSV or Parquet file."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from duoscope.cluster.executors.tasks import map_on_ray
from duoscope.cluster.runtime import is_embedded, is_running, runtime
from duoscope.data.inputs import Item, expanded, list_inputs
from duoscope.errors import DuoscopeError
from duoscope.host.progress import notice, step
from duoscope.host.workspace import writing
from duoscope.models.base import Model
from duoscope.storage.files import absolute
from duoscope.workflows.cluster.checks import refuse
from duoscope.workflows.cluster.preflight import check_nodes

_CHUNK, _ROW_GROUP = 64, 65_536
Row = list[Any]


def classify_to_file(model: Model, inputs: Sequence[str], out: Path) -> dict[str, Any]:
    """A row for each input, in order. One that cannot be read has its reason in `error`, and stops nothing."""
    model.require_classifier()
    if out.suffix.lower() not in _WRITERS:
        raise DuoscopeError(f"{out}: name a .csv or a .parquet file.")
    items, counts = list_inputs(inputs, None), dict.fromkeys(("items", "unfamiliar", "errors"), 0)
    items = [(name, absolute(image) if isinstance(image, str) else image, text) for name, image, text in items]
    chunks = [items[start : start + _CHUNK] for start in range(0, len(items), _CHUNK)]
    types = {"id": pa.string(), "label": pa.string(), "unfamiliar": pa.bool_()}
    types |= {f"p_{name}": pa.float64() for name in model.classes} | {"model": pa.string(), "error": pa.string()}

    with ExitStack() as stack:
        write = stack.enter_context(
            _WRITERS[out.suffix.lower()](stack.enter_context(writing(out, inputs)), pa.schema(types))
        )
        scored: Iterator[tuple[list[Item], list[Row]]] = ((chunk, _score(model, chunk)) for chunk in chunks)
        if is_running() or not is_embedded():
            stack.enter_context(runtime())
            if not is_embedded() and (first := next((image for _, image, _ in items if isinstance(image, str)), None)):
                refuse(check_nodes([first.partition("#")[0]], storage=False, mlflow=False))
            gpu = any(feature.uses_gpu for feature in model.features())
            scored = map_on_ray(_score, model.for_workers(), chunks, gpu=gpu, in_order=True)
        with step(f"Classifying {len(items):,} inputs", len(items)) as advance:
            for chunk, rows in scored:
                write(rows)
                counts["items"] += len(rows)
                counts["unfamiliar"] += sum(bool(row[2]) for row in rows)
                counts["errors"] += sum(bool(row[-1]) for row in rows)
                advance(len(chunk))
    if counts["errors"]:
        notice(f"{counts['errors']:,} inputs could not be read. The `error` column says why.")
    return {"model": model.name, "file": str(out), **counts}


def _score(model: Model, items: list[Item]) -> list[Row]:
    try:
        answers = model.classify_items([frame for item in items for frame in expanded(item)])
    except DuoscopeError as error:
        if len(items) == 1:
            return [[items[0][0], None, None, *[None] * len(model.classes), model.name, str(error)]]
        return _score(model, items[: len(items) // 2]) + _score(model, items[len(items) // 2 :])
    return [[a["id"], a["label"], a["unfamiliar"], *a["probabilities"].values(), model.name, None] for a in answers]


@contextmanager
def _csv(path: Path, schema: pa.Schema) -> Iterator[Callable[[list[Row]], None]]:
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        (writer := csv.writer(file)).writerow(schema.names)
        yield lambda rows: writer.writerows(map(_inert, row) for row in rows)


def _inert(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula. After an apostrophe, it is text."""
    return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*([=+@]|-(?![\d.]+$))|[\t\r]", cell) else cell


@contextmanager
def _parquet(path: Path, schema: pa.Schema) -> Iterator[Callable[[list[Row]], None]]:
    from pyarrow import parquet

    held: list[Row] = []

    def write(rows: list[Row], least: int = _ROW_GROUP) -> None:
        held.extend(rows)
        if len(held) >= least:
            writer.write_table(pa.table(list(map(list, zip(*held, strict=True))), schema=schema))
            held.clear()

    with parquet.ParquetWriter(path, schema) as writer:
        yield write
        write([], 1)


_WRITERS = {".csv": _csv, ".parquet": _parquet}
