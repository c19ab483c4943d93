"""`graph add` and `graph remove`."""

import secrets
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kbtools
from kbtools import pipeline
from kbtools.conceptnet.database import TRIPLES_FILE
from kbtools.embeddings.lexicon import Lexicon
from kbtools.embeddings.space import current_embeddings
from kbtools.workspace import kinds
from kbtools.workspace.artifact import Recipe

PETS = ["dog IsA animal 2", "cat IsA animal", "dog Desires bone 3", "bone PartOf skeleton 0.5", "t_shirt IsA vitamin"]
OKAPI = "start,relation,end\nOkapi,IsA,animal\nokapi,SimilarTo,Giraffes\nokapi,ServicedAt,the north depot\n"


@pytest.fixture
def pets(workspace, dump):
    # By its path, because a `Workspace` object keeps `prune` from whatever it has opened.
    kbtools.build_conceptnet(workspace.root, dump(*PETS), until="graph")
    return workspace


@pytest.fixture
def edit(workspace, write):
    """Adds or removes rows that are written as "start,relation,end"."""

    def edit(action, *rows, **options):
        path = write(f"{secrets.token_hex(4)}.csv", "start,relation,end,weight\n" + "\n".join(rows))
        return getattr(kbtools, f"graph_{action}")(workspace.root, path, **options)

    return edit


def all_edges(workspace, db=None):
    graph = kbtools.Graph.open(workspace, db)
    return {edge for term in graph.terms() for edge in graph.edges(term, limit=0).edges}


def triples(workspace, db=None):
    return {" ".join(edge[:3]) for edge in all_edges(workspace, db)}


def test_an_edited_graph_equals_one_built_with_those_facts(pets, edit, dump, write, tmp_path):
    edit("add", "rex,IsA,dog,5", "rex,Chases,cat,0.1")
    edit("remove", "bone,PartOf,skeleton")
    result = edit("add", "rex,chases,bone")
    table = write("all.csv", "start,relation,end,weight\nrex,IsA,dog,5\nrex,Chases,cat,0.1\nrex,Chases,bone,1\n")
    built = kbtools.Workspace(tmp_path / "built")
    expected = kbtools.build_conceptnet(built, dump(*PETS[:3], PETS[4]), triples=table, until="graph")
    assert (result["nodes"], result["edges"]) == (expected["nodes"], expected["edges"]) == (7, 7)
    assert all_edges(pets) == all_edges(built)
    assert kbtools.Graph.open(pets).terms() == kbtools.Graph.open(built).terms()
    assert len({(each.require("conceptnet").path / TRIPLES_FILE).read_bytes() for each in (pets, built)}) == 1


def test_rows_that_change_nothing_are_counted_and_publish_nothing(pets, edit):
    before = pets.require("conceptnet").id
    result = edit("add", "Dog,is a,animal,9", "owl,IsA,owl", "owl,IsA,")
    assert (result["added"], result["artifact"]) == (0, before)
    assert result["skipped"] == {"already_in_graph": 1, "self_loop": 1, "empty_cell": 1}
    result = edit("remove", "animal,IsA,dog", "owl,Eats,mouse")
    assert (result["removed"], result["skipped"], result["artifact"]) == (0, {"not_in_graph": 2}, before)
    assert edit("add", "owl,IsA,bird,1", "owl,IsA,bird,4")["skipped"] == {"duplicate": 1}
    assert kbtools.Graph.open(pets).edges("owl").edges[0].weight == 4


@pytest.mark.parametrize(
    ("text", "term"),
    [
        ("A dog", "dog"),
        ("Dogs", "dog"),
        ("T-shirts", "t_shirt"),
        ("the north depot", "north_depot"),
        ("vitamin A", "vitamin_a"),
        ("CATS", "cat"),
        ("/c/en/dogs", "dogs"),
    ],
)
def test_a_cell_names_the_concept_that_it_means(pets, edit, text, term):
    edit("add", f"zebra,RelatedTo,{text}")
    assert [edge.end for edge in kbtools.Graph.open(pets).edges("zebra").edges] == [term]


def test_only_the_last_word_of_a_cell_is_inflected(pets, edit):
    edit("add", "zebra,CapableOf,see outside")
    edit("add", "strawberry,HasA,seed outside")
    assert [edge.end for edge in kbtools.Graph.open(pets).edges("strawberry").edges] == ["seed_outside"]


def test_a_plural_can_be_tied_to_its_own_singular(pets, edit):
    edit("add", "dogs,FormOf,dog")
    assert "dogs FormOf dog" in triples(pets)


def test_a_bare_term_removes_the_edges_of_all_its_senses(workspace, dump, edit):
    edges = "bat/n IsA animal/n", "bat/v IsA animal", "bat/v IsA action", "bath IsA animal"
    kbtools.build_conceptnet(workspace, dump(*edges), keep_senses=True, until="graph")
    assert edit("remove", "/c/en/bat/n,IsA,action")["removed"] == 0
    assert edit("remove", "bat,IsA,animal")["removed"] == 2
    kbtools.build_conceptnet(workspace, dump(*edges), until="graph")
    assert triples(workspace) == {"bat IsA action", "bath IsA animal"}


def test_a_rebuild_keeps_the_edits_past_its_filters_until_they_are_dropped(cli, pets, edit, dump):
    edit("add", "rex,Chases,cat,0.1", "rex,IsA,cat")
    edit("remove", "dog,IsA,animal", "rex,IsA,cat", "dog,Desires,bone")
    edit("add", "dog,Desires,bone,7")
    assert len(cli("prune", "--yes")["deleted"]) == 2
    build = "build-conceptnet", "--dump", dump(*PETS[:3], "owl IsA animal"), "--min-weight", 1, "--until", "graph"
    assert cli(*build)["edits"] == {"added": 2, "removed": 3}
    expected = {("rex", "Chases", "cat", 0.1), ("dog", "Desires", "bone", 7), ("cat", "IsA", "animal", 1)}
    assert {edge[:4] for edge in all_edges(pets)} == expected | {("owl", "IsA", "animal", 1)}
    assert "--dump" in cli.error("build-conceptnet", "--drop-edits")
    cli(*build, "--drop-edits")
    assert triples(pets) == {"dog IsA animal", "cat IsA animal", "dog Desires bone", "owl IsA animal"}


def test_edits_follow_a_change_of_the_first_language(pets, edit, dump):
    edit("add", "/c/fr/chien,Synonym,dog")
    kbtools.build_conceptnet(pets, dump("/c/fr/chat Synonym cat"), languages="fr,en", until="graph")
    assert triples(pets) == {"chat Synonym /c/en/cat", "chien Synonym /c/en/dog"}


def test_no_edit_is_lost_to_another_edit_or_to_a_build_under_way(pets, edit, dump, monkeypatch):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda name: edit("add", f"{name},IsA,dog"), ["rex", "fido", "spot"]))
    build_graph = pipeline.build_graph

    def edit_meanwhile(*arguments):
        edit("add", "lassie,IsA,dog")
        return build_graph(*arguments)

    monkeypatch.setattr(pipeline, "build_graph", edit_meanwhile)
    assert kbtools.build_conceptnet(pets, dump("owl IsA bird"), until="graph")["edges"] == 5
    assert triples(pets) == {"owl IsA bird", *(f"{name} IsA dog" for name in ("rex", "fido", "spot", "lassie"))}


def test_prune_keeps_the_label_vectors_that_an_edited_graph_will_reuse(cli, pets, edit):
    def index_labels():
        workspace = kbtools.Workspace(pets.root)
        recipe = Recipe(kinds.LABEL_INDEX, inputs={"graph": workspace.require("conceptnet")})
        return workspace.publish(recipe, lambda stage: {}).id

    first = index_labels()
    for name in ("rex", "fido"):
        edit("add", f"{name},IsA,dog")
    assert first in [each["artifact"] for each in cli("prune", "--yes")["kept_unless_named"]]
    index_labels()
    assert first in [each["artifact"] for each in cli("prune", "--yes")["deleted"]]


def test_a_refused_edit_leaves_the_graph(cli, pets, write, tmp_path):
    before = all_edges(pets)
    assert "line 3" in cli.error("graph", "add", write("bad.csv", "start,relation,end\na,IsA,b\nc,IsA,d,e\n"))
    cli("graph", "export", tmp_path / "all.csv")
    assert "every edge" in cli.error("graph", "remove", tmp_path / "all.csv")
    assert all_edges(pets) == before


def test_a_database_follows_only_its_own_workspace(workspace, dump, edit, db, write, tmp_path):
    kbtools.build_conceptnet(workspace, dump(*PETS), until="graph", db=db)
    edit("add", "rex,IsA,dog", "a\\N,IsA,\\.")
    assert edit("remove", "cat,IsA,animal", db=db)["edges"] == 6
    assert all_edges(None, db) == all_edges(workspace)
    other = tmp_path / "other"
    kbtools.build_conceptnet(other, dump(*PETS), until="graph")
    with pytest.raises(kbtools.KbtoolsError, match="someone else's edits"):
        kbtools.graph_add(other, write("other.csv", "owl,IsA,bird"), db=db)
    with pytest.raises(kbtools.KbtoolsError, match="workspace that built it"):
        kbtools.graph_add(tmp_path / "empty", tmp_path / "other.csv", db=db)
    assert "rex IsA dog" in triples(None, db)
    assert "owl IsA bird" not in triples(other)


def test_new_concepts_are_found_at_once_and_old_ones_keep_their_vectors(cli, trained, write):
    before = kbtools.ConceptSpace.open(trained)
    answer = cli("ask", "giraffe-5", "What does this animal eat?")
    result = cli("graph", "add", write("okapi.csv", OKAPI))
    assert (result["added"], result["nodes"]) == (3, len(before.vectors) + 2)
    space = kbtools.ConceptSpace.open(trained)
    for term in before.graph.terms():
        assert (space.vector(term) == before.vector(term)).all()
    old_scores = dict(before.predict("zebra", "AtLocation", limit=3))
    assert {term: dict(space.predict("zebra", "AtLocation"))[term] for term in old_scores} == pytest.approx(
        old_scores,
        abs=0.1,  # the new edges change the paths a little
    )

    assert {"giraffe", "north_depot"} <= dict(space.similar("okapi", 5)).keys()
    assert "okapi" in dict(space.similar("giraffe"))
    assert space.similar("north depot")[0].term == "okapi"
    assert [each.term for each in space.graph.link("An okapi at the north depot")] == ["okapi", "north_depot"]
    assert cli("retrieve", "Where is an okapi serviced?")["facts"][0]["text"] == "Okapi is serviced at north depot."
    vectors, _ = Lexicon(current_embeddings(trained), 0).vectors(["okapi"])
    assert vectors[0] == pytest.approx(space.encode(["okapi"])[0], abs=1e-6)

    assert cli("ask", "giraffe-5", "What does this animal eat?") == answer
    assert trained.require("run", "demo").find("embeddings").id == before.embeddings.id
    assert cli("build-conceptnet")["artifact"] == result["artifact"]


def test_search_stays_exact_through_edits_and_pruning(cli, trained, edit):
    space = kbtools.ConceptSpace.open(trained.root)
    nearest = [term for term, _ in space.similar("giraffe", 4)]
    rows = {",".join(edge[:3]) for term in nearest for edge in space.graph.edges(term, limit=0).edges}
    edit("add", "okapi,SimilarTo,giraffe", "quagga,SimilarTo,okapi", "zorb,MadeOf,plasticine")
    edit("remove", *rows, "zorb,MadeOf,plasticine")
    edit("add", "bongo,IsA,okapi")
    assert sum(each["artifact"].startswith("embeddings/") for each in cli("prune", "--yes")["deleted"]) == 1
    assert cli("status", "--verify")["problems"] == []
    space = kbtools.ConceptSpace.open(trained)
    terms = space.graph.terms()
    assert not {"zorb", *nearest} & set(terms)
    vectors = space.encode(terms)
    for term in ("giraffe", "quagga", "bongo"):
        expected = [terms[row] for row in np.argsort(-vectors @ vectors[terms.index(term)])[1:4]]
        assert [each.term for each in space.similar(term, 3)] == expected


def test_an_edit_shares_the_vectors_on_disk_and_can_be_restored(cli, trained, edit):
    before = trained.require("conceptnet")
    edges = all_edges(trained)
    edit("add", "okapi,IsA,animal")
    shared = current_embeddings(trained).path / "concepts.base.npy"
    assert shared.samefile(before.input("embeddings").path / "concepts.npy")
    cli("restore", before.id)
    assert all_edges(trained) == edges


def test_embeddings_that_were_edited_can_be_indexed(workspace, dump, edit):
    kbtools.build_conceptnet(workspace, dump(*PETS), until="embeddings", dim=8, epochs=1, scorer="rotate")
    edit("add", "rex,LooksLike,skeleton")
    kbtools.build_conceptnet(workspace)
    assert kbtools.ConceptSpace.open(workspace).similar("rex")[0].term == "skeleton"
