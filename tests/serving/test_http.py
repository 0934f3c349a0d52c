"""Against a real `duoscope serve`."""

import base64
import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from PIL import Image

from duoscope.serving.requests import MAX_BODY_BYTES
from tests.support import assert_alike, command, command_json, read_rows, wait_until

Image.new("1", (9000, 9000)).save(file := io.BytesIO(), "PNG")
HUGE = file.getvalue()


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

    options = {"offset": 2, "where": ["class=CT", "class=US"], "liked": ["phantom-0004"], "collapse": "group"}
    expected = pipeline.search(item="phantom-0009", **options)
    assert_alike(expected, http.post("/v1/search", data={"item": "phantom-0009", **options}).json())
    typed = [
        "--offset",
        "2",
        "--where",
        "class=CT",
        "--where",
        "class=US",
        "--like",
        "phantom-0004",
        "--collapse",
        "group",
    ]
    assert_alike(expected, command_json("search", "phantoms:1", "--item", "phantom-0009", *typed))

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
    page = http.get("/docs").text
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
        ("/v1/search", {"json": {"text": "a", "offset": 10_001}}, 422, "offset:"),
        ("/v1/search", {"json": {"text": "a", "where": ["id=a"] * 101}}, 422, "at most 100"),
        ("/v1/search", {"json": {"item": "nobody"}}, 404, "no item"),
        ("/v1/search", {"files": {"image": ("huge.png", HUGE)}}, 422, "huge.png: it is too large"),
        ("/v1/search", {"content": iter([bytes(2**20)] * 33), "headers": {"content-type": "text/plain"}}, 413, "MiB"),
        ("/v1/search", {"content": b"text"}, 415, "multipart"),
        ("/v1/classify", {"json": {"text": "a", "column": "age"}}, 422, "NAME=VALUE"),
        ("/v1/classify", {"json": {"text": "a", "column": "age=58"}}, 422, "reads no column 'age'"),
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


def test_requests_that_share_a_batch_get_their_own_answers_and_errors(http, pipeline, phantoms):
    asked = []
    for row in read_rows(phantoms)[:8]:
        image = base64.b64encode(content := Path(row["image"]).read_bytes()).decode()
        asked += [
            ("search", {"image": image, "text": row["finding"]}, pipeline.search(row["finding"], content)),
            ("search", {"text": row["caption"], "fusion": "mlr"}, pipeline.search(row["caption"], fusion="mlr")),
            ("search", {"item": row["id"]}, pipeline.search(item=row["id"])),
            ("classify", {"image": image}, pipeline.classify(content)),
            ("classify", {"image": image[:400]}, None),
            ("search", {"image": image, "where": "nothing=1"}, None),
        ]
    with ThreadPoolExecutor(24) as pool:
        responses = list(pool.map(lambda one: http.post(f"/v1/{one[0]}", json=one[1]), asked))
    for response, (_, _, expected) in zip(responses, asked, strict=True):
        assert (response.status_code, response.headers["x-duoscope-model"]) == (200 if expected else 422, "phantoms:1")
        if expected:
            assert_alike(expected, response.json(), 1e-4)

    def batches():
        lines = [line for line in http.get("/metrics").text.splitlines() if "serve_actual_batch_size_" in line]
        size, count = (sum(float(line.split()[-1]) for line in lines if end in line) for end in ("_sum{", "_count{"))
        return size > count

    wait_until(batches, 40)
    assert 'outcome="error"' in wait_until(lambda: (text := http.get("/metrics").text) * ("_answers_total" in text))


def test_a_volume_gets_its_frames_answers_and_then_its_own(http, pipeline, phantoms):
    first, *rest = (Image.open(row["image"]) for row in read_rows(phantoms)[0:72:8])
    first.save(file := io.BytesIO(), "TIFF", save_all=True, append_images=rest)
    *frames, whole = http.post("/v1/classify", files={"image": ("eye.tif", file.getvalue())}).json()
    assert [answer["id"] for answer in frames] == [f"eye.tif#frame={number}" for number in range(1, 10)]
    assert (whole["id"], whole["label"]) == ("eye.tif", "CT")
    assert whole["probabilities"]["CT"] == pytest.approx(sum(one["probabilities"]["CT"] for one in frames) / 9)
    assert_alike(pipeline.classify(file.getvalue())[-1]["probabilities"], whole["probabilities"], 1e-4)
    assert http.post("/v1/search", files={"image": ("eye.tif", file.getvalue())}).json()["hits"][0]["label"] == "CT"


def test_schemathesis_finds_no_server_error(http, tmp_path):
    checks = "not_a_server_error,response_schema_conformance,content_type_conformance"
    options = ["--checks", checks, "--max-examples", "60", "--seed", "1", "--exclude-path", "/metrics"]
    fuzzer = [Path(sys.executable).with_name("schemathesis"), "run", str(http.base_url.join("/openapi.json")), *options]
    done = subprocess.run(fuzzer, capture_output=True, text=True, cwd=tmp_path, timeout=240)
    assert done.returncode == 0, done.stdout
