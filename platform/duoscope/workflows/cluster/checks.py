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
from duoscope.storage.filesystems import is_remote
from duoscope.storage.job_storage import VARIABLE, Folder, storage

_LIBRARIES = "torch torchvision timm sklearn numba mlflow pyarrow optuna PIL pydicom fastapi onnxruntime Stemmer"
STORAGE_MEND = f"Set {VARIABLE} to an s3:// address or a shared mount, and give every node the right to write there."


@dataclass(frozen=True)
class CheckResult:
    """One line of `doctor`. Its fields are the keys that `--json` prints."""

    check: str
    detail: str
    #: What to do about it. None if all is well.
    mend: str | None = None


def run_check(name: str, check: Callable[[], str], mend: str) -> CheckResult:
    """`check` returns what it found, or raises an error that says what is wrong."""
    try:
        return CheckResult(name, redacted(check()))
    except Exception as error:  # a check must report whatever goes wrong, and let the others run
        message = str(error).strip() or repr(error)
        return CheckResult(name, redacted(message.splitlines()[0]), mend)


def refuse(results: Sequence[CheckResult]) -> None:
    """Raise one error that lists every failed check with its mend, if any has failed."""
    problems = [f"  {result.check}: {result.detail}\n    {result.mend}" for result in results if result.mend]
    if problems:
        raise DuoscopeError("\n".join(["The job cannot run on this cluster:", *problems]))


def versions() -> dict[str, str]:
    """The versions that must agree between a cluster's nodes."""
    found = {"Python": ".".join(platform.python_version_tuple()[:2])}
    for name in filter(find_spec, ("ray", "torch")):
        found[name] = metadata.version(name).partition("+")[0]  # a CPU and a CUDA build may work together
    return found


def libraries() -> CheckResult:
    missing = [name for name in _LIBRARIES.split() if not find_spec(name)]
    if missing:
        return CheckResult("libraries", f"{', '.join(missing)} missing", "Install Duoscope there, or use its image.")
    return CheckResult("libraries", ", ".join(f"{name} {version}" for name, version in versions().items()))


def data_is_there(location: str) -> CheckResult:
    def check() -> str:
        if not files.kind(location):
            raise DuoscopeError(f"{location} is not there")
        return location

    if is_remote(location):
        mend = "Check the address, and give the node AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
    else:
        mend = "Put it in S3 and give an s3:// address, or mount it at this path on every node."
    return run_check("data", check, mend)


@contextmanager
def marked_storage() -> Iterator[Folder]:
    """A folder with a file in it, for other nodes to look for."""
    folder = storage("scratch", f"check-{secrets.token_hex(8)}")
    folder.write("mark", b"mark")
    try:
        yield folder
    finally:
        folder.remove()


def storage_is_shared(marked: Folder) -> CheckResult:
    """Whether this node can read and write the folder that the job's driver has marked."""

    def check() -> str:
        place = marked.location.rpartition("/scratch/")[0]
        if marked.read("mark") is None:
            raise DuoscopeError(f"the caches and checkpoints in {place} cannot be seen from here")
        marked.write(secrets.token_hex(8), b"")
        return place

    return run_check("storage", check, STORAGE_MEND)


def mlflow_answers() -> CheckResult:
    """Without importing MLflow, which would take longer than all the other checks."""
    address = os.environ.get("MLFLOW_TRACKING_URI", "")

    def check() -> str:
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

    mend = "Set MLFLOW_TRACKING_URI to an MLflow server, on PostgreSQL, that every node reaches."
    return run_check("MLflow", check, mend)


def gpus(*, declared: bool = False) -> CheckResult:
    """Whether torch can use this machine's GPUs. `declared` says that Ray believes it to have some."""
    import torch

    has_gpu = declared or shutil.which("nvidia-smi")
    if has_gpu and not torch.cuda.is_available():
        build = f"it is built for CUDA {torch.version.cuda}" if torch.version.cuda else "it is a CPU build"
        mend = "Install a CUDA build of torch and a driver that suits it."
        return CheckResult("GPU", f"torch sees none; {build}", mend)
    names = [torch.cuda.get_device_name(number) for number in range(torch.cuda.device_count())]
    return CheckResult("GPU", ", ".join(names) or "none, so jobs run on the CPU")
