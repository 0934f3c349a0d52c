"""The retrieval paper's tables, for a pipeline's report."""

from typing import Any

from duoscope.classify.ensemble import CASES, EVERYTHING, VISUAL, Ensemble
from duoscope.classify.svm.selection import Setting, Surface, best_setting
from duoscope.evaluation.report.document import Cell, Report, Section, Table, estimate, number
from duoscope.evaluation.retrieval import DEPTH, RETRIEVAL_SYSTEMS

_SVMS = {VISUAL: "Combined (visual)", EVERYTHING: "Combined (visual + text)"}
_COMBINERS = {
    "visual": "Individual visual only",
    "individual": "Individual features",
    "blocks": "Combined visual + text",
}
_CASES = {"both": "Image and text", "image": "Image only", "text": "Text only"}
_MEASURES = {
    "map": "MAP",
    "judged_map": "MAP, judged only",
    "gmap": "GMAP",
    "rprec": "R-precision",
    "bpref": "bpref",
}
_PRECISIONS = {"p5": "P@5", "p10": "P@10", "p20": "P@20"}


def _title(machine: str) -> str:
    return _SVMS.get(machine) or machine.removeprefix("timm/").split(".")[0]


def add_classifiers(report: Report, ensemble: Ensemble, metrics: dict[str, Any] | None) -> None:
    """Tables 1 to 3. Without held-out rows there are no `metrics`, and only the weights."""
    weights = [
        Table(
            ["Class", *map(_title, members)],
            [
                [name, *(Cell(f"{weight:.2f}", heat=min(weight, 1)) for weight in row)]
                for name, row in zip(ensemble.classes, ensemble.combiners["mlr", case].weights, strict=True)
            ],
            _CASES[case],
        )
        for case in CASES
        if (members := ensemble.members("mlr", case))
    ]
    sections = [
        Section(
            "Table 2. MLR weights",
            "How much each feature counts towards each class, fitted on the training rows, out of fold.",
            weights,
        )
    ]
    if metrics:
        svms = [[_title(name), number(value, bar=value)] for name, value in metrics["svms"].items()]
        combiners = [
            [_COMBINERS[name], number(m["equal"]), number(m["mlr"]), number(m.get("product"))]
            for name, m in metrics["combiners"].items()
        ]
        forced = "Accuracy of the most probable class, on the held-out rows that have what the classifier reads."
        sections = [
            Section("Table 1. Each feature's SVM", forced, [Table(["Feature", "Accuracy"], svms)]),
            *sections,
            Section(
                "Table 3. Equal against MLR weights",
                f"{forced} This pipeline answers by {ensemble.chosen}.",
                [Table(["Features", "Equal", "MLR", "Product"], combiners)],
            ),
        ]
    report.sections += sections


def add_retrieval(report: Report, metrics: dict[str, Any]) -> None:
    systems = metrics["systems"]

    def table(measures: dict[str, str], bars: bool) -> Table:
        best = {key: max(values[key] for values in systems.values()) for key in measures}
        rows = [
            [
                RETRIEVAL_SYSTEMS[name].title,
                *(number(m[key], best=m[key] == best[key], bar=m[key] if bars else None) for key in measures),
            ]
            for name, m in systems.items()
        ]
        return Table(["System", *measures.values()], rows)

    text = f"On {metrics['topics']} topics, to a depth of {DEPTH:,}, by trec_eval's measures."
    if metrics["judgments"] == "same class":
        text += (
            " No topics were given, so these are rule-made: each is a held-out item, and the labelled items of its"
            " class in other groups count as relevant. Give --topics and --qrels to measure real queries."
        )
    report.headlines.append((f"MAP ({metrics['fusion']})", estimate(metrics, "map")))
    report.sections.append(Section("Table 4. Retrieval", text, [table(_MEASURES, False), table(_PRECISIONS, True)]))
    report.sections.append(_comparison_section(metrics))


def _comparison_section(metrics: dict[str, Any]) -> Section:
    leads = [
        [
            RETRIEVAL_SYSTEMS[name].title,
            f"{m['lead']:+.3f}",
            str(m["wins"]),
            str(m["losses"]),
            number(m["p"], best=m["p"] < 0.05),
        ]
        for name, m in metrics["comparisons"].items()
    ]
    shown = [name for name in ("blend", "mlr", "equal", "text", "visual_mlr") if name in metrics["systems"]]
    topics = [[row["topic"], *(number(row[name], heat=row[name]) for name in shown)] for row in metrics["by_topic"]]
    return Section(
        "Fusions compared",
        f"How far {metrics['fusion']} leads each other system in MAP, and on how many topics it wins and loses. p is "
        "from a paired randomisation test, in which topics with the same words count as one, with Holm's correction.",
        [
            Table(["Against", "Lead", "Wins", "Losses", "p"], leads),
            Table(["Topic", *shown], topics, "Average precision"),
        ],
    )


def surfaces_section(surfaces: dict[str, Surface], folds: int) -> Section:
    text = (
        f"Accuracy in grouped {folds}-fold cross-validation on the training rows. The chosen setting is bold, and the "
        "colour fades over five points below it. A dash marks a setting dropped after its first folds. "
        "Gamma is in units of 1 / the mean squared distance between rows."
    )
    return Section("C and gamma", text, [_surface_table(machine, surface) for machine, surface in surfaces.items()])


def _surface_table(machine: str, surface: Surface) -> Table:
    gammas, costs = (sorted(set(values)) for values in zip(*surface, strict=True))
    best = best_setting(surface)

    def cell(setting: Setting) -> Cell:
        if (score := surface.get(setting)) is None:
            return Cell("-" if setting in surface else "")
        return number(score, heat=max(0, 1 - ((surface[best] or 0) - score) / 0.05), best=setting == best)

    rows = [[f"{gamma:g}", *(cell((gamma, cost)) for cost in costs)] for gamma in gammas]
    return Table(["gamma", *(f"C {cost:g}" for cost in costs)], rows, _title(machine))
