"""Results for people. Users' text is never read as markup, and cannot steer the terminal."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any


def show(result: Any, as_json: bool, for_people: Callable[[Any], None]) -> None:
    if as_json:
        print(json.dumps(result))
    else:
        for_people(result)


def _plain(text: object) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", "" if text is None else str(text))


def say(text: str = "") -> None:
    print(_plain(text), flush=True)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns. In a terminal, the last one is cut to fit."""
    import shutil
    import sys

    cells = [[_plain(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    room = max(shutil.get_terminal_size().columns, sum(widths[:-1]) + 2 * len(widths) + 20)
    for row in cells:
        line = "  ".join(map(str.ljust, row, widths)).rstrip()
        print(f"{line[: room - 1]}…" if len(line) > room and sys.stdout.isatty() else line)


def _estimate(metrics: dict[str, Any], name: str) -> str:
    return "{:.3f} ({:.3f} to {:.3f})".format(metrics[name], *metrics[f"{name}_interval"])


def _spread(values: dict[str, Any]) -> str:
    return f"{values['mean']:.3f}" + ("" if values["sd"] is None else f" ± {values['sd']:.3f}")


def results(result: dict[str, Any]) -> None:
    plain = (
        "model",
        "previous",
        "deleted",
        "items",
        "added",
        "removed",
        "unfamiliar",
        "errors",
        "topics",
        "run",
        "folder",
        "file",
        "note",
    )
    titles = {"job_id": "Job", "status": "Status", "run_url": "MLflow"} | {key: key.capitalize() for key in plain}
    lines = [(title, result[key]) for key, title in titles.items() if result.get(key)]
    lines += [("" if place else "Carries", data) for place, data in enumerate(result.get("carries", ()))]
    if scores := result.get("classification"):
        lines += [
            ("Accuracy", f"{_estimate(scores, 'accuracy')} on {scores['rows']:,} held-out rows"),
            ("Macro-F1", _estimate(scores, "macro_f1")),
            ("Coverage", f"{scores['coverage']:.3f}"),
        ]
    if scores := result.get("retrieval"):
        kind = "topics" if scores["judgments"] == "given" else "rule-made same-class topics"
        lines.append(("MAP", f"{_estimate(scores, 'map')} on {scores['topics']} {kind}, fusion {scores['fusion']}"))
        for name in [name for name in ("blend", "mlr", "equal", "text") if name in scores["comparisons"]]:
            other = scores["comparisons"][name] | scores["systems"][name]
            lines.append(
                ("", "{} {map:.3f}: {wins} wins and {losses} losses, p = {p:.2g}".format(f"against {name}", **other))
            )
    if variants := result.get("variants"):
        spreads = [[name, *map(_spread, scores.values())] for name, scores in variants.items()]
        table(["variant", *next(iter(variants.values()))], spreads)
    if "job_file" in result:
        best = ", ".join(f"{key}={value}" for key, value in result["best"].items())
        lines += [("Trials", result["trials"]), ("Best", best), ("Job file", result["job_file"])]
    if "verdict" in result:
        lines.append(("Lead", result["verdict"]))
    if "report" in result:
        lines.append(("Report", result["report"]))
    for name, value in lines:
        say(f"{name:<11}{value}")
    if (champion := result.get("champion")) and champion != result["model"]:
        say(f"The plain name still means {champion}. To change that: duoscope models promote {result['model']}")
