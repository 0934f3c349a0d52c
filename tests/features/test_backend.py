"""The choice between ONNX Runtime and torch."""

import os

import numpy as np
import pytest
import torch

from duoscope.networks.inference.backend import Backend
from duoscope.networks.inference.onnx_runtime import graphs_folder, has_gpu

pytestmark = pytest.mark.skipif(has_gpu(), reason="on a GPU, torch runs everything")
PIXELS = np.arange(8, dtype=np.uint8).reshape(2, 4)


class Doubling(torch.nn.Module):
    def forward(self, pixels):
        return 2 * pixels.float()


class WrongWhenTraced(torch.nn.Module):
    def forward(self, pixels):
        return (3 if torch.jit.is_tracing() else 2) * pixels.float()


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DUOSCOPE_HOME", str(tmp_path))
    graphs_folder().mkdir(parents=True)


def run(module=Doubling):
    """Run a new backend, as a new process would. Returns whether it needed torch."""
    backend = Backend(name="The doubler", key="doubler", build=module, shape=(4,))
    np.testing.assert_array_equal(backend(PIXELS), 2 * PIXELS)
    return "module" in vars(backend)


@pytest.mark.parametrize("content", [b"", b"cut short"])
def test_an_empty_or_damaged_graph_is_made_again(content):
    (graphs_folder() / "doubler").write_bytes(content)
    assert [run(), run()] == [True, False]


def test_a_failed_export_is_logged_and_tried_again_later(monkeypatch, caplog):
    def out_of_memory(*arguments, **options):
        raise MemoryError("no room")

    with monkeypatch.context() as patch:
        patch.setattr(torch.onnx, "export", out_of_memory)
        assert run()
    assert [run(), run()] == [True, True]
    assert caplog.text.count("The doubler runs on torch") == caplog.text.count("MemoryError: no room") == 3

    [note] = graphs_folder().iterdir()
    two_hours_ago = note.stat().st_mtime - 7200
    os.utime(note, (two_hours_ago, two_hours_ago))
    assert [run(), run()] == [True, False]


def test_a_graph_that_gives_another_answer_is_not_used(caplog):
    assert run(WrongWhenTraced)
    assert "differs from torch's" in caplog.text


def test_telemetry_is_off_as_onnx_runtime_starts_and_the_environment_is_left_alone(monkeypatch):
    run()  # whatever is imported on first use now has been
    import onnxruntime

    start_session = onnxruntime.InferenceSession
    settings_at_start = []

    def watched(*arguments, **options):
        settings_at_start.append(os.environ.get("ORT_DISABLE_TELEMETRY"))
        return start_session(*arguments, **options)

    monkeypatch.setattr(onnxruntime, "InferenceSession", watched)
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    before = dict(os.environ)
    run()
    assert settings_at_start == ["1"]
    assert dict(os.environ) == before
