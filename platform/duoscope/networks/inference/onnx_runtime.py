"""A predicting network on ONNX Runtime. On a CPU it is quicker than torch, and once its graph is cached it needs no
torch at all, whose import takes longer than most commands do."""

import io
import os
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from duoscope.errors import DuoscopeError
from duoscope.host.threads import map_threads, threads
from duoscope.host.workspace import atomically, home, workspace

if TYPE_CHECKING:
    from torch import nn

#: 8-bit pixels (n, ...) to rows (n, d).
Predict = Callable[[np.ndarray], np.ndarray]
#: NVIDIA's, Jetson's, AMD's and WSL's.
_GPU_DEVICES = ("/dev/nvidiactl", "/dev/nvmap", "/dev/kfd", "/dev/dxg")


def has_gpu() -> bool:
    if not any(Path(device).exists() for device in _GPU_DEVICES):
        return False
    import torch

    return torch.cuda.is_available()


def graphs_folder() -> Path:
    return home() / "cache" / "graphs"


def compile_for_cpu(key: str, network: Callable[[], "nn.Module"], shape: tuple[int, ...]) -> Predict | None:
    """For inputs of `shape`. None on a GPU, and unless the graph gives torch's own answer.

    Args:
        key: Covers all that shapes the network. Its graph is cached under this name.
    """
    if has_gpu():
        return None
    path = graphs_folder() / key
    with suppress(Exception):  # there is none yet, or it was cut short
        return _predictor(graph) if (graph := path.read_bytes()) else None
    graph, predict = _export(network(), np.random.default_rng(0).integers(256, size=(1, *shape), dtype="u1"))
    with suppress(OSError, DuoscopeError):  # with no workspace to write to, it is exported each time
        workspace("cache", "graphs")
        with atomically(path) as scratch:
            scratch.write_bytes(graph)
    return predict


def _export(network: "nn.Module", example: np.ndarray) -> tuple[bytes, Predict | None]:
    """An empty graph stands for a network that stays on torch: timm has layers that cannot be exported."""
    import torch

    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        graph, inputs = io.BytesIO(), (torch.from_numpy(example),)
        expected = network(*inputs).numpy()
        with suppress(Exception):
            torch.onnx.export(network, inputs, graph, input_names=["pixels"], dynamo=False)  # type: ignore[arg-type]
            predict = _predictor(graph.getvalue())
            if np.linalg.norm(predict(example) - expected) <= 1e-4 * np.linalg.norm(expected):
                return graph.getvalue(), predict
    return b"", None


def _predictor(graph: bytes) -> Predict:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it is read on import; the call that switches it off comes too late
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads(), 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    # One at a time keeps the activations in the processor's cache.
    return lambda pixels: np.concatenate(map_threads(lambda one: session.run(None, {"pixels": one[None]})[0], pixels))
