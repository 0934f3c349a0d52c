"""What a check found, and the checks that any one machine can make of itself."""

import os
import platform
import secrets
import shutil
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import metadata
from importlib.util import find_spec
from urllib.error import HTTPError

from duoscope.errors import DuoscopeError, redacted
from duoscope.storage import files
from duoscope.storage.job_storage import VARIABLE, Folder, storage

_LIBRARIES = "torch torchvision timm sklearn numba mlflow pyarrow optuna PIL pydicom fastapi onnxruntime Stemmer"


@dataclass
class CheckResult:
    check: str
    detail: str
    #: What to do about it. None if all is well.
    mend: str | None = None


def attempt(check: str, work: Callable[[], str], mend: str) -> CheckResult:
    try:
        return CheckResult(check, redacted(work()))
    except Exception as error:  # a check must report whatever goes wrong, and let the others run
        return CheckResult(check, redacted(str(error).strip().splitlines()[0] if str(error) else repr(error)), mend)


def refuse(findings: Sequence[CheckResult]) -> None:
    if problems := [f"  {one.check}: {one.detail}\n    {one.mend}" for one in findings if one.mend]:
        raise DuoscopeError("\n".join(["The job cannot run on this cluster:", *problems]))


def versions() -> dict[str, str]:
    """Those that must agree between a cluster's nodes."""
    found = {"Python": ".".join(platform.python_version_tuple()[:2])}
    return found | {name: metadata.version(name).partition("+")[0] for name in ("ray", "torch") if find_spec(name)}


def libraries() -> CheckResult:
    if lacking := [name for name in _LIBRARIES.split() if not find_spec(name)]:
        return CheckResult("libraries", f"{', '.join(lacking)} missing", "Install Duoscope there, or use its image.")
    return CheckResult("libraries", ", ".join(f"{name} {version}" for name, version in versions().items()))


def data_is_there(location: str) -> CheckResult:
    def look() -> str:
        if not files.kind(location):
            raise DuoscopeError(f"{location} is not there")
        return location

    if files.is_remote(location):
        return attempt(
            "data", look, "Check the address, and give the node AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    return attempt("data", look, "Put it in S3 and give an s3:// address, or mount it at this path on every node.")


@contextmanager
def marked_storage() -> Iterator[Folder]:
    """A folder with a file in it, for other nodes to look for."""
    folder = storage("scratch", f"check-{secrets.token_hex(8)}")
    folder.write("mark", b"mark")
    try:
        yield folder
    finally:
        folder.remove()


STORAGE_MEND = f"Set {VARIABLE} to an s3:// address or a shared mount, and give every node the right to write there."


def storage_is_shared(marked: Folder) -> CheckResult:
    def look() -> str:
        place = marked.location.rpartition("/scratch/")[0]
        if marked.read("mark") is None:
            raise DuoscopeError(f"the caches and checkpoints in {place} cannot be seen from here")
        marked.write(secrets.token_hex(8), b"")
        return place

    return attempt("storage", look, STORAGE_MEND)


def mlflow_answers() -> CheckResult:
    """Without importing MLflow, which would take longer than all the other checks."""
    address = os.environ.get("MLFLOW_TRACKING_URI", "")

    def ask() -> str:
        if not address.startswith(("http://", "https://")):
            raise DuoscopeError(f"{address or 'the SQLite store in the workspace'} is not a server")
        try:
            urllib.request.urlopen(f"{redacted(address).rstrip('/')}/version", timeout=10).close()
        except HTTPError as error:
            if error.code != 401:  # it is there, and the job's own client has the password
                raise DuoscopeError(f"{address} answers {error.code}; see its --allowed-hosts") from None
        except OSError as error:
            raise DuoscopeError(f"{address} cannot be reached ({error})") from None
        return address

    return attempt(
        "MLflow", ask, "Set MLFLOW_TRACKING_URI to an MLflow server, on PostgreSQL, that every node reaches."
    )


def gpus(declared: float | None = None) -> CheckResult:
    """`declared` is how many Ray believes the node has."""
    import torch

    if not torch.cuda.is_available() and (declared or (declared is None and shutil.which("nvidia-smi"))):
        built = f"it is built for CUDA {torch.version.cuda}" if torch.version.cuda else "it is a CPU build"
        return CheckResult(
            "GPU", f"torch sees none; {built}", "Install a CUDA build of torch and a driver that suits it."
        )
    names = [torch.cuda.get_device_name(number) for number in range(torch.cuda.device_count())]
    return CheckResult("GPU", ", ".join(names) or "none, so jobs run on the CPU")
