"""Each use of Ray's private interfaces, so that an upgrade of Ray that changes one fails here.

They start no Ray, but importing its libraries takes seconds. `test_jobs.py` covers the dashboard's version, and
`test_nodes.py` an autoscaler's groups.
"""

import inspect

import pytest

from duoscope.cluster import ray_internals
from duoscope.host.environment import environment

pytestmark = pytest.mark.services


def test_a_node_is_on_loopback_within_the_block():
    import ray
    from ray._private import ray_constants

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
        with ray_internals.node_on_loopback():
            # Checked first, because without the switch the next call would look for the machine's route out.
            assert "if not ray_constants.ENABLE_RAY_CLUSTER" in inspect.getsource(ray.util.get_node_ip_address)
            assert ray_constants.ENABLE_RAY_CLUSTER is False
            assert ray.util.get_node_ip_address() == "127.0.0.1"
        assert ray_constants.ENABLE_RAY_CLUSTER is True


def test_the_headers_carry_the_token_of_the_moment():
    try:
        for token in ("first", "second"):
            with environment({"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token}):
                ray_internals.forget_auth_token()
                assert list(ray_internals.auth_headers().values()) == [f"Bearer {token}"]
    finally:
        ray_internals.forget_auth_token()


def test_addresses_are_written_as_urls_need_them():
    assert ray_internals.host_and_port("127.0.0.1", 80) == "127.0.0.1:80"
    assert ray_internals.host_and_port("::1", 80) == "[::1]:80"


def test_a_replica_opens_its_grpc_port_through_the_function_that_is_replaced(monkeypatch):
    from ray.serve._private import replica

    source = inspect.getsource(replica)
    assert source.count('"[::]:0"') == source.count('add_port_to_grpc_server(self._server, "[::]:0")') == 1
    monkeypatch.setattr(replica, "add_port_to_grpc_server", lambda server, address: address)
    ray_internals.bind_replica_grpc_to("127.0.0.1")
    assert replica.add_port_to_grpc_server(None, "[::]:0") == "127.0.0.1:0"


def test_the_backend_is_the_one_that_ray_train_would_use():
    from ray.train.torch import TorchConfig

    backend = ray_internals.torch_backend_class()
    assert backend is TorchConfig().backend_cls
    assert list(inspect.signature(backend.on_start).parameters) == ["self", "worker_group", "backend_config"]


def test_a_process_group_is_joined_through_a_file(tmp_path, monkeypatch):
    from torch import distributed

    joined = {}
    monkeypatch.setattr(distributed, "init_process_group", lambda **options: joined.update(options))
    ray_internals.join_process_group("gloo", 1, 2, tmp_path.as_uri())
    expected = {"backend": "gloo", "rank": 1, "world_size": 2, "init_method": tmp_path.as_uri()}
    assert {key: joined[key] for key in expected} == expected
