"""Synthetic figures with synthetic captions, for the demo and the tests. No patient is in them."""

import csv
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

SIDE = 192
FINDINGS = ("cyst", "nodule", "calcification")
_WORDS = {
    "CT": ("axial slice", "contrast-enhanced slice", "cross-section"),
    "XR": ("frontal view", "upright film", "projection"),
    "US": ("sector sweep", "transverse view", "probe image"),
    "MC": ("stained section", "high-power field", "specimen"),
}
#: Each finding's radius, as a share of the side, and its grey.
_LESIONS = {"cyst": (0.08, 15), "nodule": (0.06, 190), "calcification": (0.025, 255)}
Random = np.random.Generator


class _Canvas:
    """A picture being drawn. Places and sizes are shares of its side."""

    def __init__(self, random: Random) -> None:
        self.random = random
        self.image = Image.new("RGB", (SIDE, SIDE))
        self.draw = ImageDraw.Draw(self.image)

    def oval(self, x: float, y: float, width: float, height: float, fill: int | tuple[int, int, int]) -> None:
        """Draw an ellipse near (x, y), with these half-axes, in a grey or a colour."""
        x, y = np.array([x, y]) + self.random.normal(0, 0.012, 2)
        box = SIDE * np.array([x - width, y - height, x + width, y + height])
        self.draw.ellipse(box.tolist(), fill=fill if isinstance(fill, tuple) else (fill,) * 3)


def write_phantoms(folder: Path, count: int = 240, seed: int = 0) -> Path:
    """Write `count` figures of four modalities, two to a case, and return their manifest."""
    random = np.random.default_rng(seed)
    (folder / "images").mkdir(parents=True, exist_ok=True)
    rows = []
    for number in range(count):
        case = number // 2
        label = list(_WORDS)[case % len(_WORDS)]
        finding = FINDINGS[random.integers(len(FINDINGS))]
        image = f"images/phantom-{number:04d}.png"
        draw_phantom(label, finding, random).save(folder / image, compress_level=1)
        # Like real captions, some do not give the modality away.
        view = random.choice(_WORDS[label]) if random.random() < 0.7 else "image"
        adjective = random.choice(["small", "round", "solitary"])
        caption = f"Synthetic {view} showing a {adjective} {finding}."
        rows.append([f"phantom-{number:04d}", image, caption, label, f"case-{seed}-{case}", finding])
    with (folder / "phantoms.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["id", "image", "caption", "label", "group", "finding"], *rows])
    return folder / "phantoms.csv"


def draw_phantom(label: str, finding: str, random: Random) -> Image.Image:
    """One figure of the modality `label`, with a lesion near its middle."""
    canvas = _Canvas(random)
    draw_anatomy, grain = _MODALITIES[label]
    draw_anatomy(canvas, random)
    radius, shade = _LESIONS[finding]
    canvas.oval(random.uniform(0.35, 0.65), random.uniform(0.35, 0.65), radius, radius, shade)

    blurred = canvas.image.filter(ImageFilter.GaussianBlur(random.uniform(0.5, 1.5)))
    exposure = random.uniform(0.8, 1.1)
    speckle = 1 + grain * random.standard_normal((SIDE, SIDE, 1))
    pixels = np.asarray(blurred, float) * (exposure * speckle)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def _tomogram(canvas: _Canvas, random: Random) -> None:
    width = random.uniform(0.38, 0.46)
    height = random.uniform(0.28, 0.38)
    canvas.oval(0.5, 0.5, width, height, 70)  # fat
    canvas.oval(0.5, 0.5, width - 0.04, height - 0.04, 120)  # soft tissue
    canvas.oval(0.34, 0.46, 0.14, 0.16, 145)  # liver
    canvas.oval(0.5, 0.44 + height * 0.7, 0.06, 0.06, 240)  # spine


def _radiograph(canvas: _Canvas, random: Random) -> None:
    canvas.oval(0.5, 0.6, 0.5, 0.6, 165)
    for lung in (0.3, 0.7):
        canvas.oval(lung, 0.48, random.uniform(0.12, 0.16), 0.3, 55)
    for rib in np.arange(0.22, 0.75, random.uniform(0.08, 0.11)):
        canvas.draw.arc([SIDE * 0.08, SIDE * rib, SIDE * 0.92, SIDE * (rib + 0.25)], 195, 345, (150,) * 3, 4)


def _sonogram(canvas: _Canvas, random: Random) -> None:
    spread = random.uniform(28, 40)
    for depth, shade in ((0.95, 75), (random.uniform(0.6, 0.8), 115), (0.25, 160)):
        box = SIDE * np.array([0.5 - depth, -depth, 0.5 + depth, depth])
        canvas.draw.pieslice(box.tolist(), 90 - spread, 90 + spread, (shade,) * 3)


def _micrograph(canvas: _Canvas, random: Random) -> None:
    canvas.draw.rectangle([0, 0, SIDE, SIDE], (235, int(random.integers(165, 205)), 215))
    for x, y in random.random((random.integers(40, 90), 2)):
        width, height = random.uniform(0.012, 0.03, 2)
        canvas.oval(x, y, width, height, (95, 55, 150))


#: How each modality's anatomy is drawn, and how grainy it is.
_MODALITIES = {"CT": (_tomogram, 0.05), "XR": (_radiograph, 0.02), "US": (_sonogram, 0.35), "MC": (_micrograph, 0.03)}
