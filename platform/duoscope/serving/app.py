"""The HTTP routes. They know neither Ray nor the registry."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import HTMLResponse, PlainTextResponse, Response
from fastapi.staticfiles import StaticFiles
from jinja2 import Environment, FileSystemLoader
from starlette.exceptions import HTTPException as RouteError
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from duoscope.config.search import SearchOptions
from duoscope.errors import DuoscopeError
from duoscope.models.base import Model
from duoscope.models.pipeline import Pipeline
from duoscope.results.answers import Classification, Error, Explanation, SearchResult
from duoscope.search.index.index import UnknownItem
from duoscope.serving import decoding
from duoscope.serving.batching import Task
from duoscope.serving.guard import BUSY, Guard, error_response
from duoscope.serving.reloader import ModelReloader
from duoscope.serving.requests import ClassifyRequest, ImageRequest, SearchRequest, documented, read_fields

PAGE = Path(__file__).with_name("page")
#: A request takes one more place in the queue for each so many frames, which bounds the pixels held.
_FRAMES_A_PLACE = 8


@dataclass
class Replica:
    """What the routes need of the process that they run in."""

    reloader: ModelReloader
    #: Runs a task within a batch, and gives its answer or its exception.
    run: Callable[[Task], Awaitable[Any]]
    metrics: Callable[[], str]
    queue: int
    key_digest: str | None
    waiting: int = 0

    def __post_init__(self) -> None:
        self._decoders = ThreadPoolExecutor(2, "decoder")

    @contextmanager
    def places(self, count: int, held: int = 0) -> Iterator[None]:
        if self.waiting + count > self.queue and self.waiting > held:
            raise HTTPException(503, BUSY)
        self.waiting += count
        try:
            yield
        finally:
            self.waiting -= count

    async def off_the_loop(self, work: Callable[..., Any], *arguments: Any) -> Any:
        return await asyncio.get_running_loop().run_in_executor(self._decoders, work, *arguments)

    async def answer(self, request: Request, shape: type[ClassifyRequest]) -> Response:
        with self.places(1), ExitStack() as more:
            fields, names = await read_fields(request, shape)
            search = fields if isinstance(fields, SearchOptions) else None

            def prepare() -> Any:  # in one step where it can be, which is nearly always
                items = decoding.list_items(fields, names)
                return items if len(items) >= _FRAMES_A_PLACE else decoding.decode(request.state.model, items, search)

            if not isinstance(task := await self.off_the_loop(prepare), Task):
                more.enter_context(self.places(len(task) // _FRAMES_A_PLACE, held=1))
                task = await self.off_the_loop(decoding.decode, request.state.model, task, search)
            if isinstance(answer := await self.run(task), Exception):
                raise answer
        return Response(json.dumps(answer), media_type="application/json")


class OneVersion:
    """Settles which version answers a request, and names it in the response."""

    def __init__(self, app: ASGIApp, reloader: ModelReloader) -> None:
        self.app, self.reloader = app, reloader

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        model = self.reloader.model

        async def send_named(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], (b"x-duoscope-model", quote(model.name, "/:@").encode())]
            await send(message)

        if scope["type"] == "http":
            scope["state"] = {"model": model}
        await self.app(scope, receive, send_named if scope["type"] == "http" else send)


def _pipeline(request: Request) -> Pipeline:
    model: Model = request.state.model
    if not isinstance(model, Pipeline):
        raise HTTPException(404, f"{model.name} is a network: it classifies, but has no index.")
    return model


def create_app(replica: Replica) -> FastAPI:
    # FastAPI's own /docs would have the browser fetch scripts from a CDN.
    errors: Any = {"4XX": {"model": Error}, "503": {"model": Error}}
    app = FastAPI(title="Duoscope", version="1", docs_url=None, redoc_url=None, responses=errors)
    app.add_middleware(OneVersion, reloader=replica.reloader)
    app.add_middleware(Guard, digest=replica.key_digest)
    _shape_errors(app)

    @app.post("/v1/search", response_model=SearchResult, openapi_extra=documented(SearchRequest))
    async def search(request: Request) -> Response:
        """Find the items most like a text, example images, or an item."""
        _pipeline(request)
        return await replica.answer(request, SearchRequest)

    @app.post("/v1/classify", response_model=list[Classification], openapi_extra=documented(ClassifyRequest))
    async def classify(request: Request) -> Response:
        """Label images, a text, or one image with its caption."""
        request.state.model.require_classifier()
        return await replica.answer(request, ClassifyRequest)

    @app.post("/v1/explain", openapi_extra=documented(ImageRequest))
    async def explain(request: Request) -> Explanation:
        """An image as the model reads it, and where a network looked, as JPEGs in base64."""
        with replica.places(1):
            fields, names = await read_fields(request, ImageRequest)
            return await replica.off_the_loop(decoding.explain, request.state.model, fields.image, names)

    @app.get("/v1/items/{id:path}/thumbnail", response_class=Response, responses={200: {"content": {"image/jpeg": {}}}})
    async def thumbnail(request: Request, id: str) -> Response:
        """An item's image, as a small JPEG."""
        index = _pipeline(request).index
        if (jpeg := index.thumbnail(index.row_of(id))) is None:
            raise HTTPException(404, f"The item '{id}' has no image.")
        return Response(jpeg, media_type="image/jpeg")

    @app.get("/v1/items/{id:path}")
    async def item(request: Request, id: str) -> dict[str, Any]:
        """An item's columns."""
        index = _pipeline(request).index
        return index.record(index.row_of(id))

    @app.get("/v1/model")
    async def describe(request: Request) -> dict[str, Any]:
        """The model's version, kind and classes, and what can be searched and filtered."""
        return request.state.model.describe()

    @app.get("/healthz")
    async def health(request: Request) -> dict[str, str | None]:
        """Answers once a model is loaded. `problem` says why it may not be the registry's current one."""
        return {"status": "ok", "model": request.state.model.name, "problem": replica.reloader.problem}

    @app.get("/metrics", response_class=PlainTextResponse)
    def metrics() -> str:
        """Every replica's metrics, for Prometheus."""
        return replica.metrics()

    @app.get("/docs", include_in_schema=False)
    def docs(request: Request) -> Response:
        page = Environment(loader=FileSystemLoader(PAGE.parent), autoescape=True).get_template("docs.html")
        return HTMLResponse(page.render(model=request.state.model.name, paths=app.openapi()["paths"]))

    @app.get("/", include_in_schema=False)
    def home() -> Response:
        return HTMLResponse((PAGE / "index.html").read_bytes())

    app.mount("/page", StaticFiles(directory=PAGE))
    return app


def _shape_errors(app: FastAPI) -> None:
    @app.exception_handler(DuoscopeError)
    async def bad_input(request: Request, error: DuoscopeError) -> Response:
        return error_response(404 if isinstance(error, UnknownItem) else 422, str(error))

    @app.exception_handler(RouteError)
    async def bad_route(request: Request, error: RouteError) -> Response:
        return error_response(error.status_code, error.detail, dict(error.headers or {}))

    @app.exception_handler(ClientDisconnect)
    async def gone(request: Request, error: ClientDisconnect) -> Response:
        return error_response(400, "The request was cut short.")

    @app.exception_handler(Exception)
    async def fault(request: Request, error: Exception) -> Response:
        return error_response(500, f"The server failed ({type(error).__name__}). Its log has the place.")
