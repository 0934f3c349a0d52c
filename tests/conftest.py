import os
from pathlib import Path

import pytest

import duoscope
import duoscope.host.startup
from duoscope.cluster.runtime import runtime
from duoscope.data.images.phantoms import write_phantoms
from tests.support import QUICK, save_random_weights

#: The files that take longest, which start first so that the processes end together.
SLOWEST = "docs tune http page privacy train load install build nodes encoders registry commands index evaluate"
SERVICE_FIXTURES = {"ray_running", "http", "browser"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests run in one process, in order. Two files share a server."""
    order = {f"test_{name}": place for place, name in enumerate(SLOWEST.split())}
    items.sort(key=lambda item: order.get(item.path.stem, len(order)))
    for item in items:
        group = f"{item.path.parent.name}-{item.path.stem.replace('test_page', 'test_http')}"
        item.add_marker(pytest.mark.xdist_group(group))
        if SERVICE_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.services)


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    """One workspace for the whole run, and none of the developer's own servers."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DUOSCOPE_HOME", str(folder := tmp_path_factory.mktemp("workspace")))
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        patch.delenv("RAY_ADDRESS", raising=False)
        yield folder


@pytest.fixture(scope="module")
def ray_running(home):
    """For a file with several jobs on Ray. It does not outlive the file, since even an idle Ray takes time."""
    with runtime():
        yield


@pytest.fixture(scope="session")
def outside_data():
    if not os.environ.get("DUOSCOPE_TEST_DATA"):
        pytest.skip("DUOSCOPE_TEST_DATA does not name the folder of outside reference data")
    return Path(os.environ["DUOSCOPE_TEST_DATA"])


@pytest.fixture(scope="session")
def phantoms(tmp_path_factory):
    return write_phantoms(tmp_path_factory.mktemp("phantoms"), 96)


@pytest.fixture(scope="session")
def weights(tmp_path_factory):
    """A folder of seeded random weights for timm's smallest networks, so that no test needs the hub."""
    folder = tmp_path_factory.mktemp("weights")
    for name in ("test_efficientnet.r160_in1k", "test_vit.r160_in1k", "test_resnet.r160_in1k"):
        save_random_weights(name, folder, (2, 3, 160, 160))
    return folder


@pytest.fixture(scope="session")
def built(home, phantoms, weights):
    """The result of building every kind of feature on the phantoms."""
    features = "paper,timm/test_efficientnet.r160_in1k"
    return duoscope.build(phantoms, "phantoms", features=features, encoder={"weights": weights}, **QUICK)


@pytest.fixture(scope="session")
def small_pipeline(home, phantoms):
    """The name of a pipeline of the phantoms that takes a moment to build, and no torch."""
    return duoscope.build(phantoms, "small-pipeline", features="cld,text", **QUICK)["model"]


@pytest.fixture(scope="session")
def pipeline(built):
    return duoscope.load(built["model"])
