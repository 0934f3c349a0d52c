"""Plots and pictures as a report's figures."""

import io
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from duoscope.evaluation.report.document import Figure
from duoscope.host.environment import environment
from duoscope.host.workspace import home

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_STYLE = {
    "text.parse_math": False,  # a class name is text, dollar signs and all
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "svg.hashsalt": "duoscope",
    "svg.fonttype": "none",
    "font.family": "sans-serif",
}


@contextmanager
def plot(figures: list[Figure], caption: str, size: tuple[float, float] = (4.4, 2.9)) -> Iterator["Axes"]:
    """Yield axes to draw on, then add the drawing to `figures`."""
    _import_matplotlib()
    import matplotlib
    from matplotlib.figure import Figure as Canvas

    file = io.BytesIO()
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        canvas = Canvas(figsize=size, layout="constrained")
        yield canvas.subplots()
        canvas.savefig(file, format="svg", metadata={"Date": None, "Creator": None})
    figures.append(Figure(file.getvalue(), caption, "image/svg+xml"))


def _import_matplotlib() -> None:
    """Its first import writes a cache of fonts, which belongs in the workspace and not in the user's home.

    Where it cannot write that folder, it uses a temporary one.
    """
    if "matplotlib.figure" not in sys.modules:
        folder = os.environ.get("MPLCONFIGDIR") or str(home() / "cache" / "matplotlib")
        with environment({"MPLCONFIGDIR": folder}):
            import_module("matplotlib.figure")


def picture(panels: Sequence[Image.Image], caption: str, shows: str, side: int = 160) -> Figure:
    """Images side by side, all made from the one with the digest `shows`."""
    gap = 2
    sheet = Image.new("RGB", (len(panels) * (side + gap) - gap, side), "white")
    for position, panel in enumerate(panels):
        square = panel.convert("RGB").resize((side, side), Image.Resampling.BICUBIC)
        sheet.paste(square, (position * (side + gap), 0))
    file = io.BytesIO()
    sheet.save(file, "JPEG", quality=85)
    return Figure(file.getvalue(), caption, "image/jpeg", shows)


def as_image(values: np.ndarray, low: float, high: float) -> Image.Image:
    """(c, h, w) values, with `low` as black and `high` as white."""
    pixels = ((values - low) / (high - low or 1)).clip(0, 1).transpose(1, 2, 0) * 255
    return Image.fromarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3)).astype(np.uint8))


def with_heat(image: Image.Image, heat: np.ndarray) -> Image.Image:
    """`heat` (h, w) from 0 to 1, as an orange glow over the image."""
    mask = Image.fromarray((150 * heat**2).astype(np.uint8)).resize(image.size)
    return Image.composite(Image.new("RGB", image.size, (255, 110, 0)), image, mask)
