"""Which of a model's classes means that nothing was found."""

import re
from collections.abc import Sequence

import numpy as np

from duoscope.errors import DuoscopeError, suggest
from duoscope.tasks.base import Task

#: A class is healthy if its name has only these words, and `_NEUTRAL` ones.
_HEALTHY = {
    *("normal", "normals", "norm", "nor", "nml", "nl", "wnl", "healthy", "health", "unremarkable", "unaffected"),
    *("control", "controls", "ctrl", "hc", "negative", "negatives", "neg", "no", "none", "absent"),
    *("gesund", "sain", "sano", "normale"),
}
_NEUTRAL = {
    *("case", "cases", "class", "grade", "group", "image", "images", "scan", "scans", "study", "exam", "finding"),
    *("findings", "patient", "patients", "subject", "subjects", "volunteer", "volunteers", "within", "limits"),
}
#: What a healthy class may be said to lack, besides one of the other classes.
_FINDINGS = {
    *("finding", "findings", "abnormality", "abnormalities", "abnormal", "anomaly", "disease", "diseased", "pathology"),
    *("lesion", "lesions", "tumor", "tumour", "cancer", "cancerous", "demented", "dementia", "fracture", "fractured"),
}
#: Beside one of these, "normal" is denied, or is part of a disease's name: normal pressure hydrocephalus.
_NOT_HEALTHY = {"not", "non", "no", "un", "ab", "near", "pressure", "tension", "like", "abnormal"}


def healthy_mask(task: Task, named: str | None) -> np.ndarray:
    """(m,) True for the task's healthy classes. Of grades, the lowest is healthy unless another is named so."""
    names = healthy_classes(task.classes, named, exclusive=task.exclusive)
    if task.ordered and not names:
        names = task.classes[:1]
    return np.isin(task.classes, names)


def healthy_classes(classes: Sequence[str], named: str | None = None, *, exclusive: bool = True) -> list[str]:
    """The healthy classes, of which there may be none. The class `named` by `data.normal` overrides their names.

    Where an item must have one of the classes, which is `exclusive`, `benign` or `0` may stand for healthy.
    """
    if named is not None and named in classes:
        return [named]
    words = {name: _words(name) for name in classes}
    findings = _FINDINGS | {"".join(own) for own in words.values()}
    # The first rule that fits any class decides, so BENIGN is a finding wherever there is a NORMAL.
    rules = (
        lambda own: _says_healthy(own) or _denies(own, findings),
        lambda own: own[:1] in (["no"], ["without"]) and _HEALTHY.isdisjoint(own[1:]),  # no apparent retinopathy
        lambda own: not {"normal", "healthy"}.isdisjoint(own) and _NOT_HEALTHY.isdisjoint(own),  # normal fundus
        lambda own: exclusive and own == ["benign"],
    )
    for rule in rules:
        healthy = [name for name in classes if rule(words[name])]
        if healthy:
            return healthy
    if exclusive and {name.casefold() for name in classes} in ({"0", "1"}, {"false", "true"}):
        return [min(classes, key=str.casefold)]
    return []


def check_healthy_class(classes: Sequence[str], named: str | None) -> None:
    """Refuse a `data.normal` that is none of the `classes`."""
    if named is None or named in classes:
        return
    if not classes:
        raise DuoscopeError(f"data.normal is '{named}', but there are no labels. Remove it, or name the label column.")
    raise DuoscopeError(f"data.normal is '{named}', which is not one of the classes. {suggest(named, classes)}")


def _words(name: str) -> list[str]:
    """`0_NoFinding` gives `no` and `finding`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"[^\W\d_]+", spaced.casefold())


def _says_healthy(words: list[str]) -> bool:
    telling = [word for word in words if word not in _NEUTRAL]
    is_denied = len(telling) > 1 and telling[0] == "no"
    return bool(telling) and _HEALTHY.issuperset(telling) and not is_denied


def _denies(words: list[str], findings: set[str]) -> bool:
    """Whether the name denies one of `findings`, as `notumor`, `non-COVID` and `TB negative` do."""
    joined = "".join(words)
    rests = [joined.removeprefix(start) for start in ("no", "non", "not", "without") if joined.startswith(start)]
    rests += [joined.removesuffix(end) for end in ("negative", "free", "absent") if joined.endswith(end)]
    denied = {found for rest in rests if rest for found in (rest, f"{rest}positive", f"{rest}present")}
    return not denied.isdisjoint(findings - _HEALTHY)
