"""Saving a finished model as the next version of its name."""

from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from duoscope.data.privacy.paths import hide_paths
from duoscope.host.workspace import workspace
from duoscope.results.registry import Registered
from duoscope.tracking import registry
from duoscope.tracking.runs import Run
from duoscope.tracking.versions import Version


def register_model(
    run: Run,
    name: str,
    save: Callable[[Path], None],
    tags: Mapping[str, str],
    check: Callable[[list[Version]], None] | None = None,
) -> Registered:
    """Register the files that `save` writes. `check` may refuse them, as in `registry.register`."""
    with TemporaryDirectory(dir=workspace("scratch")) as scratch:
        save(Path(scratch))
        version = registry.register(run, name, Path(scratch), hide_paths(dict(tags)), check)
    return Registered(model=str(version), champion=str(registry.resolve(name)), run_id=run.id)


def headline_tags(kind: str, metrics: Mapping[str, Any]) -> dict[str, str]:
    """What `models list` shows of a version."""
    tags = {"kind": kind}
    classification = metrics.get("classification") or {}
    chief = classification.get("headlines", ["accuracy"])[0]
    if classification.get(chief) is not None:
        tags[chief] = f"{classification[chief]:.4f}"
    return tags
