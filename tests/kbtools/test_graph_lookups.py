"""Each look-up runs against SQLite in the workspace, a shared SQLite file, and PostgreSQL."""

import json
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import pyarrow.parquet
import pytest
import sqlalchemy as sql

from indexes import fuzzy
from kbtools.conceptnet import store
from kbtools.conceptnet.graph import Graph
from kbtools.conceptnet.linking import link
from kbtools.conceptnet.paths import shortest_paths
from kbtools.conceptnet.web_api import web_api_reply
from kbtools.errors import BadInput, KbtoolsError, UnknownConcept
from kbtools.pipeline import build_conceptnet
from kbtools.text.inflection import base_forms
from kbtools.workspace.workspace import Workspace

KITCHEN = [
    "coffee_pot UsedFor coffee 4",
    "coffee_pot AtLocation kitchen 2",
    "lid PartOf coffee_pot 3",
    "coffee IsA drink 5",
    "tea IsA drink 1",
    "tea AtLocation kitchen 0.5",
    "e-mail IsA message",
    "x'); IsA =cmd|100%",
]


@pytest.fixture(params=["workspace", "postgres"])
def graph(request, workspace, dump):
    db = request.getfixturevalue("postgres") if request.param == "postgres" else None
    build_conceptnet(workspace, dump(*KITCHEN), until="graph", db=db)
    return Graph.open(workspace, db)


def test_a_graph_finds_paths_and_mentions_itself(graph):
    [path] = graph.paths("drink", "lid", limit=1)
    assert [(edge.start, edge.end) for edge in path] == [
        ("coffee", "drink"),
        ("coffee_pot", "coffee"),
        ("lid", "coffee_pot"),
    ]
    assert graph.paths("drink", "lid", max_hops=2) == []
    assert graph.link("Two coffee pots") == [("coffee_pot", 4, 15)]


def test_edges_come_back_in_the_order_of_their_ids(graph):
    assert [edge.weight for edge in graph.edges_by_id([2, 0, 2, 1])] == [3, 5, 3, 4]


def test_any_spelling_finds_the_concept(graph):
    for text in [
        "Coffee pots",
        "coffee_pot",
        "/c/en/coffee_pot/n",
        " the  coffee-pot ",
        "http://api.conceptnet.io/c/en/coffee_pot",
    ]:
        assert graph.concept(text).term == "coffee_pot"
    assert graph.concept("E-mail").term == "e-mail"
    assert graph.edges("x');").edges[0].end == "=cmd|100%"


def test_a_misspelling_gets_suggestions_and_no_substitute(graph):
    with pytest.raises(UnknownConcept, match="Did you mean: coffee_pot") as caught:
        graph.edges("cofee pot")
    assert caught.value.suggestions == ["coffee_pot"]
    for text in ("", "%", "\0", "' OR 1=1 --"):
        with pytest.raises(UnknownConcept):
            graph.edges(text)


def test_edges_run_both_ways_heaviest_first_in_pages(graph):
    assert [edge.weight for edge in graph.edges("coffee_pot").edges] == [4, 3, 2]
    page = graph.edges("coffee_pot", limit=1, offset=1)
    assert ([edge[:3] for edge in page.edges], page.total) == ([("lid", "PartOf", "coffee_pot")], 3)
    assert graph.edges("kitchen", "/r/atlocation", limit=1).total == 2
    with pytest.raises(BadInput, match="Choose from: AtLocation, IsA"):
        graph.edges("tea", "Eats")


@pytest.mark.parametrize("relations", ["UsedFor,PartOf", ["UsedFor", "part of"], ("used_for, /r/PartOf", "UsedFor")])
def test_edges_of_several_relations(graph, relations):
    page = graph.edges("coffee_pot", relations)
    assert ([edge.relation for edge in page.edges], page.total) == (["UsedFor", "PartOf"], 2)
    view = web_api_reply(graph, "coffee_pot", relations, limit=1)["view"]
    assert view["nextPage"] == "/c/en/coffee_pot?rel=/r/UsedFor,/r/PartOf&offset=1&limit=1"


@pytest.mark.parametrize(
    ("filters", "weights"),
    [
        ({"direction": "out"}, [4, 2]),
        ({"direction": "IN"}, [3]),
        ({"other": "Lids"}, [3]),
        ({"other": "coffee"}, [4]),
        ({"other": "lid", "direction": "out"}, []),
        ({"other": "lid", "direction": "in"}, [3]),
        ({"other": "coffee_pot"}, []),
        ({"min_weight": 3}, [4, 3]),
        ({"min_weight": 0}, [4, 3, 2]),
        ({"min_weight": 2.5, "direction": "out", "relation": ["UsedFor", "AtLocation"]}, [4]),
    ],
)
def test_edges_by_direction_other_end_and_weight(graph, filters, weights):
    assert [edge.weight for edge in graph.edges("coffee pot", **filters).edges] == weights
    page = graph.edges("coffee pot", limit=1, offset=1, **filters)
    assert ([edge.weight for edge in page.edges], page.total) == (weights[1:2], len(weights))


def test_the_command_takes_the_filters(cli, dump):
    cli("build-conceptnet", "--dump", dump(*KITCHEN), "--until", "graph")
    found = cli("graph", "edges", "drink", "--direction", "in", "--min-weight", 1, "--other", "teas")
    assert ([edge["start"] for edge in found["edges"]], found["total"]) == (["tea"], 1)
    assert "Choose from: both, out, in" in cli.error("graph", "edges", "drink", "--direction", "up")
    assert "--min-weight must be a number" in cli.error("graph", "edges", "drink", "--min-weight", "nan")
    assert "Did you mean: tea" in cli.error("graph", "edges", "drink", "--other", "tae")


def test_suggestions_are_found_only_when_they_are_read(graph, monkeypatch):
    searches = []
    search = fuzzy.near_spellings
    monkeypatch.setattr(fuzzy, "near_spellings", lambda *arguments: searches.append(1) or search(*arguments))
    with pytest.raises(UnknownConcept) as caught:
        graph.concept("kitchn")
    assert searches == []
    assert caught.value.suggestions == ["kitchen"]
    assert str(pickle.loads(pickle.dumps(caught.value))) == "'kitchn' is not in the graph. Did you mean: kitchen?"
    assert searches == [1]


def test_the_filter_for_suggestions_loses_no_near_spelling():
    words = ["".join(letters) for length in range(1, 8) for letters in product("abc", repeat=length)]
    for word in words[::37]:
        pieces = fuzzy.surviving_pieces(word)
        for near in fuzzy.near_spellings(word, words, limit=len(words)):
            assert any(piece in near for piece in pieces), (word, near)


def test_edges_convert_to_pandas_and_networkx(graph, monkeypatch):
    frame = graph.edges("tea").to_pandas()
    assert list(frame) == ["start", "relation", "end", "weight", "dataset", "surface_text"]
    assert frame[["end", "weight"]].to_numpy().tolist() == [["drink", 1], ["kitchen", 0.5]]
    assert graph.edges("tea", min_weight=9).to_pandas().shape == (0, 6)
    assert graph.to_pandas()["weight"].tolist() == [5, 4, 3, 2, 1, 1, 1, 0.5]
    network = graph.to_networkx()
    assert network.number_of_edges() == len(KITCHEN)
    assert network["lid"]["coffee_pot"]["PartOf"]["weight"] == 3
    assert not network.has_edge("coffee_pot", "lid")
    monkeypatch.setitem(sys.modules, "networkx", None)
    with pytest.raises(KbtoolsError, match="pip install networkx"):
        graph.to_networkx()


def test_a_limit_of_zero_gives_every_edge(graph):
    assert [edge.weight for edge in graph.edges("coffee_pot", limit=0).edges] == [4, 3, 2]
    reply = web_api_reply(graph, "coffee_pot", limit=0)
    assert (len(reply["edges"]), "view" in reply) == (3, False)


def test_one_graph_serves_many_threads(graph):
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: len(graph.edges("tea").edges), range(100))) == {2}


def test_paths_are_the_shortest_with_the_heaviest_first(graph):
    paths = [[edge[:3] for edge in path] for path in shortest_paths(graph, "lid", "drink")]
    assert paths == [[("lid", "PartOf", "coffee_pot"), ("coffee_pot", "UsedFor", "coffee"), ("coffee", "IsA", "drink")]]
    assert shortest_paths(graph, "lid", "drink", max_hops=2) == []
    assert shortest_paths(graph, "lid", "message") == []
    assert shortest_paths(graph, "lid", "lids") == [[]]


def test_linking_prefers_long_phrases_and_gives_offsets(graph):
    text = "The Coffee pots' lid, not tea's. Coffee. Pot!"
    found = [(mention.term, text[mention.start : mention.end]) for mention in link(graph, text)]
    assert found == [("coffee_pot", "Coffee pots"), ("lid", "lid"), ("tea", "tea"), ("coffee", "Coffee")]


@pytest.fixture
def spelled(workspace, write):
    """A graph of terms with punctuation, and of the base forms that ConceptNet keeps."""
    terms = """t-shirt shirt x-ray ray x-ray_machine farmer's_market farmer market c++ c c* covid-19 at&t net 5 12 email
    levi's café cafe_latte race feed stuff_animal animal fly_kite train_station drive_in vitamin_d down mouse sky ski
    batt bat ride farmer_ride"""
    build_conceptnet(
        workspace, triples=[write("t.tsv", "".join(f"{t}\tIsA\tthing\n" for t in terms.split()))], until="graph"
    )
    return Graph.open(workspace)


def test_look_ups_drop_only_what_does_not_change_the_meaning(spelled):
    meanings = {
        "T-shirts": "t-shirt",
        "t shirt": "t-shirt",
        "an X\u2011ray machine?": "x-ray_machine",
        "the farmer\u2019s markets": "farmer's_market",
        '"C++"': "c++",
        "e-mail": "email",
        "Café latte": "cafe_latte",
        "stuffed animals": "stuff_animal",
        "racing": "race",
        "/c/en/caf%C3%A9": "café",
        "https://api.conceptnet.io/c/en/farmer%27s_market/n": "farmer's_market",
        "%2Fc%2Fen%2Fc%2B%2B": "c++",
    }
    assert {text: spelled.concept(text).term for text in meanings} == meanings
    for text in ("C#", "c+", ".NET", "$5", "-5", "5%", "1-2"):
        with pytest.raises(UnknownConcept):
            spelled.concept(text)


def test_linking_reads_punctuated_and_inflected_terms(spelled):
    linked = {
        "An x-ray of a t-shirt from the farmer's market, with C++ and covid-19": (
            "x-ray t-shirt farmer's_market c++ covid-19"
        ),
        "C#, .NET, C*, C and AT&T": "c* c at&t",
        "The farmer's T shirts are Levi's.": "farmer t-shirt levi's",
        "racing, feeding a stuffed animal, flying kites": "race feed stuff_animal fly_kite",
        "vitamin D at the drive-in down by the trainstation": "vitamin_d drive_in train_station",
        "Down": "down",
        "a farmer riding": "farmer ride",
    }
    assert {text: " ".join(mention.term for mention in link(spelled, text)) for text in linked} == linked
    assert link(spelled, "Two T-shirts!") == [("t-shirt", 4, 12)]


def test_irregular_forms_find_their_lemma(spelled):
    assert [spelled.concept(word).term for word in ("rode", "batting", "mice", "skies")] == [
        "ride",
        "bat",
        "mouse",
        "sky",
    ]
    assert [mention.term for mention in link(spelled, "She rode, batting.")] == ["ride", "bat"]


def test_terms_that_exist_never_load_the_lemmatiser(spelled, monkeypatch):
    base_forms.cache_clear()
    monkeypatch.setitem(sys.modules, "simplemma", None)
    assert spelled.edges("The T-shirt").concept == "t-shirt"
    assert [mention.term for mention in link(spelled, "a farmer and his stuffed animals")] == ["farmer", "stuff_animal"]


def test_the_web_api_shape_pages(graph):
    view = web_api_reply(graph, "coffee pot", limit=1, offset=1)["view"]
    assert view["nextPage"] == "/c/en/coffee_pot?offset=2&limit=1"
    assert view["previousPage"] == view["firstPage"] == "/c/en/coffee_pot?offset=0&limit=1"
    assert "nextPage" not in web_api_reply(graph, "coffee pot", limit=1, offset=2)["view"]
    assert "view" not in web_api_reply(graph, "coffee pot")


def test_the_web_api_shape_has_the_keys_of_a_recorded_reply(cli, real_data):
    recorded = json.loads((real_data / "conceptnet" / "web-api-reply.json").read_text("utf-8"))
    cli("build-conceptnet", "--dump", real_data / "conceptnet" / "official-test-build-5.7.csv", "--until", "graph")
    reply = cli("graph", "edges", "test", "--format", "conceptnet", "--limit", 2, "--offset", 2)
    assert (reply.keys(), reply["view"].keys()) == (recorded.keys(), recorded["view"].keys())
    ours, theirs = reply["edges"][0], recorded["edges"][0]
    assert ours.keys() == theirs.keys()
    assert all(ours[part].keys() == theirs[part].keys() for part in ("start", "rel", "end"))


def test_exports_read_back_whole(cli, dump, tmp_path):
    cli("build-conceptnet", "--dump", dump(*KITCHEN), "--until", "graph")
    for name in ("edges.tsv", "edges.parquet"):
        assert cli("graph", "export", tmp_path / name)["edges"] == len(KITCHEN)
    assert "\t'=cmd|100%" in (tmp_path / "edges.tsv").read_text()  # a spreadsheet will not run it
    cli("build-conceptnet", "--triples", tmp_path / "edges.tsv", "--until", "graph")
    cli("graph", "export", tmp_path / "again.parquet")
    assert pyarrow.parquet.read_table(tmp_path / "again.parquet") == pyarrow.parquet.read_table(
        tmp_path / "edges.parquet"
    )
    assert ".parquet" in cli.error("graph", "export", tmp_path / "edges.xlsx")


def test_a_shared_graph_is_replaced_whole_and_other_tables_stay(workspace, dump, db, tmp_path, monkeypatch):
    engine = sql.create_engine(db, poolclass=sql.NullPool)
    with engine.begin() as connection:
        connection.exec_driver_sql("CREATE TABLE edges AS SELECT 7 AS mine")
    build_conceptnet(workspace, dump(*KITCHEN), until="graph", db=db)
    teammate = Graph.open(Workspace(tmp_path / "empty"), db)

    def fail(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(
            store.Tables,
            "create_indexes",
            lambda _, c: fail() if "team" in str(c.engine.url) or c.dialect.name != "sqlite" else None,
        )
        build_conceptnet(workspace, dump("tea IsA plant"), until="graph", db=db)
    assert teammate.edges("tea").total == 2
    build_conceptnet(workspace, dump("tea IsA leaf"), until="graph", db=db)
    assert [edge.end for edge in teammate.edges("tea").edges] == ["leaf"]
    with engine.connect() as connection:
        assert connection.exec_driver_sql("SELECT * FROM edges").all() == [(7,)]
        assert len(sql.inspect(connection).get_table_names()) == 6


def test_a_table_of_the_same_name_is_never_dropped(workspace, dump, db):
    with sql.create_engine(db, poolclass=sql.NullPool).begin() as connection:
        connection.exec_driver_sql("CREATE TABLE kbtools_edges AS SELECT 7 AS mine")
    with pytest.raises(BadInput, match="kbtools did not make"):
        build_conceptnet(workspace, dump(*KITCHEN), until="graph", db=db)


def test_passwords_reach_no_output_and_no_file(cli, dump, postgres):
    url = sql.make_url(postgres)
    wrong = url.set(password="wrong-secret").render_as_string(hide_password=False)
    addresses = [postgres, wrong, wrong.replace("wrong-secret", "wrong@secret"), "postgresql:/user:secret"]
    results = [
        cli.invoke("build-conceptnet", "--dump", dump(*KITCHEN), "--until", "graph", "--db", a) for a in addresses
    ]
    assert [result.exit_code for result in results] == [0, 1, 1, 1]
    written = b"".join(path.read_bytes() for path in cli.workspace.root.rglob("*") if path.is_file())
    for text in (written.decode("latin-1"), *(result.output for result in results)):
        assert url.password not in text
        assert "secret" not in text


def test_a_mistyped_sqlite_path_creates_no_file(cli, tmp_path):
    assert "holds no graph" in cli.error("graph", "edges", "tea", "--db", f"sqlite:///{tmp_path}/typo.sqlite")
    assert not (tmp_path / "typo.sqlite").exists()
