"""Where a user's file is: on this machine, or in S3-compatible storage."""

import re
from pathlib import Path
from typing import Annotated

from pydantic import PlainSerializer, PlainValidator, WithJsonSchema

from duoscope.errors import DuoscopeError

# `Path("s3://bucket")` leaves only one of the slashes, so one is enough.
_SCHEME = re.compile(r"(s3[an]?|https?|ftps?|gs|gcs|az|abfss?|hdfs|hf|file):/+", re.IGNORECASE)


class S3Uri(str):
    """`s3://bucket/key`."""

    @property
    def name(self) -> str:
        return self.rpartition("/")[2]


def is_address(text: str) -> bool:
    return _SCHEME.match(text) is not None


def as_s3(text: str) -> S3Uri | None:
    """The URI that `text` is, or None if it is not in S3. No address with credentials gets past this."""
    scheme = _SCHEME.match(text)
    if scheme is None:
        return None
    rest = text[scheme.end() :]
    # A secret key may hold a slash. The message must not repeat the address.
    if re.match(r"[^/]*@|[^/]*:.*@", rest) or re.search(r"\?[\w-]+=", rest):
        raise DuoscopeError(
            "an address may hold neither credentials nor a query. Write s3://bucket/key, and set "
            "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL"
        )
    if scheme[1].lower() != "s3":
        return None
    if not re.match(r"\w[\w.-]*(/|$)", rest):
        raise DuoscopeError("an S3 address starts with a bucket: s3://bucket/key. AWS_ENDPOINT_URL names the server")
    return S3Uri(f"s3://{rest.rstrip('/')}")


def as_location(value: object) -> Path | S3Uri:
    if not isinstance(value, str | Path) or not value:
        raise DuoscopeError("give a path, or an s3:// address")
    uri = as_s3(str(value))
    if uri:
        return uri
    if is_address(str(value)):
        raise DuoscopeError("only paths and s3:// addresses are read. Download the file first")
    return Path(value).expanduser().absolute()


#: An absolute `Path`, or an `S3Uri`. Both have a `name`, and `duoscope.storage.files` reads either.
Location = Annotated[
    Path | S3Uri,
    PlainValidator(as_location),
    PlainSerializer(str, when_used="json"),
    WithJsonSchema({"type": "string"}),
]
