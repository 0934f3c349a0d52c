"""Printing for people. Users' text is never read as markup, and cannot steer the terminal."""

import json
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from duoscope.results.metrics import METRIC_TITLES, ClassificationMetrics, RetrievalMetrics

Result = TypeVar("Result")
#: A title and its value. An empty title continues the line above.
Line = tuple[str, object]

#: The keys of any command's result that are shown just as they are, in this order.
_TITLES = {
    "job_id": "Job",
    "status": "Status",
    "run_url": "MLflow",
    "model": "Model",
    "previous": "Previous",
    "deleted": "Deleted",
    "items": "Items",
    "added": "Added",
    "removed": "Removed",
    "unfamiliar": "Unfamiliar",
    "errors": "Errors",
    "topics": "Topics",
    "run": "Run",
    "folder": "Folder",
    "file": "File",
    "note": "Note",
}
_NO_GROUPS = "No groups were found. If a patient has several items, this is too high: see `duoscope inspect`."


def show(result: Result, as_json: bool, for_people: Callable[[Result], None]) -> None:
    if as_json:
        print(json.dumps(result))
    else:
        for_people(result)


def _printable(text: object) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", "" if text is None else str(text))


def say(text: str = "") -> None:
    print(_printable(text), flush=True)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns. In a terminal, the last one is cut to fit."""
    cells = [list(map(_printable, row)) for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    least_room = sum(widths[:-1]) + 2 * len(widths) + 20
    room = max(shutil.get_terminal_size().columns, least_room)
    for row in cells:
        line = "  ".join(map(str.ljust, row, widths)).rstrip()
        if len(line) > room and sys.stdout.isatty():
            line = f"{line[: room - 1]}…"
        print(line)


def results(result: Mapping[str, Any]) -> None:
    """Summarise the result of any job, by the keys that it has."""
    if result.get("variants"):
        _print_variants(result["variants"])
    for title, value in _summary_lines(result):
        say(f"{title:<11}{value}")
    champion = result.get("champion")
    if champion and champion != result["model"]:
        say(f"The plain name still means {champion}. To change that: duoscope models promote {result['model']}")


def _summary_lines(result: Mapping[str, Any]) -> Iterator[Line]:
    for key, title in _TITLES.items():
        if result.get(key):
            yield title, result[key]
    for position, carried in enumerate(result.get("carries", ())):
        yield "" if position else "Carries", carried
    if result.get("classification"):
        yield from _classification_lines(result["classification"])
    if result.get("retrieval"):
        yield from _retrieval_lines(result["retrieval"])
    if "job_file" in result:
        yield "Trials", result["trials"]
        yield "Best", ", ".join(f"{key}={value}" for key, value in result["best"].items())
        yield "Job file", result["job_file"]
    if "verdict" in result:
        yield "Lead", result["verdict"]
    if "report" in result:
        yield "Report", result["report"]


def _with_interval(value: float, interval: Sequence[float]) -> str:
    return f"{value:.3f} ({interval[0]:.3f} to {interval[1]:.3f})"


def _classification_lines(metrics: ClassificationMetrics) -> Iterator[Line]:
    # A job on a cluster may have run under an earlier release, whose results lack some keys.
    chief, *others = metrics.get("headlines", ["accuracy", "macro_f1"])
    title, figure = _metric_line(metrics, chief)
    if metrics.get("named_groups", True):
        yield title, f"{figure} on {metrics['rows']:,} held-out rows in {metrics['groups']:,} groups"
    else:
        yield title, f"{figure} on {metrics['rows']:,} held-out rows"
        yield "", _NO_GROUPS
    for key in others:
        yield _metric_line(metrics, key)
    yield "Coverage", f"{metrics['coverage']:.3f}"


def _metric_line(metrics: Mapping[str, Any], key: str) -> Line:
    if metrics[key] is None:
        return METRIC_TITLES[key], "not defined"
    return METRIC_TITLES[key], _with_interval(metrics[key], metrics[f"{key}_interval"])


def _retrieval_lines(metrics: RetrievalMetrics) -> Iterator[Line]:
    kind = "topics" if metrics["judgments"] == "given" else "rule-made same-class topics"
    mean_precision = _with_interval(metrics["map"], metrics["map_interval"])
    yield "MAP", f"{mean_precision} on {metrics['topics']} {kind}, fusion {metrics['fusion']}"
    for system in ("blend", "mlr", "equal", "text"):
        if system in metrics["comparisons"]:
            comparison = metrics["comparisons"][system]
            record = f"{comparison['wins']} wins and {comparison['losses']} losses, p = {comparison['p']:.2g}"
            yield "", f"against {system} {metrics['systems'][system]['map']:.3f}: {record}"


def _print_variants(variants: Mapping[str, Mapping[str, Any]]) -> None:
    metric_names = next(iter(variants.values()))
    rows = [[name, *map(_mean_and_deviation, scores.values())] for name, scores in variants.items()]
    table(["variant", *metric_names], rows)


def _mean_and_deviation(score: Mapping[str, Any]) -> str:
    if score["sd"] is None:
        return f"{score['mean']:.3f}"
    return f"{score['mean']:.3f} ± {score['sd']:.3f}"
