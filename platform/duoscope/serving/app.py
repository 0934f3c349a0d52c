"""The HTTP routes. They know neither Ray nor the registry."""

import json
from collections.abc import Callable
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

from duoscope.data.privacy.paths import without_folders
from duoscope.errors import DuoscopeError
from duoscope.models.base import Model, NoIndex
from duoscope.results.answers import Classification, Error, Explanation, SearchResult
from duoscope.search.index.index import UnknownItem
from duoscope.serving.errors import error_response
from duoscope.serving.guard import Guard
from duoscope.serving.reloader import ModelReloader
from duoscope.serving.replica import Replica
from duoscope.serving.requests import (
    ClassifyRequest,
    ImageRequest,
    QueryRequest,
    SearchRequest,
    documented,
    read_fields,
)

PAGE = Path(__file__).with_name("page")


class OneVersion:
    """Middleware that settles which version answers a request, and names it in the response."""

    def __init__(self, app: ASGIApp, reloader: ModelReloader) -> None:
        self.app = app
        self.reloader = reloader

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        model = self.reloader.model

        async def send_named(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], (b"x-duoscope-model", quote(model.name, "/:@").encode())]
            await send(message)

        if scope["type"] == "http":
            scope["state"] = {"model": model}
        await self.app(scope, receive, send_named if scope["type"] == "http" else send)


def _model(request: Request) -> Model:
    """The version that `OneVersion` chose for this request."""
    return request.state.model


def create_app(
    reloader: ModelReloader, replica: Replica, key_digest: str | None, metrics: Callable[[], str]
) -> FastAPI:
    """`metrics` gives the text of `/metrics`."""
    errors: dict[int | str, dict[str, Any]] = {"4XX": {"model": Error}, "503": {"model": Error}}
    # FastAPI's own /docs would have the browser fetch scripts from a CDN.
    app = FastAPI(title="Duoscope", version="1", docs_url=None, redoc_url=None, responses=errors)
    app.add_middleware(OneVersion, reloader=reloader)
    app.add_middleware(Guard, digest=key_digest)
    _add_error_handlers(app)
    _add_query_routes(app, replica)
    _add_item_routes(app)
    _add_status_routes(app, reloader, metrics)
    _add_pages(app)
    return app


def _add_query_routes(app: FastAPI, replica: Replica) -> None:
    async def answer(request: Request, shape: type[QueryRequest]) -> Response:
        fields, names = await read_fields(request, shape, replica.admission.uploads)
        found = await replica.answer(_model(request), fields, names)
        return Response(json.dumps(found), media_type="application/json")

    @app.post("/v1/search", response_model=SearchResult, openapi_extra=documented(SearchRequest))
    async def search(request: Request) -> Response:
        """Find the items most like a text, example images, or an item."""
        _model(request).require_index()
        return await answer(request, SearchRequest)

    @app.post("/v1/classify", response_model=list[Classification], openapi_extra=documented(ClassifyRequest))
    async def classify(request: Request) -> Response:
        """Label images, a text, or one image with its caption."""
        _model(request).require_classifier()
        return await answer(request, ClassifyRequest)

    @app.post("/v1/explain", openapi_extra=documented(ImageRequest))
    async def explain(request: Request) -> Explanation:
        """An image as the model reads it, and where a network looked, as JPEGs in base64."""
        fields, names = await read_fields(request, ImageRequest, replica.admission.uploads)
        return await replica.explain(_model(request), fields.image, names)


def _add_item_routes(app: FastAPI) -> None:
    @app.get("/v1/items/{id:path}/thumbnail", response_class=Response, responses={200: {"content": {"image/jpeg": {}}}})
    async def thumbnail(request: Request, id: str) -> Response:
        """An item's image, as a small JPEG."""
        index = _model(request).require_index()
        jpeg = index.thumbnail(index.row_of(id))
        if jpeg is None:
            raise HTTPException(404, f"The item '{id}' has no image.")
        return Response(jpeg, media_type="image/jpeg")

    @app.get("/v1/items/{id:path}")
    async def item(request: Request, id: str) -> dict[str, Any]:
        """An item's columns."""
        index = _model(request).require_index()
        return index.record(index.row_of(id))


def _add_status_routes(app: FastAPI, reloader: ModelReloader, metrics: Callable[[], str]) -> None:
    @app.get("/v1/model")
    async def describe(request: Request) -> dict[str, Any]:
        """The model's version, kind and classes, and what can be searched and filtered."""
        return dict(_model(request).describe())

    @app.get("/healthz")
    async def health(request: Request) -> dict[str, str | None]:
        """Answers once a model is loaded. `problem` says why it may not be the registry's current one."""
        return {"status": "ok", "model": _model(request).name, "problem": reloader.problem}

    @app.get("/metrics", response_class=PlainTextResponse)
    def prometheus_metrics() -> str:
        """Every replica's metrics, for Prometheus."""
        return metrics()


def _add_pages(app: FastAPI) -> None:
    @app.get("/docs", include_in_schema=False)
    def docs(request: Request) -> Response:
        page = Environment(loader=FileSystemLoader(PAGE.parent), autoescape=True).get_template("docs.html")
        return HTMLResponse(page.render(model=_model(request).name, paths=app.openapi()["paths"]))

    @app.get("/", include_in_schema=False)
    def home() -> Response:
        return HTMLResponse((PAGE / "index.html").read_bytes())

    app.mount("/page", StaticFiles(directory=PAGE))


def _add_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(DuoscopeError)
    async def bad_input(request: Request, error: DuoscopeError) -> Response:
        return error_response(404 if isinstance(error, UnknownItem | NoIndex) else 422, without_folders(str(error)))

    @app.exception_handler(RouteError)
    async def bad_route(request: Request, error: RouteError) -> Response:
        return error_response(error.status_code, error.detail, dict(error.headers or {}))

    @app.exception_handler(ClientDisconnect)
    async def gone(request: Request, error: ClientDisconnect) -> Response:
        return error_response(400, "The request was cut short.")

    @app.exception_handler(Exception)
    async def fault(request: Request, error: Exception) -> Response:
        return error_response(500, f"The server failed ({type(error).__name__}). Its log has the place.")
