"""pyarrow's file systems: this machine's, and S3-compatible storage as the AWS variables describe it."""

import os
from functools import lru_cache
from typing import TYPE_CHECKING

from duoscope.errors import DuoscopeError
from duoscope.host.environment import environment

if TYPE_CHECKING:
    from pyarrow.fs import FileSystem


def is_remote(location: str) -> bool:
    return location.startswith("s3://")


def aws_environment() -> dict[str, str]:
    """Keeps an AWS client from asking the cloud's metadata address for credentials, unless the user allows it."""
    return {"AWS_EC2_METADATA_DISABLED": os.environ.get("AWS_EC2_METADATA_DISABLED") or "true"}


def filesystem(location: str) -> tuple["FileSystem", str]:
    """The file system that holds `location`, and the path within it."""
    from pyarrow.fs import LocalFileSystem

    if not is_remote(location):
        return LocalFileSystem(), location
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"
    return _s3(endpoint or None, region), location.removeprefix("s3://")


@lru_cache
def _s3(endpoint: str | None, region: str) -> "FileSystem":
    with environment(aws_environment()):  # AWS's SDK reads it as it starts, and as it makes a client
        from pyarrow.fs import S3FileSystem

        return S3FileSystem(endpoint_override=endpoint, region=region, connect_timeout=10, request_timeout=60)


def unreachable(location: str, error: OSError) -> DuoscopeError:
    """The error for a failed request to object storage."""
    return DuoscopeError(
        f"{location} cannot be reached: {error}. Check AWS_ENDPOINT_URL, AWS_REGION, AWS_ACCESS_KEY_ID "
        "and AWS_SECRET_ACCESS_KEY."
    )
