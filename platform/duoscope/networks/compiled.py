"""A predicting network on ONNX Runtime, which on a CPU is quickest for the few images of a request."""

import io
import os
import warnings
from collections.abc import Callable

import numpy as np
import torch
from torch import nn

Predict = Callable[[np.ndarray], np.ndarray]


def compile_for_cpu(network: nn.Module, example: np.ndarray) -> Predict | None:
    """For inputs shaped like `example` (1, ...), one at a time. None unless it gives torch's own answer."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it is read on import; the call that switches it off comes too late
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            graph, inputs = io.BytesIO(), (torch.from_numpy(example),)
            expected = network(*inputs).numpy()
            torch.onnx.export(network, inputs, graph, input_names=["pixels"], dynamo=False)  # type: ignore[arg-type]
        session = onnxruntime.InferenceSession(graph.getvalue(), options, providers=["CPUExecutionProvider"])

        def predict(pixels: np.ndarray) -> np.ndarray:
            return np.concatenate([session.run(None, {"pixels": one[None]})[0] for one in pixels])

        return predict if np.linalg.norm(predict(example) - expected) <= 1e-4 * np.linalg.norm(expected) else None
    except Exception:  # timm has networks with layers that cannot be exported; they stay on torch
        return None
