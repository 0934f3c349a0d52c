"""The page, in headless Chromium, against a real server."""

import base64
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

import duoscope
from tests.support import assert_alike, chromium, read_rows, served, wait_until, write_rows

MARKUP = '<img src=x onerror="document.title=1"><b>quagga</b>'
expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    path = chromium()
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-quic"])


@pytest.fixture
def visit(browser):
    """Opens a server's page. Afterwards, no script may have failed, and nothing been asked of another origin."""
    faults, contexts = [], []

    def open_page(client, address="/", **options):
        contexts.append(browser.new_context(**options))
        page, origin = contexts[-1].new_page(), str(client.base_url)
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda asked: asked.url.startswith((origin, "data:")) or faults.append(asked.url))
        page.goto(origin + address)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not faults


def shows(page, hits):
    expect(page.locator(".hit .open").first).to_have_attribute("data-key", f"open {hits[0]['id']}")
    expect(page.locator(".hit .caption")).to_have_text([hit["caption"] for hit in hits])


def hand_over(page, event, path):
    script = """([kind, content]) => {
        const data = new DataTransfer();
        data.items.add(new File([Uint8Array.from(atob(content), c => c.charCodeAt(0))], "given.png"));
        document.body.dispatchEvent(kind === "paste" ? new ClipboardEvent(kind, {clipboardData: data, bubbles: true})
            : new DragEvent(kind, {dataTransfer: data, bubbles: true}));
    }"""
    page.evaluate(script, [event, base64.b64encode(Path(path).read_bytes()).decode()])


def test_a_text_search_by_keyboard_with_its_address_pages_and_details(http, pipeline, visit):
    page = visit(http)
    expect(page.get_by_text("Drop, paste or pick images")).to_be_visible()
    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    page.keyboard.type("cyst\n")
    hits = pipeline.search("cyst", k=48)["hits"]
    shows(page, hits[:24])
    shows(visit(http, page.url.removeprefix(str(http.base_url))), hits[:24])
    page.get_by_role("button", name="Show more").press("Enter")
    shows(page, hits)
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text([hits[24]["id"]])
    expect(page.get_by_role("dialog")).to_contain_text("group-")
    expect(page.get_by_role("dialog")).not_to_contain_text("case-0-")
    page.keyboard.press("Escape")
    page.get_by_role("searchbox").fill("zebra")
    page.get_by_role("searchbox").press("Enter")
    expect(page.get_by_role("status")).to_contain_text("Nothing matches")
    page.go_back()
    shows(page, hits[:24])


@pytest.mark.parametrize("way", ["pick", "drop", "paste"])
def test_an_image_gives_its_class_and_its_hits_at_phone_width(http, pipeline, phantoms, visit, way):
    page, image = visit(http, viewport={"width": 360, "height": 700}), read_rows(phantoms)[4]["image"]
    expect(page.locator("#drop")).to_be_visible()
    page.set_input_files("#files", image) if way == "pick" else hand_over(page, way, image)
    shows(page, pipeline.search(image=image, k=24)["hits"])
    expect(page.locator("#prediction")).to_contain_text("Looks like US")
    expect(page.locator(".example img")).to_have_js_property("naturalWidth", 192)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_filters_feedback_and_more_like_this(http, pipeline, visit):
    page = visit(http, "/?q=nodule")
    page.get_by_label("XR", exact=True).check()
    shows(page, hits := pipeline.search("nodule", k=24, where="class=XR")["hits"])
    page.get_by_label("XR", exact=True).uncheck()
    shows(page, hits := pipeline.search("nodule", k=24)["hits"])
    page.get_by_role("button", name="Like", exact=True).nth(3).click()
    shows(page, after := pipeline.search("nodule", k=24, liked=hits[3]["id"])["hits"])
    page.get_by_role("button", name="Dislike", exact=True).nth(5).click()
    shows(page, after := pipeline.search("nodule", k=24, liked=hits[3]["id"], disliked=after[5]["id"])["hits"])
    page.get_by_role("button", name="More like this").nth(2).click()
    shows(page, pipeline.search(item=after[2]["id"], k=24)["hits"])


def test_a_bad_file_and_a_lost_server_are_explained_and_can_be_retried(http, visit):
    page = visit(http, "/#q=cyst")
    expect(page.locator(".hit")).to_have_count(24)
    page.set_input_files("#files", {"name": "notes.png", "mimeType": "image/png", "buffer": b"text"})
    expect(page.get_by_role("alert")).to_contain_text("notes.png: it is corrupt")
    expect(page.locator(".hit")).to_have_count(0)
    page.context.set_offline(True)
    page.get_by_role("button", name="Remove notes.png").click()
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    page.context.set_offline(False)
    page.get_by_role("button", name="Try again").click()
    expect(page.locator(".hit")).to_have_count(24)


def test_behind_a_key_captions_stay_text_and_a_network_shows_its_heat_map(phantoms, tmp_path, visit, monkeypatch):
    from duoscope.workflows.registry.promotion import promote

    rows = read_rows(phantoms)
    rows[0] |= {"id": "a/b #1?<i>", "caption": MARKUP, "finding": MARKUP}
    duoscope.build(write_rows(tmp_path / "items.csv", [r | {"label": ""} for r in rows]), "keyed", features="cld,text")
    small = {"height": 32, "width": 32, "hidden": 64}
    duoscope.train(phantoms, "keyed", model="pixel", network=small, train={"epochs": 6, "learning_rate": 1e-3})
    monkeypatch.setenv("DUOSCOPE_API_KEY", key := "a key of enough length")
    with served("keyed", "--replicas", 1) as client:
        for path in ("/", "/page/page.js", "/v1/model", "/v1/items/phantom-0001/thumbnail", "/metrics", "/docs"):
            assert client.get(path).json()["error"]["status"] == 401
            assert client.get(path, headers={"authorization": f"Bearer {key[:-1]}"}).status_code == 401
            assert (
                client.get(path, headers={"authorization": f"Bearer {key}", "host": "any.example"}).status_code == 200
            )
        assert client.get("/healthz").json() == {"status": "ok"}
        assert client.post("/v1/search", auth=("", key), headers={"origin": "http://other.example"}).status_code == 403

        page = visit(client, "/#q=quagga", http_credentials={"username": "", "password": key})
        expect(page.locator(".hit .caption")).to_have_text([MARKUP])
        expect(page.locator(".hit img")).to_have_js_property("naturalWidth", 192)
        page.locator(".hit .open").click()
        expect(page.get_by_role("dialog").locator("dd").nth(1)).to_have_text(MARKUP)
        assert page.locator("body b").count() == 0

        promote("keyed:2", force=True)
        wait_until(lambda: client.get("/v1/model", auth=("", key)).json()["kind"] == "network")
        upload = {"files": {"image": (rows[6]["image"], Path(rows[6]["image"]).read_bytes())}, "auth": ("", key)}
        assert_alike(duoscope.load("keyed").classify(rows[6]["image"]), client.post("/v1/classify", **upload).json())
        assert client.post("/v1/search", json={"text": "cyst"}, auth=("", key)).status_code == 404
        page.reload()
        expect(page.locator("#invitation")).to_contain_text("to classify them as CT, MC, US, XR")
        page.set_input_files("#files", rows[6]["image"])
        expect(page.locator(".example")).to_contain_text("Looks like MC")
        heat = page.locator(".example img").get_attribute("src")
        page.get_by_label("Where the network looked").uncheck()
        assert page.locator(".example img").get_attribute("src") != heat
