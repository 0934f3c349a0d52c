"""The HTTP routes over one model."""

from typing import Any

from fastapi import FastAPI, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse, RedirectResponse, Response
from jinja2 import Environment, PackageLoader
from starlette.exceptions import HTTPException as RouteError

from duoscope.data.inputs import gather_items
from duoscope.errors import DuoscopeError
from duoscope.models.base import Model
from duoscope.models.pipeline import Pipeline
from duoscope.schema.answers import Classification, SearchResult
from duoscope.search.index import UnknownItem
from duoscope.serving.guard import LocalOnly, error_response
from duoscope.serving.requests import ClassifyRequest, SearchRequest, documented, read_fields


def create_app(model: Model) -> FastAPI:
    # FastAPI's own /docs would have the browser fetch scripts from a CDN.
    app = FastAPI(title="Duoscope", version="1", docs_url=None, redoc_url=None)
    app.add_middleware(LocalOnly)

    def pipeline() -> Pipeline:
        if not isinstance(model, Pipeline):
            raise HTTPException(404, f"{model.name} is a network: it classifies, but has no index.")
        return model

    @app.exception_handler(DuoscopeError)
    def bad_input(request: Request, error: DuoscopeError) -> Response:
        return error_response(404 if isinstance(error, UnknownItem) else 422, str(error))

    @app.exception_handler(RouteError)
    def bad_route(request: Request, error: RouteError) -> Response:
        return error_response(error.status_code, error.detail)

    @app.post("/v1/classify", openapi_extra=documented(ClassifyRequest))
    async def classify(request: Request) -> list[Classification]:
        """Label images, a text, or one image with its caption."""
        fields, names = await read_fields(request, ClassifyRequest)
        items = gather_items(fields.image, fields.text)
        items[: len(names)] = [(name or item[0], *item[1:]) for name, item in zip(names, items, strict=False)]
        return await run_in_threadpool(model.classify_items, items)

    @app.post("/v1/search", openapi_extra=documented(SearchRequest))
    async def search(request: Request) -> SearchResult:
        """Find the items most like a text, example images, or both."""
        fields, _ = await read_fields(request, SearchRequest)
        return await run_in_threadpool(pipeline().search, fields.text, fields.image, fields.k, fields.fusion)

    @app.get("/v1/items/{id:path}/thumbnail", response_class=Response)
    def thumbnail(id: str) -> Response:
        """An item's image, as a small JPEG."""
        index = pipeline().index
        if (jpeg := index.thumbnail(index.row_of(id))) is None:
            raise HTTPException(404, f"The item '{id}' has no image.")
        return Response(jpeg, media_type="image/jpeg")

    @app.get("/v1/items/{id:path}")
    def item(id: str) -> dict[str, Any]:
        """An item's columns."""
        index = pipeline().index
        return index.record(index.row_of(id))

    @app.get("/v1/model")
    def describe() -> dict[str, Any]:
        """The model's version, kind and classes."""
        return model.describe()

    @app.get("/healthz")
    async def health() -> dict[str, str]:
        """Answers once the model is loaded."""
        return {"status": "ok", "model": model.name}

    @app.get("/docs", include_in_schema=False)
    def docs() -> Response:
        page = Environment(loader=PackageLoader(__package__, "."), autoescape=True).get_template("docs.html")
        return HTMLResponse(page.render(model=model.name, paths=app.openapi()["paths"]))

    @app.get("/", include_in_schema=False)
    def home() -> Response:
        return RedirectResponse("docs")

    return app
