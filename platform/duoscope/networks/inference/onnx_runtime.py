"""A network as an ONNX Runtime graph.

On a CPU a graph is quicker than torch. Once it is cached it needs no torch at all, whose import takes longer than
most commands do.
"""

import io
import logging
import threading
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from duoscope.errors import DuoscopeError
from duoscope.host.environment import environment
from duoscope.host.threads import map_threads, threads
from duoscope.host.workspace import atomically, home, workspace

if TYPE_CHECKING:
    from torch import nn

#: 8-bit pixels (n, ...) to rows (n, d).
Predict = Callable[[np.ndarray], np.ndarray]

#: NVIDIA's, Jetson's, AMD's and WSL's.
_GPU_DEVICES = ("/dev/nvidiactl", "/dev/nvmap", "/dev/kfd", "/dev/dxg")
#: The largest relative difference from torch's answer that a graph may have.
_TOLERANCE = 1e-4
#: A failed export is not tried again for so long. Some layers never export, but a lack of memory passes.
_RETRY_SECONDS = 3600

_log = logging.getLogger(__name__)
#: Two threads that each set and restored a variable could leave it set.
_starting = threading.Lock()


def has_gpu() -> bool:
    """torch is imported, and asked, only on a machine that has a GPU's device file."""
    if not any(Path(device).exists() for device in _GPU_DEVICES):
        return False
    import torch

    return torch.cuda.is_available()


def graphs_folder() -> Path:
    return home() / "cache" / "graphs"


def compile_graph(name: str, key: str, module: Callable[[], "nn.Module"], shape: tuple[int, ...]) -> Predict | None:
    """The graph cached as `key`, or else a new one of `module` for inputs of `shape`.

    If no graph gives torch's own answer, it logs why under the network's `name` and returns None.
    """
    path = graphs_folder() / key
    with suppress(Exception):  # there is none yet, or it is empty or cut short
        return _open_graph(path.read_bytes())

    failure_note = path.with_name(f"{key}.failed")
    reason = _recent_failure(failure_note)
    if reason is None:
        network = module()  # a fault here is the user's to see, and would stop torch too
        try:
            graph, predict = _export(network, shape)
        except Exception as error:  # torch's exporter and ONNX Runtime each have their own kinds
            first_line = str(error).strip().partition("\n")[0]
            reason = f"{type(error).__name__}: {first_line}"
            _keep(failure_note, reason.encode())
        else:
            _keep(path, graph)
            return predict
    _log.warning("%s runs on torch, which is slower, because it has no ONNX graph. %s", name, reason)
    return None


def _recent_failure(note: Path) -> str | None:
    with suppress(OSError):
        if abs(time.time() - note.stat().st_mtime) < _RETRY_SECONDS:
            return note.read_text(encoding="utf-8", errors="replace")
    return None


def _keep(path: Path, content: bytes) -> None:
    with suppress(OSError, DuoscopeError):  # with no workspace to write to, it is exported each time
        workspace("cache", "graphs")
        with atomically(path) as scratch:
            scratch.write_bytes(content)


def _export(network: "nn.Module", shape: tuple[int, ...]) -> tuple[bytes, Predict]:
    """The network's graph, checked against torch on one random input."""
    import torch

    example = np.random.default_rng(0).integers(256, size=(1, *shape), dtype=np.uint8)
    inputs = (torch.from_numpy(example),)
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        expected = network(*inputs).numpy()
        torch.onnx.export(network, inputs, file, input_names=["pixels"], dynamo=False)  # type: ignore[arg-type]
    graph = file.getvalue()
    predict = _open_graph(graph)
    if not np.linalg.norm(predict(example) - expected) <= _TOLERANCE * np.linalg.norm(expected):
        raise ArithmeticError("the graph's answer differs from torch's")
    return graph, predict


def _open_graph(graph: bytes) -> Predict:
    # ONNX Runtime reads this once, as it starts. Its call that switches telemetry off comes too late.
    with _starting, environment({"ORT_DISABLE_TELEMETRY": "1"}):
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads()
        options.log_severity_level = 4  # its errors are raised too
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])

    def predict_one(pixels: np.ndarray) -> np.ndarray:
        return session.run(None, {"pixels": pixels[None]})[0]

    # One at a time keeps the activations in the processor's cache.
    return lambda batch: np.concatenate(map_threads(predict_one, batch))
