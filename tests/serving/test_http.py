"""Against a real `duoscope serve`."""

import base64
import io
from pathlib import Path

import pytest
from PIL import Image

from duoscope.serving.requests import MAX_BODY_BYTES
from tests.support import assert_alike, command, command_json, read_rows, served


@pytest.fixture(scope="module")
def http(built):
    with served("phantoms:1") as client:
        yield client


def test_the_command_line_python_and_http_give_the_same_answers(http, pipeline, phantoms):
    path = read_rows(phantoms)[2]["image"]
    content = Path(path).read_bytes()
    upload = {"files": {"image": (path, content)}}

    expected = pipeline.search("round cyst", path, k=7)
    assert len(expected["hits"]) == 7
    assert_alike(expected, command_json("search", "phantoms:1", "--text", "round cyst", "--image", path, "-k", 7))
    assert_alike(expected, http.post("/v1/search", data={"text": "round cyst", "k": 7}, **upload).json())
    body = {"text": "round cyst", "k": 7, "image": base64.b64encode(content).decode()}
    assert_alike(expected, http.post("/v1/search", json=body).json())

    expected = pipeline.classify(path, text="upright film")
    assert_alike(expected, command_json("classify", "phantoms:1", path, "--text", "upright film"))
    [answer] = http.post("/v1/classify", data={"text": "upright film"}, **upload).json()
    assert_alike(expected[0], answer)


def test_items_thumbnails_and_descriptions(http):
    item = http.get("/v1/items/phantom-0002").json()
    assert (item["label"], "finding" in item, "image" in item) == ("XR", True, False)
    assert Image.open(io.BytesIO(http.get("/v1/items/phantom-0002/thumbnail").content)).size == (192, 192)
    assert http.get("/v1/model").json()["classes"] == ["CT", "MC", "US", "XR"]
    assert "/v1/search" in http.get("/openapi.json").json()["paths"]
    page = http.get("/", follow_redirects=True).text
    assert "/v1/classify" in page
    assert "//" not in page, "the page fetches nothing from elsewhere"


@pytest.mark.parametrize(
    ("route", "request_", "status", "message"),
    [
        ("/v1/search", {"json": {}}, 422, "nothing to search"),
        ("/v1/search", {"json": {"text": "a", "k": 0}}, 422, "k:"),
        ("/v1/search", {"json": {"txet": "a"}}, 422, "Did you mean 'text'"),
        ("/v1/search", {"json": {"text": "a" * 10_001}}, 422, "text:"),
        ("/v1/search", {"content": b"{", "headers": {"content-type": "application/json"}}, 422, "JSON"),
        ("/v1/search", {"content": b"text"}, 415, "multipart"),
        ("/v1/classify", {"json": {"image": "images/phantom-0000.png"}}, 422, "base64"),
        ("/v1/classify", {"files": {"image": ("scan.png", b"not an image")}}, 422, "scan.png: it is corrupt"),
        ("/v1/classify", {"files": {"image": ("big.png", bytes(MAX_BODY_BYTES))}}, 413, "32 MiB"),
        ("/v1/search", {"json": {"text": "a"}, "headers": {"host": "other.example"}}, 403, "own machine"),
        (
            "/v1/search",
            {"json": {"text": "a"}, "headers": {"origin": "http://other.example"}},
            403,
            "own machine",
        ),
    ],
)
def test_a_bad_request_gets_one_error_shape(http, route, request_, status, message):
    response = http.post(route, **request_)
    assert response.status_code == response.json()["error"]["status"] == status
    assert message in response.json()["error"]["message"]


def test_an_unknown_item_is_not_found(http):
    assert http.get("/v1/items/no/such/item").json()["error"]["status"] == 404


def test_a_port_in_use_is_explained(http):
    done = command("serve", "phantoms:1", "--port", http.base_url.port)
    assert (done.returncode, "--port" in done.stderr) == (2, True)
