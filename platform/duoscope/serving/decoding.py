"""From a request's files to pictures. This runs on a thread of its own, before the request joins a batch."""

import base64
import io
from collections.abc import Sequence

from PIL import Image

from duoscope.config.search import SearchOptions
from duoscope.data.inputs import Item, frames_of, gather_items
from duoscope.errors import DuoscopeError
from duoscope.models.base import Model
from duoscope.models.query import sample_frames
from duoscope.results.answers import Explanation
from duoscope.serving.batching import Task
from duoscope.serving.requests import LIMITS, MAX_FRAMES, ClassifyRequest

_SHOWN_SIDE = 512


def list_items(fields: ClassifyRequest, names: Sequence[str]) -> list[Item]:
    """Reads the files' headers only. A search has no items if it has neither a text nor an image."""
    if not isinstance(fields, SearchOptions):
        items = gather_items(fields.image, fields.text, names, LIMITS)
    else:
        text = (fields.text or "").strip()
        named = [(dict(enumerate(names)).get(n) or f"image {n + 1}", file) for n, file in enumerate(fields.image)]
        items = [(name, frame, text) for name, file in named for frame in sample_frames(frames_of(file, name, LIMITS))]
        items = items or [("text", None, text)] * bool(text)
    if len(items) > MAX_FRAMES:
        raise DuoscopeError(f"The request has {len(items):,} frames in all, and the limit is {MAX_FRAMES}.")
    return items


def decode(model: Model, items: Sequence[Item], search: SearchOptions | None) -> Task:
    pictures = [None if image is None else model.picture(image, name) for name, image, _ in items]
    return Task(model, [name for name, _, _ in items], pictures, [text.strip() for _, _, text in items], search)


def explain(model: Model, files: Sequence[bytes], names: Sequence[str]) -> Explanation:
    """Of a volume, its middle frame."""
    if len(files) != 1:
        raise DuoscopeError("image: give one image.")
    frames = frames_of(files[0], name := next(iter(names), "") or "image", LIMITS)
    picture = model.picture(frames[len(frames) // 2], name)
    shown, heat_map = picture.image.copy(), None
    shown.thumbnail((_SHOWN_SIDE, _SHOWN_SIDE))
    if network := model.network_feature():
        from duoscope.evaluation.report.plots import with_heat

        heat_map = _encoded(with_heat(shown, network.heat_map(picture)))
    return {"model": model.name, "image": _encoded(shown), "heat_map": heat_map}


def _encoded(image: Image.Image) -> str:
    image.info = {}
    image.save(file := io.BytesIO(), "JPEG", quality=88)
    return base64.b64encode(file.getvalue()).decode()
