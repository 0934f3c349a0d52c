import pytest

from tests.support import served


@pytest.fixture(scope="package")
def http(built):
    with served("phantoms:1", "--replicas", 1) as client:
        yield client
