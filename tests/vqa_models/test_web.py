"""`serve` and the page's JSON routes. test_page.py has the page itself."""

import json
import shutil
import socket
import subprocess
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import conceptnet_client
import httpx
import pytest
from starlette.testclient import TestClient

from articlenet.retrieval import KnowledgeBase
from kbtools.conceptnet.graph import Graph
from kbtools.errors import BadInput
from kbtools.pipeline import build_conceptnet
from kbtools.wikipedia.pipeline import build_wikipedia
from kbtools.workspace.workspace import Workspace
from vqa_models.answerer import RunAnswerer
from vqa_models.reply import RankedAnswer, Reply, empty_evidence
from vqa_models.web.answer_paths import answer_paths
from vqa_models.web.api import MAX_UPLOAD_BYTES
from vqa_models.web.loaded import LoadedCache
from vqa_models.web.server import _listen, create_app


@pytest.fixture(scope="module")
def url(demo_result, tmp_path_factory):
    folder = tmp_path_factory.mktemp("web")
    workspace = Workspace(shutil.copytree(demo_result["workspace"], folder / "workspace"))
    (folder / "facts.csv").write_text(
        "start,relation,end\ncat,IsA,feline_with_whiskers\ncat,IsA,pet\npet,AtLocation,home\n"
    )
    (folder / "articles.jsonl").write_text(json.dumps({"title": "Cat", "text": "A cat is a small animal."}))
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
    assert "a.txt is not a photo" in httpx.post(f"{url}api/preview?name=a.txt", content=b"text").json()["error"]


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


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("edges?text=", "Type a word"),
        ("edges?text=%20", "Type a word"),
        ("edges?text=%3F", "Type a word"),
        ("edges?text=cat&page=0", "at least 1"),
        ("edges?text=cat&page=x", "whole number"),
        ("edges?text=cat&direction=up", "direction"),
        ("edges?text=cat&relation=Eats", "no relation"),
        ("article?title=Dog", "no article"),
    ],
)
def test_bad_look_ups_get_a_message_and_no_suggestions(url, query, cause):
    reply = httpx.get(f"{url}api/{query}")
    assert (reply.status_code, list(reply.json())) == (400, ["error"])
    assert cause in reply.json()["error"]


@pytest.mark.parametrize(("loader", "route"), [(RunAnswerer, "ask"), (KnowledgeBase, "retrieve")])
def test_simultaneous_first_requests_load_one_copy(trained, photo, monkeypatch, loader, route):
    loads, load = [], loader.open

    def slow_load(*arguments, **options):
        loads.append(arguments)
        time.sleep(0.1)  # for the other requests to arrive
        return load(*arguments, **options)

    monkeypatch.setattr(loader, "open", slow_load)
    client = TestClient(create_app(trained), "http://localhost")
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda _: client.post(f"/api/{route}?question=What", content=photo()), range(4)))
    assert [reply.status_code for reply in replies] == [200] * 4
    assert len(loads) == 1


def test_an_outdated_model_is_freed_before_the_next_is_loaded():
    cache = LoadedCache(6)
    first = weakref.ref(cache.get("vlm", "old graph", set))
    assert first() is not None
    assert cache.get("vlm", "new graph", lambda: {first()}) == {None}


def test_a_damaged_run_is_listed_with_its_remedy(trained):
    (trained.require("run", "demo").path / "weights.safetensors").unlink()
    details = TestClient(create_app(trained), "http://localhost").get("/api/runs").json()["details"]
    assert list(details) == ["demo", "vlm"]
    assert "damaged" in details["demo"]["description"]


def test_the_concept_browser_needs_no_torch(trained):
    script = """
import sys
sys.modules["torch"] = None
from starlette.testclient import TestClient
from vqa_models.web.server import create_app
client = TestClient(create_app(sys.argv[1]), "http://localhost")
for path in ("/", "/api/runs", "/api/edges?text=cat", "/api/search?text=cat", "/api/article?title=Cat"):
    assert client.get(path).status_code == 200, path
assert "not installed" in client.post("/api/ask?question=What").json()["error"]
"""
    process = subprocess.run([sys.executable, "-c", script, trained.root], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


FACTS = """
horse Desires eat_apples
horse IsA herbivore
apple ReceivesAction eaten_by_animals
herbivore Desires apple
apple IsA fruit
tree HasA apple
cider MadeOf apple
sky Antonym apple
grass AtLocation orchard
apple AtLocation orchard
"""


@pytest.fixture(scope="module")
def find_paths(tmp_path_factory):
    """Returns the paths to "apples" as text, with * for each edge that is marked as evidence."""
    folder = tmp_path_factory.mktemp("paths")
    (folder / "facts.csv").write_text("start,relation,end" + FACTS.replace(" ", ","))
    build_conceptnet(folder / "workspace", triples=[folder / "facts.csv"], until="graph")

    def find_paths(labels, facts=(), used=("facts",)):
        facts = [dict(zip(("start", "relation", "end"), fact.split(), strict=True)) for fact in facts]
        evidence = empty_evidence() | {"labels": labels, "facts": facts, "used": list(used)}
        reply = Reply([RankedAnswer("apples", "apples", 0.5)], evidence)
        described = []
        for path in answer_paths(Graph.open(folder / "workspace"), "What fruit does it eat?", reply):
            for edge, ends in zip(path["edges"], pairwise(path["concepts"]), strict=True):
                assert f"{edge['start']} {edge['relation']} {edge['end']}" in FACTS.splitlines()
                assert {edge["start"], edge["end"]} == set(ends)
            marks = "".join("*" if edge["is_evidence"] else "-" for edge in path["edges"])
            described.append(f"{path['origin']}: {' '.join(path['concepts'])} {marks}")
        return described

    return find_paths


def test_paths_lead_through_the_evidence_and_mark_only_that(find_paths):
    facts = ["horse Desires eat_apples", "herbivore Desires apple", "apple IsA fruit", "cider MadeOf apple"]
    assert find_paths(["brown horses"], facts) == [
        "photo: horse eat_apples *",
        "photo: horse herbivore apple -*",
        "question: fruit apple *",
        "None: cider apple *",
    ]


def test_facts_that_the_model_did_not_read_are_not_marked(find_paths):
    assert find_paths(["horse"], ["herbivore Desires apple"], used=["objects"]) == ["photo: horse herbivore apple --"]


def test_other_labels_get_a_path_only_if_it_says_something(find_paths):
    assert find_paths(["tree", "grass", "apple", "unicorn"]) == ["photo: tree apple -"]
    assert find_paths(["grass"]) == ["photo: grass orchard apple --"]
    assert find_paths(["sky"]) == []
