"""Synthetic trees of empty image files and small tables, and reading them twice: by the rules, and by their plan."""

import re
import shlex
from collections import defaultdict

import pytest

from duoscope import DuoscopeError
from duoscope.config.jobs.base import DataSettings
from duoscope.config.settings import assign, parse_assignments
from duoscope.data.load import read_planned
from duoscope.workflows.apply.job_file import written_settings
from tests.data.samples import write


def tree(root, images, files=None):
    return write(root, dict.fromkeys(images, b"") | (files or {}))


def csv(header, rows):
    return "".join(f"{','.join(map(str, row))}\n" for row in [[header], *rows])


def read(path, **settings):
    """The collection, once it is seen that the plan's own settings read just the same."""
    plan, collection = read_planned(DataSettings.parse(assign({"path": path}, settings)))
    _, again = read_planned(DataSettings.parse(written_settings(plan.data)))
    assert again.table.equals(collection.table)
    assert again.guessed_groups == collection.guessed_groups
    return collection


def refusal(path, **settings):
    with pytest.raises(DuoscopeError) as raised:
        read(path, **settings)
    return str(raised.value)


def offered(message):
    """The settings of each `--set` that ends a line of the message, as a shell would pass them on."""
    options = re.findall(r"--set (?:(?!--set ).)*$", message, re.MULTILINE)
    changes = [parse_assignments(shlex.split(option)[1:]) for option in options]
    return [{key.removeprefix("data."): value for key, value in change.items()} for change in changes]


def partition(keys):
    """Which positions share a key, whatever the keys are called. A position without one is alone."""
    positions = defaultdict(list)
    for position, key in enumerate(keys):
        positions[position if key is None else ("key", key)].append(position)
    return sorted(positions.values())
