"""From a request's uploaded files to what a model reads. All of this runs off the event loop."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass

from PIL import Image

from duoscope.config.search import SearchOptions
from duoscope.data.images.decode import ImageSource, decoded_pixels, open_frames
from duoscope.data.inputs import Item, gather_items
from duoscope.errors import DuoscopeError
from duoscope.models.base import Model
from duoscope.models.requests import Answer, Request
from duoscope.models.volumes import MOST_EXAMPLES
from duoscope.results.answers import Explanation
from duoscope.serving.admission import Size
from duoscope.serving.requests import LIMITS, MAX_FRAMES, ClassifyRequest, QueryRequest
from duoscope.storage import files

_SHOWN_SIDE = 512


@dataclass
class OpenedRequest:
    """A request whose files' headers have been read and are within the limits. No pixel is decoded yet."""

    model: Model
    fields: QueryRequest
    #: To classify: an item for each frame. Empty for a search.
    items: list[Item]
    #: To search: each file's name and frames.
    examples: list[tuple[str, Sequence[ImageSource]]]
    size: Size

    def decode(self) -> Request:
        if not isinstance(self.fields, SearchOptions):
            return self.model.decode(self.items)
        text = (self.fields.text or "").strip()
        items: list[Item] = []
        for name, frames in self.examples:
            items += [(name, frame, text) for frame in self.model.example_frames(frames, name)]
        if text and not items:
            items.append(("text", None, text))
        return self.model.decode(items, self.fields)

    def answer_alone(self) -> Answer | Exception:
        """Answer outside any batch. To classify a volume, only a few of its frames are decoded at a time."""
        try:
            if self.items:
                return self.model.classify_items(self.items)
            return self.model.answer_all([self.decode()])[0]
        except DuoscopeError as error:
            return error


def open_request(model: Model, fields: QueryRequest, names: Sequence[str]) -> OpenedRequest:
    """`names` are those of the uploaded files, where they have any."""
    items: list[Item] = []
    examples: list[tuple[str, Sequence[ImageSource]]] = []
    if isinstance(fields, SearchOptions):
        for position, content in enumerate(fields.image):
            name = _name_at(position, names)
            examples.append((name, _open(content, name)))
        frames = [frame for _, its_frames in examples for frame in its_frames]
        used_frames = sum(min(len(its_frames), MOST_EXAMPLES) for _, its_frames in examples)
    else:
        for name, image, text in gather_items(fields.image, fields.text, names, LIMITS):
            items.append((name, _open(image, name)[0] if isinstance(image, bytes) else image, text))
        if isinstance(fields, ClassifyRequest):
            items = model.with_columns(items, fields.cells)
        frames = [image for _, image, _ in items if image is not None]
        used_frames = len(frames)
    if used_frames > MAX_FRAMES:
        raise DuoscopeError(f"The request has {used_frames:,} frames in all, and the limit is {MAX_FRAMES}.")
    return OpenedRequest(model, fields, items, examples, _size(fields.image, frames))


def open_one_frame(contents: Sequence[bytes], names: Sequence[str]) -> tuple[ImageSource, Size]:
    """The one image to explain. Of a volume, it is the middle frame."""
    if len(contents) != 1:
        raise DuoscopeError("image: give one image.")
    frames = _open(contents[0], _name_at(0, names))
    middle = frames[len(frames) // 2]
    return middle, _size(contents, [middle])


def explain(model: Model, frame: ImageSource, names: Sequence[str]) -> Explanation:
    picture = model.picture(frame, _name_at(0, names))
    shown = picture.image.copy()
    shown.thumbnail((_SHOWN_SIDE, _SHOWN_SIDE))
    feature = model.heat_map_feature()
    if feature is None:
        return {"model": model.name, "image": _as_jpeg(shown), "heat_map": None}
    from duoscope.evaluation.report.plots import with_heat

    heat_map = with_heat(shown, feature.heat_map(picture))
    return {"model": model.name, "image": _as_jpeg(shown), "heat_map": _as_jpeg(heat_map)}


def _name_at(position: int, names: Sequence[str]) -> str:
    given = names[position] if position < len(names) else ""
    return given or f"image {position + 1}"


def _open(content: bytes, name: str) -> Sequence[ImageSource]:
    with files.naming(name):
        return open_frames(content, LIMITS)


def _size(contents: Sequence[bytes], frames: Sequence[ImageSource]) -> Size:
    return Size(bytes=sum(map(len, contents)), frames=len(frames), pixels=sum(map(decoded_pixels, frames)))


def _as_jpeg(image: Image.Image) -> str:
    """In base64, without the metadata of the user's file."""
    image.info = {}
    file = io.BytesIO()
    image.save(file, "JPEG", quality=88)
    return base64.b64encode(file.getvalue()).decode()
