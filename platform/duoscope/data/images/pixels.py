"""What the readers of every format give: an 8-bit picture, or deep values that still need a grey scale."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

#: The values that are shown as black and as white.
Range = tuple[float, float]
#: Width and height.
Size = tuple[int, int]


@dataclass(frozen=True)
class DeepPixels:
    """An upright frame whose file does not say which of its values are black and white."""

    #: (height, width), or (height, width, 3) for colour.
    values: np.ndarray
    #: Pillow's name for how the file stores them, for `inspect`.
    mode: str = "L"
    #: What such values usually span, such as Hounsfield units. It serves a model that has no scale of its own.
    usual_range: Range | None = None
    #: (height, width) True outside the field of view. Those pixels are black, and count for no scale.
    padding: np.ndarray | None = None
    #: Whether low values are white.
    inverted: bool = False

    @property
    def is_float(self) -> bool:
        return self.values.dtype.kind == "f"

    def to_image(self, scale: Range) -> Image.Image:
        return grey_image(stretch(self.values, *scale), self.inverted, self.padding)


def from_array(values: np.ndarray) -> Image.Image | DeepPixels:
    """The frame that a (height, width) or (height, width, 3) array of real numbers is."""
    if values.dtype == bool:
        return Image.fromarray(values.astype(np.uint8) * 255)
    if values.dtype == np.uint8:
        return Image.fromarray(values)
    return DeepPixels(values, mode=values.dtype.name)


def grey_image(greys: np.ndarray, inverted: bool, padding: np.ndarray | None) -> Image.Image:
    if inverted:
        greys = 255 - greys
    if padding is not None:
        greys = np.where(padding, np.uint8(0), greys)
    return Image.fromarray(greys)


def stretch(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """8-bit greys, with `low` as 0 and `high` as 255. Values beyond them are clipped, and NaN is 0."""
    # Single precision is exact for 16 bits, and halves the memory that a large frame takes.
    greys: np.ndarray = values.astype(np.float32 if values.dtype.itemsize <= 2 else np.float64)
    with np.errstate(all="ignore"):
        greys -= low
        greys *= 255 / (high - low or 1)
    np.fmax(greys, 0, out=greys)  # unlike `clip`, this replaces NaN
    np.minimum(greys, 255, out=greys)
    return np.rint(greys, out=greys).astype(np.uint8)


def to_rgb(image: Image.Image) -> Image.Image:
    """An 8-bit picture as RGB, on white where it is transparent."""
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def is_constant(frame: Image.Image | DeepPixels) -> bool:
    """Whether every pixel is the same."""
    if isinstance(frame, DeepPixels):
        values = np.nan_to_num(frame.values) if frame.is_float else frame.values
        return bool((values == values[0, 0]).all())
    return frame.getcolors(maxcolors=1) is not None
