import json
import shutil
import socket
import subprocess
import sys

import conceptnet_client
import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from kbtools.errors import BadInput
from kbtools.pipeline import build_conceptnet
from kbtools.wikipedia.pipeline import build_wikipedia
from kbtools.workspace.workspace import Workspace
from vqa_models.web.server import MAX_UPLOAD_BYTES, _listen

MARKUP = "<img/src=x/onerror=document.title=1>"


@pytest.fixture(scope="module")
def url(demo_result, tmp_path_factory):
    folder = tmp_path_factory.mktemp("web")
    workspace = Workspace(shutil.copytree(demo_result["workspace"], folder / "workspace"))
    (folder / "facts.csv").write_text(f"start,relation,end\ncat,IsA,{MARKUP}\ncat,IsA,pet\npet,AtLocation,home\n")
    (folder / "articles.jsonl").write_text(json.dumps({"title": MARKUP, "text": "A cat is a small animal."}))
    build_conceptnet(workspace, triples=[folder / "facts.csv"], until="graph")
    build_wikipedia(workspace, folder / "articles.jsonl")
    command = [sys.executable, "-m", "kbtools_cli.cli", "serve", "--port", "0", "--workspace", workspace.root]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.terminate()


def test_it_serves_only_this_machines_own_page(url):
    assert url.startswith("http://127.0.0.1:")
    assert "default-src 'self'" in httpx.get(url).headers["Content-Security-Policy"]
    assert httpx.get(url, headers={"Host": "other.example"}).status_code == 400
    assert httpx.post(f"{url}api/ask", headers={"Origin": "http://other.example"}).status_code == 403


def test_a_conceptnet_client_works_unchanged(url, monkeypatch):
    monkeypatch.setattr(conceptnet_client.api, "BASE_URL", url.rstrip("/"))
    client = conceptnet_client.ConceptNetAPI()
    edges = {(edge.start.label, edge.relation, edge.end.id) for edge in client.lookup("Pet")}
    assert edges == {("cat", "IsA", "/c/en/pet"), ("pet", "AtLocation", "/c/en/home")}
    assert [len(client.lookup("pet", limit=1, offset=offset)) for offset in range(3)] == [1, 1, 0]
    assert len(client.lookup("no such thing")) == 0


def test_replies_do_not_wait_for_delayed_acknowledgements():
    with _listen("127.0.0.1", 0) as listener, socket.create_connection(listener.getsockname()):
        with listener.accept()[0] as connection:
            assert connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
        with pytest.raises(BadInput, match="Choose another with port"):
            _listen(*listener.getsockname())


def test_bad_uploads_get_a_message(url):
    assert httpx.post(f"{url}api/preview", content=bytes(MAX_UPLOAD_BYTES + 1)).status_code == 413
    assert httpx.post(f"{url}api/preview", content=iter([bytes(1 << 20)] * 26)).status_code == 413
    assert "not a photo" in httpx.post(f"{url}api/preview", content=b"text").json()["error"]


def test_it_retrieves_as_json(url):
    def get(**params):
        return httpx.get(f"{url}api/retrieve", params=params, timeout=60)

    found = get(question="Where does it live?", labels="pet,cat", facts=1).json()
    assert [fact["text"] for fact in found["facts"]] == ["Pet can be found at home."]
    assert [sentence["text"] for sentence in found["sentences"]] == ["A cat is a small animal."]
    assert [fact["end"] for fact in get(question="What is a cat?", answer="pets").json()["facts"]] == ["pet"]
    for refused, cause in ((get(), "empty"), (get(question="cat", facts="many"), "whole number")):
        assert refused.status_code == 400
        assert cause in refused.json()["error"]
    not_a_photo = httpx.post(f"{url}api/retrieve?question=cat", content=b"text", timeout=60)
    assert "not a photo" in not_a_photo.json()["error"]


def test_the_page_in_a_browser(url, photo):
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        page, requested, errors = playwright.chromium.launch(executable_path=chromium).new_page(), [], []
        page.on("request", lambda request: requested.append(request.url))
        page.on("pageerror", errors.append)
        page.goto(url)

        def submit(form, text):
            page.fill(f"#{form} input", text)
            page.press(f"#{form} input", "Enter")

        expect(page.locator("#run")).to_have_value("demo")
        page.set_input_files("#file", {"name": "a.jpg", "mimeType": "image/jpeg", "buffer": photo()})
        expect(page.locator("#photo")).to_be_visible()
        submit("ask", "What does this animal eat?")
        expect(page.locator(".answer")).to_have_count(5, timeout=60_000)
        expect(page.locator(".box").first).to_contain_text("cat")
        expect(page.locator("#reply")).to_contain_text("related, but not read by the model")
        submit("browse", "Cats")
        submit("search", "cat")
        for panel in ("#edges", "#sentences"):
            expect(page.locator(panel)).to_contain_text(MARKUP)
        page.click("#edges .concept:text-is('pet')")
        expect(page.locator("#edges")).to_contain_text("AtLocation")
        submit("browse", "catt")
        expect(page.locator("#edges .error")).to_contain_text("Did you mean: cat")
        assert (page.title(), page.locator("img").count(), errors) == ("kbtools", 1, [])
        assert all(each.startswith((url, "data:")) for each in requested)
