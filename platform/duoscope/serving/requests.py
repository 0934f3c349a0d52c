"""Reading a request's fields from multipart or JSON, within stated limits."""

import base64
import binascii
from typing import Annotated, Any, TypeVar

from fastapi import HTTPException, Request
from pydantic import BeforeValidator, Field, ValidationError
from starlette.datastructures import UploadFile

from duoscope.errors import DuoscopeError
from duoscope.schema.answers import DEFAULT_FUSION, Fusion
from duoscope.schema.settings import Settings, explain

MAX_BODY_BYTES = 32 * 2**20
MAX_IMAGES = 32
MAX_TEXT = 10_000
MAX_K = 1000


def _as_bytes(value: Any) -> Any:
    """A string is always base64: never a path or a URL."""
    try:
        return base64.b64decode(value, validate=True) if isinstance(value, str) else value
    except (binascii.Error, ValueError):
        raise ValueError("send the image as a file, or in JSON as base64") from None


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [] if value is None else [value]


class ClassifyRequest(Settings):
    image: Annotated[list[Annotated[bytes, BeforeValidator(_as_bytes)]], BeforeValidator(_as_list)] = Field(
        [], max_length=MAX_IMAGES, description="One or more images: files, or base64 in JSON."
    )
    text: str | None = Field(None, max_length=MAX_TEXT, description="The caption, or the words to look for.")


class SearchRequest(ClassifyRequest):
    k: int = Field(10, ge=1, le=MAX_K, description="How many hits.")
    fusion: Fusion = Field(DEFAULT_FUSION, description="How the features are weighed.")


Fields = TypeVar("Fields", bound=ClassifyRequest)


async def read_fields(request: Request, shape: type[Fields]) -> tuple[Fields, list[str]]:
    """The request's fields, and the names of its uploaded files."""
    body = await _read_body(request)
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    try:
        if kind == "application/json":
            return shape.model_validate_json(body), []
        if kind not in ("multipart/form-data", "application/x-www-form-urlencoded"):
            raise HTTPException(415, "Send multipart/form-data or application/json.")

        async def replay() -> dict[str, Any]:
            return {"type": "http.request", "body": body}

        async with Request(request.scope, replay).form(max_part_size=MAX_BODY_BYTES) as form:
            files = [value for value in form.getlist("image") if isinstance(value, UploadFile) and value.size]
            fields: dict[str, Any] = {key: value for key, value in form.items() if value != ""}
            texts = [value for value in form.getlist("image") if isinstance(value, str) and value]
            if any(
                isinstance(value, UploadFile) and value.filename and not value.size for value in form.getlist("image")
            ):
                raise DuoscopeError("image: the file is empty.")
            fields["image"] = [await file.read() for file in files] + texts
            return shape.model_validate(fields), [file.filename or "" for file in files]
    except ValidationError as error:
        raise DuoscopeError(explain(error)) from None


async def _read_body(request: Request) -> bytes:
    too_large = HTTPException(413, f"The request is larger than the limit of {MAX_BODY_BYTES // 2**20} MiB.")
    if int(request.headers.get("content-length") or 0) > MAX_BODY_BYTES:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise too_large
    return bytes(body)


def documented(shape: type[ClassifyRequest]) -> dict[str, Any]:
    """The OpenAPI description of a body that `read_fields` reads."""
    content = {"schema": shape.model_json_schema()}
    return {
        "requestBody": {
            "required": True,
            "content": {"multipart/form-data": content, "application/json": content},
        }
    }
