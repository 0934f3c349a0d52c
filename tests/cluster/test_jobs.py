"""Following a job's log with Ray's own client, against a stand-in dashboard on loopback that drops its connection."""

import asyncio
import threading

import pytest

from duoscope import DuoscopeError
from duoscope.cluster.jobs import Cluster
from duoscope.cluster.ray_internals import forget_auth_token
from tests.support import free_port

pytestmark = pytest.mark.services
LOG = "first\n\nsecond\nthird\nlast, with no newline"


class Dashboard:
    """The first stream breaks in the middle of a line. The job ends during the second, which then stays open."""

    def __init__(self):
        self.written = len("first\n\nsec")
        self.streams = 0
        self.refusals = 0

    async def version(self, request):
        from aiohttp import web

        return web.json_response({"version": "4", "ray_version": "2.61.7"})

    async def details(self, request):
        from aiohttp import web

        if request.match_info["job"] != "job":
            return web.Response(status=404, text="There is no such job.")
        if self.refusals:
            self.refusals -= 1
            return web.Response(status=503, text="The tunnel is down.")
        status = "SUCCEEDED" if self.written == len(LOG) else "RUNNING"
        return web.json_response({"type": "SUBMISSION", "submission_id": "job", "status": status, "entrypoint": ""})

    async def logs(self, request):
        from aiohttp import web

        return web.json_response({"logs": LOG[: self.written]})

    async def tail(self, request):
        from aiohttp import web

        if request.match_info["job"] != "job":
            return web.Response(status=404)
        self.streams += 1
        stream = web.WebSocketResponse()
        await stream.prepare(request)
        await stream.send_str(LOG[: self.written])
        if self.streams == 1:
            self.refusals = 1
            request.transport.close()
        else:
            await stream.send_str("ond\nth")
            self.written = len(LOG)
            await stream.receive()
        return stream


@pytest.fixture
def dashboard(monkeypatch):
    from aiohttp import web

    monkeypatch.setenv("RAY_AUTH_TOKEN", "a token for the stand-in")
    forget_auth_token()
    dashboard = Dashboard()
    app = web.Application()
    app.router.add_get("/api/version", dashboard.version)
    app.router.add_get("/api/jobs/{job}", dashboard.details)
    app.router.add_get("/api/jobs/{job}/logs", dashboard.logs)
    app.router.add_get("/api/jobs/{job}/logs/tail", dashboard.tail)
    port = free_port()
    dashboard.address = f"http://127.0.0.1:{port}"
    loop = asyncio.new_event_loop()
    runner = web.AppRunner(app, shutdown_timeout=1)
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", port).start())
    serving = threading.Thread(target=loop.run_forever)
    serving.start()
    yield dashboard
    asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
    loop.call_soon_threadsafe(loop.stop)
    serving.join()
    loop.close()
    forget_auth_token()


def test_each_line_comes_once_and_whole_across_a_lost_connection(dashboard):
    cluster = Cluster(dashboard.address)
    assert cluster.ray_version() == "2.61.7"
    assert list(cluster.follow("job")) == LOG.split("\n") == cluster.log("job")
    assert dashboard.streams == 2


def test_an_unknown_job_is_an_error_at_once(dashboard):
    with pytest.raises(DuoscopeError, match="no such job"):
        list(Cluster(dashboard.address).follow("other"))
