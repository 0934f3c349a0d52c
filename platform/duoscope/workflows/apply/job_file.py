"""The job file that `inspect --out` writes: how the data was read, as settings to edit and run."""

import re
from pathlib import Path
from typing import Any

import yaml

from duoscope.config.jobs.base import DataSettings
from duoscope.host.outputs import OutputKind
from duoscope.results.inspection import Reading
from duoscope.storage.model_format import fingerprint

_FIRST_LINE = "# Written by `duoscope inspect` ({}). Edit it as you like, and start it with `duoscope run`.\n"


def written_settings(data: DataSettings) -> dict[str, Any]:
    """The settings that differ from the defaults, as a file has them."""
    return data.model_dump(mode="json", exclude_defaults=True)


def job_text(data: DataSettings, reading: Reading) -> str:
    """A `build` job that reads with `data`, below comments that give the `reading`."""
    comments = "".join(f"# {topic.replace('_', ' ')}: {_on_one_line(finding)}\n" for topic, finding in reading.items())
    job = {"kind": "build", "name": _model_name(data), "data": written_settings(data)}
    body = comments + yaml.safe_dump(job, sort_keys=False, allow_unicode=True, width=2**20)
    return _FIRST_LINE.format(fingerprint(body)) + body


def _on_one_line(text: object) -> str:
    """A header's or a folder's name must not end the comment, and become a setting."""
    return "".join(letter if letter.isprintable() else " " for letter in str(text))


def _model_name(data: DataSettings) -> str:
    return re.sub(r"[^\w.-]+", "-", Path(data.path.name).stem).strip(".-")[:100] or "model"


def _is_unedited(path: Path) -> bool:
    first_line, _, body = path.read_text(encoding="utf-8").partition("\n")
    return f"{first_line}\n" == _FIRST_LINE.format(fingerprint(body))


JOB_FILE = OutputKind("an unedited job file", (".yaml", ".yml"), _is_unedited)
