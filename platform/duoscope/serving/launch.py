"""`serve`: run the deployment until interrupted."""

import socket
import time
from contextlib import suppress

from duoscope.cluster.runtime import is_embedded, runtime
from duoscope.errors import DuoscopeError
from duoscope.progress import log_to_file, notice, step
from duoscope.schema.stored import ModelReader
from duoscope.workflows.models import locate


def serve(reference: str, port: int, replicas: int, threshold: float | None) -> None:
    folder, name = locate(reference)
    ModelReader(folder).verify()
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        raise DuoscopeError(f"Port {port} cannot be used: {error.strerror}. Choose another with --port.") from None

    with runtime():
        from duoscope.serving.deployment import deploy, withdraw

        log_to_file("ray", "ray.serve")
        with step(f"Loading {name}"):
            deploy(folder.absolute(), name, port, replicas, threshold)
        notice(f"Serving {name} at http://127.0.0.1:{port}. Ctrl-C stops it.")
        with suppress(KeyboardInterrupt):
            while True:
                time.sleep(3600)
        if not is_embedded():  # an embedded Ray ends with everything on it
            withdraw()
