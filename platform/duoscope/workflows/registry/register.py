"""Saving a finished model as the next version of its name."""

from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from duoscope.host.workspace import workspace
from duoscope.tracking import registry
from duoscope.tracking.runs import Run


def register_model(run: Run, name: str, save: Callable[[Path], None], tags: Mapping[str, Any]) -> dict[str, str]:
    """Returns the new version, the version that `name` stands for, and the run."""
    with TemporaryDirectory(dir=workspace("scratch")) as scratch:
        save(Path(scratch))
        version = registry.register(run, name, Path(scratch), {key: str(value) for key, value in tags.items()})
    return {"model": str(version), "champion": str(registry.resolve(name)), "run_id": run.id}


def headline_tags(kind: str, metrics: Mapping[str, Any]) -> dict[str, Any]:
    accuracy = (metrics.get("classification") or {}).get("accuracy")
    return {"kind": kind} | ({} if accuracy is None else {"accuracy": f"{accuracy:.4f}"})
