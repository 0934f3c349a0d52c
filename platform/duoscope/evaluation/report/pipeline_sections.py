"""The retrieval paper's tables, for a pipeline's report."""

from collections.abc import Mapping
from typing import cast

from duoscope.classify.ensemble import CASES, EVERYTHING, VISUAL, Ensemble
from duoscope.classify.svm.selection import Setting, Surface, best_setting
from duoscope.evaluation.report.document import Cell, Report, Section, Table, estimate, number
from duoscope.evaluation.retrieval import DEPTH, RETRIEVAL_SYSTEMS
from duoscope.results.metrics import ClassificationMetrics, RetrievalMetrics

_SVMS = {VISUAL: "Combined (visual)", EVERYTHING: "Combined (visual + text)"}
_COMBINERS = {
    "visual": "Individual visual only",
    "individual": "Individual features",
    "blocks": "Combined visual + text",
}
_CASES = {
    "both": "Image and text",
    "image": "Image only",
    "text": "Text only",
    "both+columns": "Image, text and columns",
    "image+columns": "Image and columns",
    "text+columns": "Text and columns",
}
_MEASURES = {
    "map": "MAP",
    "judged_map": "MAP, judged only",
    "gmap": "GMAP",
    "rprec": "R-precision",
    "bpref": "bpref",
}
_PRECISIONS = {"p5": "P@5", "p10": "P@10", "p20": "P@20"}
#: The systems whose average precision is listed for each topic.
_SHOWN_BY_TOPIC = ("blend", "mlr", "equal", "text", "visual_mlr")


def _title(machine: str) -> str:
    return _SVMS.get(machine) or machine.removeprefix("timm/").split(".")[0]


def add_classifiers(report: Report, ensemble: Ensemble, metrics: ClassificationMetrics | None) -> None:
    """Add Tables 1 to 3. Without held-out rows there are no `metrics`, and only the weights."""
    if metrics:
        report.sections += [_svms_section(metrics), _weights_section(ensemble), _combiners_section(metrics, ensemble)]
    else:
        report.sections.append(_weights_section(ensemble))


def _svms_section(metrics: ClassificationMetrics) -> Section:
    rows = [[_title(machine), number(accuracy, bar=accuracy)] for machine, accuracy in metrics["svms"].items()]
    return Section("Table 1. Each feature's SVM", _what_is_scored(metrics), [Table(["Feature", "Score"], rows)])


def _what_is_scored(metrics: ClassificationMetrics) -> str:
    score = "Mean AUROC of the findings" if metrics["confusion"] is None else "Accuracy of the most probable class"
    return f"{score}, on the held-out rows that have what the classifier reads."


def _weights_section(ensemble: Ensemble) -> Section:
    tables = []
    for case in CASES:
        members = ensemble.members("mlr", case)
        if not members:
            continue
        rows = []
        for name, weights in zip(ensemble.classes, ensemble.combiners["mlr", case].weights, strict=True):
            rows.append([name, *(Cell(f"{weight:.2f}", heat=min(weight, 1)) for weight in weights)])
        tables.append(Table(["Class", *map(_title, members)], rows, _CASES[case]))
    text = "How much each feature counts towards each class, fitted on the training rows, out of fold."
    return Section("Table 2. MLR weights", text, tables)


def _combiners_section(metrics: ClassificationMetrics, ensemble: Ensemble) -> Section:
    rows = [
        [_COMBINERS[name], number(accuracy["equal"]), number(accuracy["mlr"]), number(accuracy.get("product"))]
        for name, accuracy in metrics["combiners"].items()
    ]
    text = f"{_what_is_scored(metrics)} This pipeline answers by {ensemble.chosen}."
    return Section("Table 3. Equal against MLR weights", text, [Table(["Features", "Equal", "MLR", "Product"], rows)])


def add_retrieval(report: Report, metrics: RetrievalMetrics) -> None:
    """Add MAP as a headline, Table 4, and the comparison of the fusions."""
    text = f"On {metrics['topics']} topics, to a depth of {DEPTH:,}, by trec_eval's measures."
    if metrics["judgments"] == "same class":
        text += (
            " No topics were given, so these are rule-made: each is a held-out item, and the labelled items of its"
            " class in other groups count as relevant. Give --topics and --qrels to measure real queries."
        )
    tables = [_systems_table(metrics, _MEASURES, bars=False), _systems_table(metrics, _PRECISIONS, bars=True)]
    report.headlines.append((f"MAP ({metrics['fusion']})", estimate(metrics, "map")))
    report.sections += [Section("Table 4. Retrieval", text, tables), _comparison_section(metrics)]


def _systems_table(metrics: RetrievalMetrics, titles: Mapping[str, str], *, bars: bool) -> Table:
    """A row for each system, and a column for each measure in `titles`, whose best value is marked."""
    systems = cast(Mapping[str, Mapping[str, float]], metrics["systems"])
    best = {key: max(values[key] for values in systems.values()) for key in titles}
    rows = []
    for name, values in systems.items():
        cells = [
            number(values[key], best=values[key] == best[key], bar=values[key] if bars else None) for key in titles
        ]
        rows.append([RETRIEVAL_SYSTEMS[name].title, *cells])
    return Table(["System", *titles.values()], rows)


def _comparison_section(metrics: RetrievalMetrics) -> Section:
    leads = [
        [
            RETRIEVAL_SYSTEMS[name].title,
            f"{comparison['lead']:+.3f}",
            str(comparison["wins"]),
            str(comparison["losses"]),
            number(comparison["p"], best=comparison["p"] < 0.05),
        ]
        for name, comparison in metrics["comparisons"].items()
    ]
    shown = [name for name in _SHOWN_BY_TOPIC if name in metrics["systems"]]
    topics = []
    for row in metrics["by_topic"]:
        precisions = [float(row[name]) for name in shown]
        topics.append([row["topic"], *(number(precision, heat=precision) for precision in precisions)])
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
    """Each SVM's cross-validated accuracy, for every setting that was tried."""
    text = (
        f"Accuracy in grouped {folds}-fold cross-validation on the training rows; for a multi-label task, mean AUROC. "
        "The chosen setting is bold, and the colour fades over five points below it. "
        "A dash marks a setting dropped after its first folds. "
        "Gamma is in units of 1 / the mean squared distance between rows."
    )
    return Section("C and gamma", text, [_surface_table(machine, surface) for machine, surface in surfaces.items()])


def _surface_table(machine: str, surface: Surface) -> Table:
    gammas = sorted({gamma for gamma, _ in surface})
    costs = sorted({cost for _, cost in surface})
    best = best_setting(surface)
    best_score = surface[best] or 0

    def cell(setting: Setting) -> Cell:
        score = surface.get(setting)
        if score is None:
            return Cell("-" if setting in surface else "")
        return number(score, heat=max(0, 1 - (best_score - score) / 0.05), best=setting == best)

    rows = []
    for gamma in gammas:
        rows.append([f"{gamma:g}", *(cell((gamma, cost)) for cost in costs)])
    return Table(["gamma", *(f"C {cost:g}" for cost in costs)], rows, _title(machine))
