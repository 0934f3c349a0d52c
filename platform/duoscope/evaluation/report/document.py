"""A report as one HTML file, with no script and nothing to fetch."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined


@dataclass
class Cell:
    text: str
    #: Small print, such as an interval.
    detail: str = ""
    #: From 0 to 1: how deep a colour, or how long a bar, the cell gets.
    heat: float | None = None
    bar: float | None = None
    best: bool = False


@dataclass
class Table:
    header: Sequence[str]
    #: Each is a `Cell` or text. The first of a row names it.
    rows: Sequence[Sequence[object]]
    caption: str = ""


@dataclass
class Figure:
    content: bytes
    caption: str
    media_type: str = "image/png"
    #: The digest of the user's image that it shows.
    shows: str = ""

    @property
    def source(self) -> str:
        return f"data:{self.media_type};base64,{base64.b64encode(self.content).decode()}"


@dataclass
class Section:
    title: str
    text: str = ""
    tables: Sequence[Table] = ()
    figures: Sequence[Figure] = ()
    code: str = ""


@dataclass
class Report:
    title: str
    subtitle: str
    #: A name and a figure for each tile at the top.
    headlines: list[tuple[str, Cell]] = field(default_factory=list)
    #: What a reader must know before trusting the figures.
    notes: list[str] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)

    def html(self) -> str:
        templates = Environment(
            loader=PackageLoader(__package__, "."),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
        )
        return templates.get_template("report.html").render(report=self)


def number(value: float | None, **style: Any) -> Cell:
    """Make the cell of a figure that may be undefined. `style` gives `Cell`'s other fields."""
    return Cell("n/a") if value is None else Cell(f"{value:.3f}", **style)


def estimate(metrics: Mapping[str, Any], name: str) -> Cell:
    """Make the cell of a metric with its interval."""
    interval = metrics[f"{name}_interval"]
    return number(metrics[name], detail=f"{interval[0]:.2f} to {interval[1]:.2f}" if interval else "")
