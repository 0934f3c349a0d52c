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


def _likeliest(answer: dict[str, Any]) -> str:
    ranked = sorted(answer["probabilities"].items(), key=lambda pair: -pair[1])
    return ", ".join(f"{name} {probability:.3f}" for name, probability in ranked[:3])


def classifications(answers: list[dict[str, Any]]) -> None:
    table(
        ["id", "label", "probabilities"],
        [[a["id"], a["label"] or "(unfamiliar)", _likeliest(a)] for a in answers],
    )


def hits(result: dict[str, Any], first: int = 1, *, pictured: bool = True) -> None:
    # The class of a few words alone says little, and only Algorithm 1 uses it.
    if (query := result["query"]) and (pictured or result["fusion"] == "mlr"):
        verdict = "unfamiliar" if query["unfamiliar"] else f"like {query['label']}"
        say(f"The query looks {verdict} ({_likeliest(query)}).")
    if favoured := [name for name, weight in (result["classes"] or {}).items() if weight >= 0.25]:
        say(f"Favouring {' and '.join(favoured)}.")
    if not result["hits"]:
        say("Nothing matches.")
        return
    rows = [
        [
            rank,
            hit["id"],
            f"{hit['score']:.3f}",
            *(f"{share:.3f}" for share in hit["contributions"].values() if len(result["weights"]) > 1),
            hit["label"] or (hit["predicted"] and f"{hit['predicted']}?"),
            hit["caption"] or hit["title"],
        ]
        for rank, hit in enumerate(result["hits"], first)
    ]
    shares = [f"by {name.split('/')[0]}" for name in result["weights"] if len(result["weights"]) > 1]
    table(["#", "id", "score", *shares, "class", "caption"], rows)


def versions(rows: list[dict[str, Any]]) -> None:
    cells = [
        [
            f"{row['name']}:{row['version']}",
            row["tags"].get("kind"),
            row["tags"].get("accuracy"),
            row["created"],
            ", ".join(row["aliases"]),
        ]
        for row in rows
    ]
    table(["model", "kind", "accuracy", "created", "aliases"], cells)


def erasure(result: dict[str, Any]) -> None:
    items = result["items"]
    some = ", ".join(items[:20]) + f" and {len(items) - 20:,} more" * (len(items) > 20)
    say(f"{'Erased' if result['erased'] else 'Not erased yet'}: {some}")
    if result["versions"]:
        table(["version", "items"], result["versions"].items())
    if result["erased"]:
        say(
            "Also {cache_entries:,} cached vectors and thumbnails, and what {reports:,} reports showed.".format(
                **result
            )
        )
    if result["fitted"]:
        say(f"Fitted on them: {', '.join(result['fitted'])}. What was learned stays until you delete those versions.")
    say("Exports, backups and your own files are not touched.")


def freed(result: dict[str, Any]) -> None:
    table(["kind", "MB"], [[kind, f"{size / 1e6:,.1f}"] for kind, size in result["freed"].items()])
    say(f"{'Would free' if result['dry_run'] else 'Freed'} {result['bytes'] / 1e6:,.1f} MB.")


def findings(result: dict[str, Any]) -> None:
    for finding in result["checks"]:
        say(f"{'FAIL' if finding['mend'] else 'ok':<6}{finding['check']:<15}{finding['detail']}")
        if finding["mend"]:
            say(f"{'':<21}{finding['mend']}")


def demo(result: dict[str, Any]) -> None:
    example = result["example"]
    if result["classified"]:
        say(f"Classifying {example['id']}, which is labelled {example['label']}:")
        classifications(result["classified"])
    say()
    say(f'Searching for "{example["text"]}"{" and that image" if example["image"] else ""}:')
    hits(result["search"])
    say()
    results(result | {"champion": None})
    if result["network"]:
        say()
        say("A tiny autoencoder network, trained from scratch:")
        results(result["network"] | {"champion": None})
    if result["synthetic"]:
        say("These figures are on synthetic phantoms.")
    say(f"Next: duoscope serve {result['model']}")
