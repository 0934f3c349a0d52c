"""Reading a request's fields from multipart or JSON, within stated limits."""

import asyncio
import base64
import binascii
from collections import defaultdict
from typing import Annotated, Any, TypeVar

from fastapi import HTTPException, Request
from pydantic import BeforeValidator, Field, ValidationError, field_validator
from starlette.datastructures import UploadFile

from duoscope.config.search import SearchOptions, Several
from duoscope.config.settings import Settings, explain
from duoscope.data.images.decode import Limits
from duoscope.errors import DuoscopeError

MAX_BODY_BYTES = 32 * 2**20
MAX_IMAGES, MAX_FRAMES = 32, 256
MAX_TEXT = 10_000
MAX_K, MAX_OFFSET = 1000, 10_000
MAX_LISTED = 100
UPLOAD_SECONDS = 60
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


class ClassifyRequest(ImageRequest):
    text: str | None = Field(None, max_length=MAX_TEXT, description="The caption, or the words to look for.")


class SearchRequest(SearchOptions, ClassifyRequest):
    k: int = Field(10, ge=1, le=MAX_K, description="How many hits.")
    offset: int = Field(0, ge=0, le=MAX_OFFSET, description="How many hits to skip.")

    @field_validator("where", "liked", "disliked")
    @classmethod
    def _not_too_many(cls, values: list[str]) -> list[str]:
        if len(values) > MAX_LISTED or sum(map(len, values)) > 10 * MAX_TEXT:
            raise ValueError(f"give at most {MAX_LISTED}, of {10 * MAX_TEXT:,} characters in all")
        return values


Fields = TypeVar("Fields", bound=ImageRequest)


async def read_fields(request: Request, shape: type[Fields]) -> tuple[Fields, list[str]]:
    """The request's fields, and the names of its uploaded files."""
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    body = await _read_body(request)
    try:
        if kind == "application/json":
            return shape.model_validate_json(body), []
        if kind not in ("multipart/form-data", "application/x-www-form-urlencoded"):
            raise HTTPException(415, "Send multipart/form-data or application/json.")

        async def replay() -> dict[str, Any]:
            return {"type": "http.request", "body": body}

        fields, names = defaultdict[str, list[Any]](list), []
        async with Request(request.scope, replay).form(max_part_size=MAX_BODY_BYTES) as form:
            for key, value in form.multi_items():
                if isinstance(value, UploadFile) and value.filename and not value.size:
                    raise DuoscopeError(f"{key}: the file is empty.")
                if content := await value.read() if isinstance(value, UploadFile) else value:
                    fields[key].append(content)
                    names += [getattr(value, "filename", None) or ""] if key == "image" else []
        return shape.model_validate({key: all_ if all_[1:] else all_[0] for key, all_ in fields.items()}), names
    except ValidationError as error:
        raise DuoscopeError(explain(error)) from None


async def _read_body(request: Request) -> bytes:
    refusal = HTTPException(413, f"The request is larger than the limit of {MAX_BODY_BYTES // 2**20} MiB.")
    if int(request.headers.get("content-length") or 0) > MAX_BODY_BYTES:
        raise refusal
    body = bytearray()
    try:
        async with asyncio.timeout(UPLOAD_SECONDS):  # a stalled upload holds a place in the queue
            async for chunk in request.stream():
                body += chunk
                if len(body) > MAX_BODY_BYTES:
                    raise refusal
    except TimeoutError:
        raise HTTPException(408, f"The request took more than {UPLOAD_SECONDS} seconds to arrive.") from None
    return bytes(body)


def documented(shape: type[ImageRequest]) -> dict[str, Any]:
    """The OpenAPI description of a body that `read_fields` reads."""
    content = {"schema": shape.model_json_schema()}
    return {
        "requestBody": {
            "required": True,
            "content": {"multipart/form-data": content, "application/json": content},
        }
    }
