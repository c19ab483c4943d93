"""ConceptNet's web API, from SQLite and from PostgreSQL."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from starlette.testclient import TestClient

from kbtools.conceptnet.graph import Graph
from kbtools.conceptnet.web_api import web_api_reply
from kbtools.editing import graph_add, graph_remove
from kbtools.embeddings.space import ConceptSpace
from kbtools.errors import BadInput, MissingArtifact
from kbtools.pipeline import build_conceptnet
from kbtools.web import live_graph
from kbtools.web.access import Access
from kbtools.workspace.workspace import Workspace
from vqa_models.web.server import create_app


def line(start, relation, end, weight, dataset="/d/test", contributor="/s/test", text=None):
    details = {"dataset": dataset, "license": "cc:by/4.0", "sources": [{"contributor": contributor}], "weight": weight}
    return "\t".join(["/a/[]", f"/r/{relation}", start, end, json.dumps(details | {"surfaceText": text})])


# No two weigh the same, so the tests name an edge by its weight.
PETS = [
    line("/c/en/dog", "IsA", "/c/en/pet", 9, "/d/conceptnet/4/en", "/s/contributor/omcs/bob", "[[A dog]] is [[a pet]]"),
    line("/c/en/dog/n", "IsA", "/c/en/canine/n/wn/animal", 8, "/d/wordnet/3.1", "/s/contributor/omcs/bobby"),
    line("/c/en/puppy", "IsA", "/c/en/dog", 7),
    line("/c/en/dog", "AtLocation", "/c/en/kennel", 6, "/d/conceptnet/4/en", text="*In [[a kennel]] is [[a dog]]"),
    line("/c/en/cat", "RelatedTo", "/c/en/dog", 5),
    line("/c/en/dog", "RelatedTo", "/c/en/bone", 4),
    line("/c/fr/chien/n", "Synonym", "/c/en/dog", 3),
    line("/c/en/dogma", "dbpedia/genre", "/c/en/2,4_d", 2),
    line("/c/fr/chien", "IsA", "/c/fr/bête", 1),
]


def open_client(workspace, db=None, access=None):
    return TestClient(create_app(workspace, db=db, access=access), "http://localhost")


@pytest.fixture(params=["workspace", "postgres"])
def serve(request, workspace, dump, tmp_path):
    """Builds a graph and returns a client. With PostgreSQL, the server's own workspace is empty."""
    db = request.getfixturevalue("postgres") if request.param == "postgres" else None

    def serve(*edges, **options):
        build_conceptnet(workspace, dump(*edges), until="graph", db=db, **{"languages": ["en", "fr"]} | options)
        return open_client(Workspace(tmp_path / "empty") if db else workspace, db)

    return serve


def get(client, address):
    response = client.get(address)
    assert response.status_code == 200, response.text
    return response.json()


def weights(reply):
    return [edge["weight"] for edge in reply["edges"]]


def follow(client, address):
    """Return the edges of every page from this one on."""
    edges = []
    while address:
        reply = get(client, address)
        edges += reply["edges"]
        address = reply.get("view", {}).get("nextPage")
    return edges


def test_criteria_match_by_whole_path_segments(serve):
    client = serve(*PETS, keep_senses=True)
    expected = {
        "/c/en/dog": [9, 8, 7, 6, 5, 4, 3],
        "/c/en/dog/?colour=blue": [9, 8, 7, 6, 5, 4, 3],
        "/c/en/dog/n": [8],
        "/c/en/canine/n/wn": [8],
        "/c/fr/bête": [1],
        "/c/fr": [3, 1],
        "/c/en": [9, 8, 7, 6, 5, 4, 3, 2],
        "/r/IsA": [9, 8, 7, 1],
        "/r/dbpedia": [2],
        "/r/dbpedia/genre": [2],
        "/d/conceptnet/4": [9, 6],
        "/d/wordnet/3.1": [8],
        "/s/contributor/omcs": [9, 8],
        "/s/contributor/omcs/bob": [9],
        "/query": [9, 8, 7, 6, 5, 4, 3, 2, 1],
        "/query?start=/c/en/dog": [9, 8, 6, 4],
        "/search?end=/c/en/dog/&rel=/r/IsA/": [7],
        "/query?start=/c/en/dog&end=/c/en/pet": [9],
        "/query?start=/c/en/pet&end=/c/en/dog": [],
        "/query?node=/c/en/pet&other=/c/en/dog": [9],
        "/query?node=/c/en/dog&other=/c/en/pet": [9],
        "/query?node=/c/en/dog&other=/c/fr": [3],
        "/query?node=/c/fr/chien&other=/c/en": [3],
        "/query?node=/c/en/dog&start=/c/en/cat": [5],
        "/query?other=/c/en/cat": [5],
        "/query?start=/c/fr&end=/c/en": [3],
        "/query?node=/c/en/dog&rel=/r/IsA,/r/Synonym&min_weight=3&source=/s/test": [7, 3],
        "/query?dataset=/d/wordnet": [8],
        "/query?node=/c/de": [],
        "/query?node=dog": [],
        "/query?rel=/r/Is": [],
        "/query?source=/s/TEST": [],
        "/query?source=/s/t_st": [],
        "/query?dataset=/d/%25": [],
        "/query?node=/c/en/'%20OR%201=1--%00": [],
    }
    replies = {address: get(client, address) for address in expected}
    assert {address: weights(reply) for address, reply in replies.items()} == expected
    assert [address for address, reply in replies.items() if "error" in reply or "view" in reply] == []


def test_an_unknown_node_is_http_200_with_no_edges_and_an_error(serve):
    client = serve(*PETS)
    for address in ["/c/en/dogs", "/c/en/Dog", "/c/en/do", "/c/de", "/r/Eats", "/d/word", "/s/x", "/c/en/a%00%0A%ff"]:
        reply = get(client, address)
        assert (reply["edges"], reply["error"]["status"]) == ([], 404), address
        assert reply.keys() == {"@context", "@id", "edges", "error", "version"}


def test_a_sense_finds_the_concept_that_it_was_merged_into(serve):
    client = serve(*PETS)
    assert weights(get(client, "/c/en/canine/n")) == [8]
    assert get(client, "/a/[/r/IsA/,/c/en/dog/n/,/c/en/canine/n/wn/animal/]")["weight"] == 8


@pytest.mark.parametrize("keep_senses", [False, True])
def test_every_edge_is_found_at_its_own_id(serve, keep_senses):
    client = serve(*PETS, "dog/v IsA pet", keep_senses=keep_senses)
    for edge in get(client, "/query")["edges"]:
        reply = get(client, edge["@id"])
        assert {key: reply[key] for key in edge} == edge
    for address in [
        "/a/[/r/IsA/,/c/en/pet/,/c/en/dog/]",
        "/a/[/r/IsA/,/c/en/,/c/en/]",
        "/a/[/r/,/c/en/dog/,/c/en/pet/]",
        "/a/x",
    ]:
        assert get(client, address)["error"]["status"] == 404


def test_labels_are_worded_as_in_the_surface_text(serve):
    edges = get(serve(*PETS, keep_senses=True), "/query?start=/c/en/dog")["edges"]
    labels = [(edge["start"]["label"], edge["end"]["label"]) for edge in edges]
    assert labels == [("A dog", "a pet"), ("dog", "canine"), ("a dog", "a kennel"), ("dog", "bone")]
    assert (edges[1]["end"]["term"], edges[1]["end"]["sense_label"]) == ("/c/en/canine", "n, animal")


def test_paging_through_a_hub_gives_each_edge_once(serve, workspace):
    outgoing = [f"c#_&+? IsA thing_{number} {1 + number % 3}" for number in range(600)]
    incoming = [f"thing_{number} PartOf c#_&+?" for number in range(450)]
    client = serve(*outgoing, *incoming)
    hub = "/c/en/c%23_%26%2B%3F"
    edges = follow(client, f"{hub}?limit=97")
    assert len({edge["@id"] for edge in edges}) == len(edges) == 1050
    assert [edge["weight"] for edge in edges] == [3] * 200 + [2] * 200 + [1] * 650
    assert follow(client, f"/query?end={hub}&limit=200") == [edge for edge in edges if "PartOf" in edge["@id"]]

    sizes = {"": 20, "limit=5000": 1000, "limit=many": 20, "limit=0": 0, "limit=-1": 0, "offset=1049": 1}
    sizes[f"offset={10**30}"] = 0
    assert {query: len(get(client, f"{hub}?{query}")["edges"]) for query in sizes} == sizes
    assert len(get(client, "/query")["edges"]) == 50
    assert "view" not in get(client, f"{hub}?limit=0")
    assert [len(group["edges"]) for group in get(client, f"{hub}?grouped=true&limit=999")["features"]] == [100, 100]

    # The links that `graph edges` prints lead to the same edges.
    graph = Graph.open(workspace)
    for filters in ({"relation": "PartOf"}, {"direction": "out", "min_weight": 2}, {"other": "thing 7"}):
        everything = web_api_reply(graph, "c#_&+?", limit=0, **filters)["edges"]
        view = web_api_reply(graph, "c#_&+?", limit=len(everything) // 2, **filters)["view"]
        assert follow(client, view["firstPage"]) == everything


def test_features_are_grouped_heaviest_first(serve):
    client = serve(*PETS)
    reply = get(client, "/c/en/dog?grouped=True")
    assert (reply["@id"], reply["label"], reply["language"]) == ("/c/en/dog", "dog", "en")
    assert [(group["feature"], group["symmetric"], weights(group)) for group in reply["features"]] == [
        ({"rel": "/r/IsA", "start": "/c/en/dog"}, False, [9, 8]),
        ({"rel": "/r/RelatedTo", "node": "/c/en/dog"}, True, [5, 4]),
        ({"rel": "/r/IsA", "end": "/c/en/dog"}, False, [7]),
        ({"rel": "/r/AtLocation", "start": "/c/en/dog"}, False, [6]),
        ({"rel": "/r/Synonym", "node": "/c/en/dog"}, True, [3]),
    ]
    assert [edge["other"]["label"] for edge in reply["features"][1]["edges"]] == ["cat", "bone"]
    for group in reply["features"]:
        assert weights(get(client, group["@id"])) == weights(group)
        assert "view" not in group
    cut = get(client, "/c/en/dog?grouped=true&limit=1")["features"][0]
    assert (weights(cut), weights(get(client, cut["view"]["nextPage"]))) == ([9], [8])
    assert get(client, "/c/en/unicorn?grouped=true")["error"]["status"] == 404
    assert get(client, "/r/IsA?grouped=true")["error"]["status"] == 400


def test_a_running_server_follows_the_graph(serve, monkeypatch):
    monkeypatch.setattr(live_graph, "DATABASE_CHECK_SECONDS", 0)
    client = serve(*PETS)
    assert weights(get(client, "/c/en/pet")) == [9]
    serve("/c/fr/chat IsA /c/fr/bête 3", "cat/n IsA pet/n 2", languages=["fr", "en"], keep_senses=True)
    assert [edge["start"]["@id"] for edge in get(client, "/c/en/pet")["edges"]] == ["/c/en/cat/n"]
    assert client.get("/api/edges?text=chat").json()["total"] == 1


def test_no_request_fails_while_the_graph_is_replaced(serve):
    client = serve(*PETS)
    with ThreadPoolExecutor(1) as pool:
        builds = pool.submit(lambda: [serve(*PETS[:count]) for count in (2, 4, 6)])
        while not builds.done():
            for address in ("/r/IsA", "/d/conceptnet", "/c/en/pet"):
                assert weights(get(client, address))[0] == 9
        builds.result()


def shapes(value, place=""):
    """Return every key path in a JSON value, with the type of what is there."""
    found = {(place, type(value))}
    if isinstance(value, dict):
        found.update(*(shapes(item, f"{place}.{key}") for key, item in value.items()))
    elif isinstance(value, list):
        found.update(*(shapes(item, f"{place}[]") for item in value))
    return found


def test_a_recorded_reply_is_reproduced(workspace, dump, real_data):
    recorded = json.loads((real_data / "conceptnet" / "web-api-reply.json").read_text("utf-8"))
    lines = []
    for edge in recorded["edges"]:
        details = {key: edge[key] for key in ("dataset", "license", "surfaceText", "weight")}
        details["sources"] = [{key: source[key] for key in source if key[0] != "@"} for source in edge["sources"]]
        lines.append(
            "\t".join([edge["@id"], *(edge[part]["@id"] for part in ("rel", "start", "end")), json.dumps(details)])
        )
    build_conceptnet(workspace, dump(*lines), languages=["en", "sh"], keep_senses=True, until="graph")
    client = open_client(workspace)
    ours = follow(client, "/c/en/cake")
    assert {edge["@id"]: edge for edge in ours} == {edge["@id"]: edge for edge in recorded["edges"]}
    assert shapes(recorded) <= shapes(get(client, "/c/en/cake?offset=1&limit=48"))


def test_text_is_given_conceptnets_uri(workspace):
    client = open_client(workspace)  # it needs no graph
    uris = {
        "A Teddy-bears": "teddy_bears",
        "to eat the  cake!": "eat_cake",
        "the": "the",
        "Café_au lait": "café_au_lait",
        "farmer\u2019s market, U.S.": "farmer's_market_u.s",
        "1,000 and/or C#": "1,000_and_or_c#",
    }
    found = {text: client.get("/uri", params={"language": "en", "text": text}).json()["@id"] for text in uris}
    assert found == {text: f"/c/en/{term}" for text, term in uris.items()}
    assert get(client, "/normalize?language=fr&term=il a faim")["@id"] == "/c/fr/il_a_faim"
    assert get(client, "/standardize/?language=hi&text=हिन्दी")["@id"] == "/c/hi/हिन्दी"
    for address in ("/uri", "/uri?text=dog", "/uri?language=en", "/uri?language=en&text=?!"):
        response = client.get(address)
        assert (response.status_code, response.json()["error"]["status"]) == (400, 400)


def test_related_terms_come_from_the_vectors(trained):
    client = open_client(trained)
    related = get(client, "/related/c/en/giraffe?limit=4&filter=/c/en")["related"]
    assert related[0] == {"@id": "/c/en/giraffe", "weight": 1.0}
    assert weights({"edges": related}) == sorted((round(each["weight"], 3) for each in related), reverse=True)
    last = related[3]
    reply = get(client, f"/relatedness?node1=/c/en/giraffe&node2={last['@id']}")
    assert reply["value"] == pytest.approx(last["weight"], abs=0.002)
    assert get(client, f"/related/c/en/giraffe?filter={last['@id']}")["related"] == [last]
    assert reply["note"] == ConceptSpace.open(trained).note  # the demo has no text vectors
    assert get(client, "/related/c/en/giraffe?filter=/c/fr")["related"] == []
    assert get(client, "/related/list/en/giraffe@0.1,owl")["related"][0]["@id"] == "/c/en/owl"
    assert get(client, "/related/list/en/giraffe,owl@0.1")["related"][0]["@id"] == "/c/en/giraffe"
    assert len(get(client, "/related/c/en/giraffe")["related"]) == 50
    assert len(get(client, "/related/c/en/giraffe?limit=999")["related"]) == min(100, len(Graph.open(trained).terms()))
    assert get(client, "/relatedness?node1=/c/en/owl")["error"]["status"] == 400


def test_a_running_server_sees_added_and_removed_facts(trained, write):
    client = open_client(trained)
    assert get(client, "/related/c/en/giraffe?filter=/c/en/okapi")["related"] == []
    facts = write("facts.csv", "start,relation,end,weight\nokapi,SimilarTo,giraffe,7\n")
    graph_add(trained, facts)
    assert weights(get(client, "/c/en/giraffe"))[:1] == weights(get(client, "/c/en/okapi")) == [7]
    assert get(client, "/related/c/en/okapi")["related"][0] == {"@id": "/c/en/okapi", "weight": 1.0}
    graph_remove(trained, facts)
    assert get(client, "/c/en/okapi")["error"]["status"] == 404
    assert get(client, "/related/c/en/giraffe?filter=/c/en/okapi")["related"] == []


def test_limits_and_missing_parts_are_explained(workspace, dump):
    client = open_client(workspace)
    assert "build_conceptnet" in client.get("/c/en/dog").json()["error"]["details"]
    build_conceptnet(workspace, dump(*PETS), until="graph")
    assert weights(get(client, "/c/en/pet")) == [9]
    refusals = {
        "/related/c/en/dog": (503, "no graph embeddings"),
        "/related/list/en/" + ",".join(["dog"] * 101): (400, "from 1 to 100 terms"),
        "/related/list/en/dog@nan": (400, "must be a number"),
        "/related/list/en/dog@1e308,dog@1e308": (400, "too large"),
        "/related/c/en/" + "x" * 501: (400, "the limit is 500"),
        "/query?rel=" + ",".join(["/r/IsA"] * 101): (400, "the limit is 100"),
        "/query?min_weight=heavy": (400, "must be a number"),
        "/c/en/" + "x" * 20_000: (414, "16,384"),
    }
    for address, (status, cause) in refusals.items():
        response = client.get(address)
        assert (response.status_code, response.json()["error"]["status"]) == (status, status)
        assert cause in response.json()["error"]["details"]
    assert client.post("/c/en/dog").status_code == 405


@pytest.fixture
def pets(workspace, dump):
    build_conceptnet(workspace, dump(*PETS), until="graph")
    return workspace


def test_by_default_no_other_site_or_name_is_answered(pets):
    client = open_client(pets)
    assert client.get("/c/en/dog", headers={"Origin": "https://app.example.org"}).status_code == 403
    assert client.get("/c/en/dog", headers={"Origin": "http://localhost"}).status_code == 200
    for name in ("other.example", "localhost.other.example", "colleague", ""):
        assert client.get("/c/en/dog", headers={"Host": name}).status_code == 400


def test_listed_origins_and_names_open_only_the_web_api(pets):
    origin = "https://app.example.org"
    client = open_client(pets, access=Access(origins="HTTPS://App.example.org:443/", host_names="kb.example.org"))
    assert client.get("/c/en/dog", headers={"Origin": origin}).headers["Access-Control-Allow-Origin"] == origin
    preflight = client.options("/query", headers={"Origin": origin, "Access-Control-Request-Method": "GET"})
    assert preflight.headers["Access-Control-Allow-Origin"] == origin
    assert client.get("/c/en/dog", headers={"Origin": f"{origin}.other.example"}).status_code == 403
    assert client.get("/c/en/dog", headers={"Host": "kb.example.org"}).status_code == 200
    for path in ("/", "/api/runs", "/api/ask"):
        assert client.post(path, headers={"Origin": origin}).status_code == 403
        assert client.get(path, headers={"Host": "kb.example.org"}).status_code == 400
    for wrong in ("*", "app.example.org", f"{origin}/page", "https://*.example.org"):
        with pytest.raises(BadInput, match="not an origin"):
            Access(origins=[wrong])


def test_a_shared_server_has_no_page_and_takes_no_photos(pets, tmp_path):
    client = open_client(pets, access=Access("0.0.0.0"))
    for name in ("192.0.2.7:8765", "[2001:db8::7]:8765", "conceptnet", "box.local:8765"):
        assert weights(client.get("/c/en/pet", headers={"Host": name}).json()) == [9]
    assert client.get("/c/en/pet", headers={"Host": "other.example"}).status_code == 400
    for path in ("/api/ask", "/api/preview", "/api/retrieve", "/api/search", "/api/runs", "/page.js"):
        assert client.get(path).status_code == client.post(path).status_code == 404
    with pytest.raises(MissingArtifact):
        create_app(tmp_path / "empty", access=Access("0.0.0.0"))


def test_it_serves_without_torch(trained):
    script = """
import sys
sys.modules["torch"] = None
from starlette.testclient import TestClient
from vqa_models.web.server import create_app
client = TestClient(create_app(sys.argv[1]), "http://localhost")
assert client.get("/c/en/giraffe").json()["edges"]
assert client.get("/related/c/en/giraffe").json()["related"]
"""
    process = subprocess.run([sys.executable, "-c", script, trained.root], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
