"""Synthetic figures with synthetic captions, for the demo and the tests. No patient is in them."""

import csv
from collections.abc import Callable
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
Random = np.random.Generator


def write_phantoms(folder: Path, count: int = 240, seed: int = 0) -> Path:
    """Write `count` figures of four modalities, two to a case, and return their manifest."""
    random = np.random.default_rng(seed)
    (folder / "images").mkdir(parents=True, exist_ok=True)
    rows = []
    for number in range(count):
        label, finding = list(_WORDS)[number // 2 % 4], FINDINGS[random.integers(3)]
        image = f"images/phantom-{number:04d}.png"
        draw_phantom(label, finding, random).save(folder / image, compress_level=1)
        # Like real captions, some do not give the modality away.
        view = random.choice(_WORDS[label]) if random.random() < 0.7 else "image"
        caption = f"Synthetic {view} showing a {random.choice(['small', 'round', 'solitary'])} {finding}."
        rows.append([f"phantom-{number:04d}", image, caption, label, f"case-{seed}-{number // 2}", finding])
    with (folder / "phantoms.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["id", "image", "caption", "label", "group", "finding"], *rows])
    return folder / "phantoms.csv"


def draw_phantom(label: str, finding: str, random: Random) -> Image.Image:
    image = Image.new("RGB", (SIDE, SIDE))
    draw = ImageDraw.Draw(image)

    def oval(x: float, y: float, width: float, height: float, fill: int | tuple[int, ...]) -> None:
        x, y = np.array([x, y]) + random.normal(0, 0.012, 2)
        box = SIDE * np.array([x - width, y - height, x + width, y + height])
        draw.ellipse(box.tolist(), fill=fill if isinstance(fill, tuple) else (fill,) * 3)

    grain = _ANATOMY[label](draw, oval, random)
    radius, shade = {"cyst": (0.08, 15), "nodule": (0.06, 190), "calcification": (0.025, 255)}[finding]
    oval(random.uniform(0.35, 0.65), random.uniform(0.35, 0.65), radius, radius, shade)
    pixels = np.asarray(image.filter(ImageFilter.GaussianBlur(random.uniform(0.5, 1.5))), float)
    pixels *= random.uniform(0.8, 1.1) * (1 + grain * random.standard_normal((SIDE, SIDE, 1)))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def _tomogram(draw: ImageDraw.ImageDraw, oval: Callable[..., None], random: Random) -> float:
    width, height = random.uniform(0.38, 0.46), random.uniform(0.28, 0.38)
    oval(0.5, 0.5, width, height, 70)
    oval(0.5, 0.5, width - 0.04, height - 0.04, 120)
    oval(0.34, 0.46, 0.14, 0.16, 145)
    oval(0.5, 0.44 + height * 0.7, 0.06, 0.06, 240)
    return 0.05


def _radiograph(draw: ImageDraw.ImageDraw, oval: Callable[..., None], random: Random) -> float:
    oval(0.5, 0.6, 0.5, 0.6, 165)
    for side in (0.3, 0.7):
        oval(side, 0.48, random.uniform(0.12, 0.16), 0.3, 55)
    for rib in np.arange(0.22, 0.75, random.uniform(0.08, 0.11)):
        draw.arc([SIDE * 0.08, SIDE * rib, SIDE * 0.92, SIDE * (rib + 0.25)], 195, 345, (150,) * 3, 4)
    return 0.02


def _sonogram(draw: ImageDraw.ImageDraw, oval: Callable[..., None], random: Random) -> float:
    spread = random.uniform(28, 40)
    for depth, shade in ((0.95, 75), (random.uniform(0.6, 0.8), 115), (0.25, 160)):
        box = SIDE * np.array([0.5 - depth, -depth, 0.5 + depth, depth])
        draw.pieslice(box.tolist(), 90 - spread, 90 + spread, (shade,) * 3)
    return 0.35


def _micrograph(draw: ImageDraw.ImageDraw, oval: Callable[..., None], random: Random) -> float:
    draw.rectangle([0, 0, SIDE, SIDE], (235, int(random.integers(165, 205)), 215))
    for x, y in random.random((random.integers(40, 90), 2)):
        oval(x, y, *random.uniform(0.012, 0.03, 2), (95, 55, 150))
    return 0.03


_ANATOMY = {"CT": _tomogram, "XR": _radiograph, "US": _sonogram, "MC": _micrograph}
