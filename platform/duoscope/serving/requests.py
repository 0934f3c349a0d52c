"""Reading a request's fields from multipart or JSON, within stated limits."""

import base64
import binascii
from collections import defaultdict
from typing import Annotated, Any, TypeVar

from fastapi import HTTPException, Request
from pydantic import BeforeValidator, Field, ValidationError, field_validator
from starlette.types import Message

from duoscope.config.search import SearchOptions, Several
from duoscope.config.settings import Settings, explain
from duoscope.data.images.decode import Limits
from duoscope.errors import DuoscopeError
from duoscope.serving.admission import Uploads

MAX_BODY_BYTES = 32 * 2**20
MAX_IMAGES = 32
MAX_FRAMES = 256
MAX_TEXT = 10_000
MAX_K = 1000
MAX_OFFSET = 10_000
MAX_LISTED = 100
LIMITS = Limits(frames=MAX_FRAMES, total_pixels=320_000_000, file_bytes=MAX_BODY_BYTES)


def _as_bytes(value: Any) -> Any:
    """A string is always base64: never a path or a URL."""
    try:
        return base64.b64decode(value, validate=True) if isinstance(value, str) else value
    except (binascii.Error, ValueError):
        raise ValueError("send the image as a file, or in JSON as base64") from None


class ImageRequest(Settings):
    image: Annotated[list[Annotated[bytes, BeforeValidator(_as_bytes)]], Several] = Field(
        [], max_length=MAX_IMAGES, description="One or more images: files, or base64 in JSON."
    )


class QueryRequest(ImageRequest):
    text: str | None = Field(None, max_length=MAX_TEXT, description="The caption, or the words to look for.")


class ClassifyRequest(QueryRequest):
    column: Annotated[list[Annotated[str, Field(max_length=MAX_TEXT)]], Several] = Field(
        [], max_length=MAX_LISTED, description="Values such as age=58, for a model that reads a manifest's columns."
    )

    @field_validator("column")
    @classmethod
    def _are_assignments(cls, values: list[str]) -> list[str]:
        if not all("=" in value for value in values):
            raise ValueError("write each as NAME=VALUE, such as age=58")
        return values

    @property
    def cells(self) -> dict[str, str]:
        pairs = (value.partition("=") for value in self.column)
        return {name.strip(): cell for name, _, cell in pairs}


class SearchRequest(SearchOptions, QueryRequest):
    k: int = Field(10, ge=1, le=MAX_K, description="How many hits.")
    offset: int = Field(0, ge=0, le=MAX_OFFSET, description="How many hits to skip.")

    @field_validator("where", "liked", "disliked")
    @classmethod
    def _not_too_many(cls, values: list[str]) -> list[str]:
        if len(values) > MAX_LISTED or sum(map(len, values)) > 10 * MAX_TEXT:
            raise ValueError(f"give at most {MAX_LISTED}, of {10 * MAX_TEXT:,} characters in all")
        return values


Fields = TypeVar("Fields", bound=ImageRequest)


async def _read_body(request: Request, uploads: Uploads) -> bytes:
    too_large = HTTPException(413, f"The request is larger than the limit of {MAX_BODY_BYTES // 2**20} MiB.")
    if int(request.headers.get("content-length") or 0) > MAX_BODY_BYTES:
        raise too_large
    body = bytearray()
    async with uploads.receiving() as upload:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                raise too_large
            uploads.heard_from(upload, len(body))
    return bytes(body)


async def read_fields(request: Request, shape: type[Fields], uploads: Uploads) -> tuple[Fields, list[str]]:
    """The request's fields, and the names of its uploaded images."""
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    body = await _read_body(request, uploads)
    try:
        if media_type == "application/json":
            return shape.model_validate_json(body), []
        if media_type in ("multipart/form-data", "application/x-www-form-urlencoded"):
            fields, file_names = await _parse_form(request, body)
            return shape.model_validate(fields), file_names
    except ValidationError as error:
        raise DuoscopeError(explain(error)) from None
    raise HTTPException(415, "Send multipart/form-data or application/json.")


async def _parse_form(request: Request, body: bytes) -> tuple[dict[str, Any], list[str]]:
    """The fields that are not empty, with a list for one that is repeated; and the names of the images."""

    async def replay_body() -> Message:
        return {"type": "http.request", "body": body}

    values: dict[str, list[str | bytes]] = defaultdict(list)
    file_names = []
    async with Request(request.scope, replay_body).form(max_part_size=MAX_BODY_BYTES) as form:
        for key, value in form.multi_items():
            content = value if isinstance(value, str) else await value.read()
            file_name = "" if isinstance(value, str) else value.filename or ""
            if file_name and not content:
                raise DuoscopeError(f"{key}: the file is empty.")
            if not content:
                continue
            values[key].append(content)
            if key == "image":
                file_names.append(file_name)
    fields = {key: given if len(given) > 1 else given[0] for key, given in values.items()}
    return fields, file_names


def documented(shape: type[ImageRequest]) -> dict[str, Any]:
    """The OpenAPI description of a body that `read_fields` reads."""
    content = {"schema": shape.model_json_schema()}
    return {
        "requestBody": {
            "required": True,
            "content": {"multipart/form-data": content, "application/json": content},
        }
    }
