"""The vectors that join the graph's embeddings with a text encoder's. A tiny random BERT is the encoder."""

import shutil

import huggingface_hub
import numpy as np
import pytest
from gensim.models import KeyedVectors

import kbtools
from indexes.vectors import l2_normalize
from kbtools.embeddings import relatedness, smoothing, text_vectors
from kbtools.embeddings.sentence_encoder import SentenceEncoder
from kbtools.embeddings.smoothing import Smoother
from kbtools.embeddings.word_links import link_phrases
from kbtools.runtime.pretrained import pin


@pytest.fixture(scope="module")
def joined_once(demo_result, tiny_encoder, tmp_path_factory):
    root = shutil.copytree(demo_result["workspace"], tmp_path_factory.mktemp("joined") / "workspace")
    kbtools.build_conceptnet(root, encoder=str(tiny_encoder))
    return root


@pytest.fixture
def joined(joined_once, workspace):
    """The test's workspace, holding the demo's graph with text vectors."""
    shutil.copytree(joined_once, workspace.root)
    return workspace


@pytest.fixture
def encoded(monkeypatch):
    """Lists the phrases that the text encoder is given."""
    phrases = []
    encode_phrases = SentenceEncoder.encode_phrases

    def record(self, texts):
        vectors = encode_phrases(self, texts)
        phrases.extend(texts)
        return vectors

    monkeypatch.setattr(SentenceEncoder, "encode_phrases", record)
    return phrases


def test_phrases_encoded_without_padding_get_the_same_vectors(tiny_encoder):
    encoder = text_vectors.load_encoder(pin(str(tiny_encoder)), kbtools.Runtime("cpu", "fp32"))
    phrases = ["a tall giraffe", "owl", "zzz", "", "panda bamboo", "cat " * 200, "zebra"]
    np.testing.assert_allclose(encoder.encode_phrases(phrases), encoder.encode(phrases), atol=1e-5)


def test_smoothing_in_chunks_matches_the_plain_equation(monkeypatch):
    monkeypatch.setattr(smoothing, "CHUNK_EDGES", 5)
    rng = np.random.default_rng(0)
    triples = rng.integers([12, 2, 12], size=(40, 3))
    vectors = rng.normal(size=(12, 4)).astype(np.float32)
    centred = l2_normalize(vectors - vectors.mean(0))
    degrees = np.bincount(triples[:, ::2].ravel())
    sums = np.zeros_like(centred)
    for start, _, end in triples:
        sums[start] += centred[end] / degrees[end] ** 0.25
        sums[end] += centred[start] / degrees[start] ** 0.25
    smoothed = np.concatenate(list(Smoother(triples, 12).smooth(vectors, np.arange(12))))
    np.testing.assert_allclose(smoothed, l2_normalize(centred + l2_normalize(sums)), atol=1e-5)


def test_where_faiss_clashes_with_torch_similar_searches_in_a_worker(trained, monkeypatch):
    expected = kbtools.ConceptSpace.open(trained).similar("giraffe")
    monkeypatch.setattr("kbtools.embeddings.space.FAISS_CLASHES_WITH_TORCH", True)
    monkeypatch.delattr("indexes.vectors.VectorIndex.open")  # in this process only
    assert kbtools.ConceptSpace.open(trained).similar("giraffe") == expected


def test_similar_relatedness_and_export_share_the_joined_vectors(cli, joined, demo_result, encoded, tmp_path):
    plain = kbtools.ConceptSpace.open(demo_result["workspace"])
    space = kbtools.ConceptSpace.open(joined)
    similar = cli("graph", "similar", "giraffe")
    scores = {each["term"]: each["score"] for each in similar["concepts"]}
    assert "note" not in similar
    for term, score in scores.items():
        assert space.relatedness("Giraffes", f"/c/en/{term}") == pytest.approx(score, abs=1e-5)
        assert plain.relatedness("giraffe", term) != pytest.approx(score, abs=1e-5)
    assert space.relatedness("giraffe", "zebra") > space.relatedness("giraffe", "kitchen")
    assert encoded == []

    cli("graph", "export", tmp_path / "joined.txt")
    loaded = KeyedVectors.load_word2vec_format(tmp_path / "joined.txt")
    assert dict(loaded.most_similar("giraffe")) == pytest.approx(scores, abs=1e-3)
    cli("graph", "export", tmp_path / "graph.bin", "--graph-vectors")
    loaded = KeyedVectors.load_word2vec_format(tmp_path / "graph.bin", binary=True)
    assert (loaded["giraffe"] == space.vector("giraffe")).all()
    assert (plain.vector("giraffe") == space.vector("giraffe")).all()
    with pytest.raises(kbtools.UnknownConcept):
        space.vector("qwzx")


def test_retrieval_reads_the_graphs_own_vectors(joined, demo_result):
    found = [
        kbtools.KnowledgeBase(joined, each.require("conceptnet"), None).retrieve("What do giraffes eat?").facts
        for each in (joined, kbtools.Workspace(demo_result["workspace"]))
    ]
    assert found[0] == found[1] != []


def test_a_phrase_outside_the_graph_is_encoded(cli, joined, encoded):
    result = cli("graph", "relatedness", "/c/en/baby_giraffe", "giraffe")
    assert encoded == ["baby giraffe"]
    assert result["unknown"] == ["/c/en/baby_giraffe"]
    space = kbtools.ConceptSpace.open(joined)
    assert result["relatedness"] > space.relatedness("baby giraffe", "kitchen") + 0.2
    assert space.relatedness("qwzx", "QWZX") == pytest.approx(1)
    assert np.isfinite(space.encode(["", " ", "/c/en", "\0", "\ud800", "?!"])).all()


def test_the_text_projection_reaches_what_its_sample_shows_and_keeps_the_prior_elsewhere():
    inputs = np.tile(np.eye(100)[:1], (100, 1))
    projection = relatedness._fit_projection(inputs, np.full((100, 1), 5.0), np.full((100, 1), 2.0))
    assert projection[:2, 0] == pytest.approx([5, 2], abs=0.05)


def test_a_rare_word_leans_on_its_root(workspace, dump):
    kbtools.build_conceptnet(workspace, dump("feather IsA thing", "taste IsA sense", "cat IsA thing"), until="graph")
    graph = kbtools.Graph.open(workspace)
    linked = link_phrases(graph, ["featherless", "defeather", "tasty cats", "catapult", "the"])
    assert [graph.terms(ids) for ids in linked] == [["feather"], ["feather"], ["taste", "cat"], [], []]


def test_without_text_vectors_it_says_so(cli, trained):
    result = cli("graph", "relatedness", "giraffe", "zebra")
    vectors = l2_normalize([kbtools.ConceptSpace.open(trained).vector(term) for term in ("giraffe", "zebra")])
    assert result["relatedness"] == pytest.approx(vectors[0] @ vectors[1])
    assert "graph's vectors alone" in result["note"] == cli("graph", "similar", "giraffe")["note"]
    assert cli("graph", "relatedness", "giraffe", "qwzx")["relatedness"] == 0


def test_with_no_network_a_build_keeps_the_index_that_it_has(cli, joined, demo_result, monkeypatch, tmp_path):
    def offline(url):
        raise ConnectionError("No network.")

    monkeypatch.delenv("KBTOOLS_TEXT_ENCODER")
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *arguments: None)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", offline)
    with_text = joined.require("conceptnet").id
    assert cli("build-conceptnet")["artifact"] == with_text
    without_text = kbtools.Workspace(demo_result["workspace"]).require("conceptnet").id
    cli("restore", without_text)
    result = cli.invoke("build-conceptnet")
    assert "could not be fetched (No network.)" in result.stderr
    assert "graph's vectors alone" in result.stderr
    assert (result.exit_code, joined.require("conceptnet").id) == (0, without_text)
    assert "no such folder" in cli.error("build-conceptnet", "--encoder", tmp_path / "absent")


def test_encoding_resumes_and_no_term_is_encoded_twice(workspace, dump, tiny_encoder, encoded, monkeypatch):
    def build(*edges):
        kbtools.build_conceptnet(workspace, dump(*edges), until="graph")
        graph = workspace.require("conceptnet")
        artifact = text_vectors.build_text_vectors(workspace, graph, pin(str(tiny_encoder)), runtime)
        return kbtools.Graph.of(graph).terms(), np.load(artifact.path / text_vectors.TEXT_VECTORS)

    def load_until_interrupted(*arguments):
        if len(encoded) == 4:
            raise KeyboardInterrupt
        return load_encoder(*arguments)

    runtime = kbtools.Runtime("cpu", "fp32")
    load_encoder = text_vectors.load_encoder
    monkeypatch.setattr(text_vectors, "SHARD_TERMS", 2)
    edges = ["dog IsA animal", "cat IsA animal", "owl IsA bird"]
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(text_vectors, "load_encoder", load_until_interrupted)
        build(*edges)
    build(*edges)
    terms, vectors = build(*edges[1:], "panda IsA bird", "panda Desires bamboo")
    assert sorted(encoded) == sorted({"dog", *terms})
    np.testing.assert_allclose(vectors, load_encoder(pin(str(tiny_encoder)), runtime).encode(terms), atol=1e-3)


def test_an_added_concept_gets_its_vector_from_its_edges_and_its_text(joined, write, encoded):
    before = kbtools.ConceptSpace.open(joined)
    kbtools.graph_add(joined, write("new.csv", "zebra crossing,SimilarTo,kitchen\nqwzx,SimilarTo,kitchen\n"))
    space = kbtools.ConceptSpace.open(joined)
    assert space.relatedness("qwzx", "kitchen") > 0.5
    assert space.relatedness("zebra crossing", "zebra") > space.relatedness("qwzx", "zebra") + 0.1
    assert "qwzx" in dict(space.similar("kitchen", 20))
    assert space.relatedness("owl", "zebra") == before.relatedness("owl", "zebra")
    assert sorted(encoded) == ["qwzx", "zebra crossing"]


def test_related_takes_weighted_terms_and_a_prefix(trained, write):
    kbtools.graph_add(trained, write("new.csv", "/c/fr/girafe,Synonym,giraffe\n/c/fr/cuisine,Synonym,kitchen\n"))
    space = kbtools.ConceptSpace.open(trained)
    terms = space.graph.terms()
    owl, kitchen = space.encode(["owl", "kitchen"])
    cosines = space.encode(terms) @ l2_normalize(owl - 0.5 * kitchen)
    expected = {terms[row]: cosines[row] for row in np.argsort(-cosines)[:5]}
    assert dict(space.related({"/c/en/owl": 1, "kitchen": -0.5}, 5)) == pytest.approx(expected, abs=1e-5)

    def related(prefix):
        return [term for term, _ in space.related("giraffe", 3, prefix)]

    assert related(None)[:2] == ["giraffe", "/c/fr/girafe"]
    assert related("/c/en/") == [term for term, _ in space.related("giraffe", 4) if term != "/c/fr/girafe"]
    assert related("/c/fr") == ["/c/fr/girafe", "/c/fr/cuisine"]
    assert related("/c/en/owl") == ["owl"]
    assert related("/c/e") == related("/c/de") == space.related("qwzx") == []
