"""`graph subgraph`: the concepts and edges between two texts."""

import json
from itertools import product

import networkx
import numpy as np
import pytest

from kbtools.conceptnet import schema_graph
from kbtools.conceptnet.adjacency import Adjacency
from kbtools.conceptnet.graph import Graph
from kbtools.errors import BadInput, KbtoolsError
from kbtools.pipeline import build_conceptnet

SAVANNA = [
    "zebra IsA herbivore 6",
    "herbivore Desires grass 5",
    "zebra AtLocation savanna 4",
    "grass AtLocation savanna 3",
    "herbivore AtLocation savanna 2",
    "zebra HasA stripe",
    "eat RelatedTo stripe",
    "eat RelatedTo food",
    "food RelatedTo plant",
    "grass IsA plant",
    "moon IsA satellite",
]
QUESTION = "What do zebras eat?"


@pytest.fixture(params=["workspace", "postgres"])
def graph(request, workspace, dump):
    db = request.getfixturevalue("postgres") if request.param == "postgres" else None
    build_conceptnet(workspace, dump(*SAVANNA), until="graph", db=db)
    return Graph.open(workspace, db)


def test_it_holds_the_connecting_concepts_and_every_edge_among_them(graph):
    subgraph = graph.subgraph(QUESTION, "Grass")
    assert (subgraph.from_concepts, subgraph.to_concepts) == (["zebra", "eat"], ["grass"])
    assert subgraph.concepts == ["zebra", "eat", "grass", "herbivore", "savanna"]
    assert subgraph.edges == graph.edges_by_id(range(5))
    assert set(subgraph.to_networkx()) == set(subgraph.concepts)


def test_hops_relations_and_all_pairs_change_what_connects(graph):
    def connecting(**options):
        return set(graph.subgraph(QUESTION, "grass", **options).concepts[3:])

    assert connecting(hops=1) == set()
    assert connecting(hops=3) == {"herbivore", "savanna", "food", "plant"}
    assert connecting(all_pairs=True) == {"herbivore", "savanna", "stripe"}
    assert connecting(relation="AtLocation") == {"savanna"}
    assert connecting() == {"herbivore", "savanna"}
    with pytest.raises(BadInput, match="from 1 to 4"):
        connecting(hops=5)


def test_sides_may_be_uris_lists_or_no_concept_at_all(graph):
    assert graph.subgraph(["/c/en/zebra/n", "/c/en/unicorn", "eating"], "/c/en/grass") == graph.subgraph(
        QUESTION, "grass"
    )
    assert graph.subgraph("zebra", "a zebra").concepts == ["zebra"]
    assert graph.subgraph("zebra", "moon").edges == []
    assert graph.subgraph("", "xyzzy\0").summary() == {
        "from_concepts": [],
        "to_concepts": [],
        "concepts": [],
        "edges": [],
    }


def test_a_word_stands_for_all_its_senses(workspace, dump):
    build_conceptnet(
        workspace, dump("bat/n IsA mammal", "cat/n IsA mammal", "bat/v IsA hit"), keep_senses=True, until="graph"
    )
    assert set(Graph.open(workspace).subgraph("bats", "cat").concepts) == {"bat/n", "bat/v", "cat/n", "mammal"}


@pytest.mark.parametrize("hops", [1, 2, 3, 4])
def test_it_agrees_with_listing_every_simple_path(hops):
    rng = np.random.default_rng(hops)
    for _ in range(40):
        triples = rng.integers(0, [25, 3, 25], (40, 3), np.int32)
        triples = triples[triples[:, 0] != triples[:, 2]]
        network = networkx.Graph(triples[:, ::2].tolist())
        sources, targets = (set(rng.choice(list(network), size).tolist()) for size in (3, 2))
        ends = sources | targets
        paths = (path for pair in product(sources, targets) for path in networkx.all_simple_paths(network, *pair, hops))
        inside = sorted({concept for path in paths if ends.isdisjoint(path[1:-1]) for concept in path[1:-1]})
        adjacency = Adjacency(triples)
        assert adjacency.between(sources, targets, hops) == inside
        concepts = [*ends, *inside]
        among = np.flatnonzero(np.isin(triples[:, ::2], concepts).all(1))
        assert adjacency.edges_among(concepts).tolist() == among.tolist()


def test_a_shared_graph_that_is_replaced_is_read_again(workspace, dump, tmp_path, monkeypatch):
    db = f"sqlite:///{tmp_path}/team.sqlite"
    build_conceptnet(workspace, dump(*SAVANNA), until="graph", db=db)
    graph = Graph.open(db=db)
    monkeypatch.setattr(schema_graph, "PAIRS_PER_BATCH", 1)
    unfinished = graph.subgraphs([("zebra", "grass")] * 2)
    assert "savanna" in next(unfinished).concepts
    build_conceptnet(workspace, dump("zebra Desires hay", "hay MadeOf grass"), until="graph", db=db)
    assert graph.subgraph("zebra", "grass").concepts == ["zebra", "grass", "hay"]
    with pytest.raises(KbtoolsError, match="replaced"):
        next(unfinished)


def test_a_batch_gives_what_single_calls_do(cli, dump, write, tmp_path, monkeypatch):
    cli("build-conceptnet", "--dump", dump(*SAVANNA), "--until", "graph")
    monkeypatch.setattr(schema_graph, "PAIRS_PER_BATCH", 2)
    monkeypatch.setattr(schema_graph, "MAX_PENDING_EDGES", 3)
    pairs = [{"id": 7, "from": QUESTION, "to": "grass"}, {"from": "food", "to": "grass"}, {"from": "zebra", "to": 2}]
    source = write("pairs.jsonl", "\ufeff" + "\r\n\r\n".join(map(json.dumps, pairs)))
    output = tmp_path / "subgraphs.jsonl"
    result = cli("graph", "subgraph", "--input", source, "--output", output)
    assert result == {"file": str(output), "subgraphs": 3, "concepts": 9, "edges": 7, "unlinked": 1}
    singles = [pair | cli("graph", "subgraph", "--from", pair["from"], "--to", pair["to"]) for pair in pairs]
    assert [json.loads(line) for line in output.read_text().splitlines()] == singles


def test_a_bad_batch_names_its_line_and_loses_nothing(cli, dump, write, tmp_path):
    cli("build-conceptnet", "--dump", dump(*SAVANNA), "--until", "graph")
    source = write("pairs.jsonl", '{"from": "zebra", "to": "grass"}\n{"from": "zebra", "answer": "grass"}\n')
    output = tmp_path / "subgraphs.jsonl"
    assert 'line 2: "to" must be a text' in cli.error("graph", "subgraph", "--input", source, "--output", output)
    assert not output.exists()
    assert "already exists" in cli.error("graph", "subgraph", "--input", source, "--output", source)
    assert cli.invoke("graph", "subgraph", "--from", "zebra").exit_code == 2
