from collections import Counter

import numpy as np
import pytest
import torch
from gensim.models import KeyedVectors
from torch.testing import assert_close

from indexes.vectors import l2_normalize
from kbtools.embeddings import graph_scores, pipeline, ranking
from kbtools.embeddings.benchmark import kge_train
from kbtools.embeddings.config import KgeConfig
from kbtools.embeddings.lexicon import Lexicon
from kbtools.embeddings.ranking import LinkModel, LinkRanking, hold_out
from kbtools.embeddings.scorers import SCORERS
from kbtools.embeddings.smoothing import Smoother
from kbtools.embeddings.space import ConceptSpace, current_embeddings
from kbtools.embeddings.task import KgeTask
from kbtools.embeddings.word_vectors import read_word_vectors
from kbtools.errors import BadInput
from kbtools.pipeline import build_conceptnet


def as_complex(vectors):
    return torch.complex(*vectors.chunk(2, -1))


PLAIN_SCORES = {
    "complex": lambda h, r, t: (as_complex(h) * as_complex(r) * as_complex(t).conj()).real.sum(-1),
    "distmult": lambda h, r, t: (h * r * t).sum(-1),
    "transe": lambda h, r, t: -(h + r - t).square().sum(-1) / 2,
    "rotate": lambda h, r, t: -(as_complex(h) * torch.exp(1j * r) - as_complex(t)).abs().square().sum(-1) / 2,
}


@pytest.mark.parametrize("for_ranking", [False, True])
@pytest.mark.parametrize("name", SCORERS)
def test_the_fused_loss_matches_the_plain_equations(name, for_ranking):
    torch.manual_seed(0)
    task = KgeTask(KgeConfig(name, dim=8, for_ranking=for_ranking), num_concepts=1, num_relations=3)
    anchors, negatives = (torch.randn(rows, 8, requires_grad=True) for rows in (10, 7))
    relations = torch.tensor([0, 2, 1, 1, 0])
    moves, targets = task.relations[torch.cat([relations, relations + 3])], anchors.roll(5, 0)
    own = [targets[:, None], anchors[:, None]][: 1 + for_ranking]
    scores = PLAIN_SCORES[name](anchors[:, None], moves[:, None], torch.cat([*own, negatives.expand(10, -1, -1)], 1))
    penalised = [anchors, targets] + [moves] * (name in ("complex", "distmult"))
    cubes = sum((as_complex(each) if SCORERS[name].is_complex else each).abs().pow(3).sum() for each in penalised)
    plain = (-scores.log_softmax(1)[:, 0].sum() + task.config.regularisation * cubes) / 10
    fused = task.loss(task, anchors, relations, negatives)
    assert_close(fused, plain)
    inputs = anchors, negatives, task.relations
    assert_close(torch.autograd.grad(fused, inputs), torch.autograd.grad(plain, inputs))


@pytest.mark.parametrize("name", SCORERS)
def test_relation_prediction_adds_a_softmax_over_the_relations(name):
    torch.manual_seed(0)
    plain, task = (KgeTask(KgeConfig(name, dim=8, for_ranking=True, relation_prediction=w), 1, 3) for w in (0, 0.5))
    task.relations = plain.relations
    anchors = torch.randn(6, 8)
    inputs = anchors, torch.tensor([0, 2, 1]), torch.randn(4, 8)
    scores = PLAIN_SCORES[name](anchors[:, None], task.relations, anchors.roll(3, 0)[:, None])
    expected = torch.nn.functional.cross_entropy(scores, torch.tensor([0, 2, 1, 3, 5, 4]))
    assert_close(task.loss(task, *inputs) - plain.loss(plain, *inputs), 0.5 * expected)


def test_the_text_start_is_smoothed_over_training_edges_only(workspace, dump, tiny_encoder, monkeypatch):
    smoothed_over = []
    monkeypatch.setattr(pipeline, "HELD_OUT_FRACTION", 0.2)
    monkeypatch.setattr(pipeline, "Smoother", lambda *given: smoothed_over.append(given[0]) or Smoother(*given))
    words = ["owl", "cat", "dog", "panda", "zebra", "giraffe", "lion", "horse"]
    path = dump(*(f"{word} IsA {words[at - step]}" for at, word in enumerate(words) for step in (1, 2)))
    options = {"until": "embeddings", "dim": 32, "epochs": 1, "learning_rate": 0, "text_init": True}
    result = build_conceptnet(workspace, path, encoder=str(tiny_encoder), **options)
    [triples] = smoothed_over
    assert len(triples) == 16 - result["embeddings"]["held_out_edges"] < 16
    [text] = (workspace.artifacts / "text-vectors").glob("*/vectors.npy")
    [expected] = Smoother(triples, 8).smooth(np.load(text), np.arange(8))
    expected = l2_normalize(expected - expected.mean(0))
    vectors = l2_normalize(ConceptSpace.open(workspace).vectors)
    np.testing.assert_allclose(vectors @ vectors.T, expected @ expected.T, atol=0.02)
    with pytest.raises(BadInput, match="needs a text encoder"):
        build_conceptnet(workspace, path, encoder="none", **options)


def test_settings_that_are_off_leave_the_recipe_as_it_was():
    assert not {"text_init", "relation_prediction"} & KgeConfig().recipe_settings().keys()
    assert KgeConfig(relation_prediction=0.5).recipe_settings()["relation_prediction"] == 0.5


def test_predictions_mark_the_known_edges_or_leave_them_out(cli, workspace, dump):
    edges = "dog IsA pet", "dog IsA animal", "cat IsA pet", "wolf SimilarTo dog", "dog SimilarTo fox"
    build_conceptnet(workspace, dump(*edges), dim=8, epochs=1, until="embeddings")

    def predict(*arguments):
        return {each["term"]: each["known"] for each in cli("graph", "predict", *arguments)["concepts"]}

    assert predict("dog", "IsA") == {"pet": True, "animal": True, "cat": False, "wolf": False, "fox": False}
    assert list(predict("dog", "IsA", "--new")) == [term for term, known in predict("dog", "IsA").items() if not known]
    assert predict("pet", "IsA", "--reverse", "--new").keys() == {"animal", "wolf", "fox"}
    assert predict("dog", "SimilarTo", "--new").keys() == {"pet", "animal", "cat"}


def test_the_loss_compiles_as_one_graph():
    task = KgeTask(KgeConfig(dim=8, relation_prediction=0.5), num_concepts=1, num_relations=2)
    inputs = task, torch.randn(6, 8, requires_grad=True), torch.tensor([0, 1, 1]), torch.randn(5, 8, requires_grad=True)
    compiled = torch.compile(task.loss, fullgraph=True, backend="aot_eager")
    assert_close(*(torch.autograd.grad(loss(*inputs), inputs[1]) for loss in (compiled, task.loss)))


def test_a_step_changes_only_the_rows_it_gathered():
    task = KgeTask(KgeConfig(dim=4), num_concepts=6, num_relations=1)
    before, optimizer = task.concepts.weight.clone(), task.optimizers()[0]
    task({"triples": torch.tensor([[0, 0, 2]]), "negatives": torch.tensor([5])})["loss"].backward()
    optimizer.step()
    assert (task.concepts.weight != before).any(1).tolist() == [True, False, True, False, False, True]


@pytest.mark.parametrize("name", SCORERS)
def test_chunked_ranking_matches_a_plain_filtered_one(name, monkeypatch):
    monkeypatch.setattr(ranking, "CANDIDATE_BATCH_SIZE", 7)
    monkeypatch.setattr(ranking, "QUERY_BATCH_SIZE", 9)
    torch.manual_seed(0)
    known = np.random.default_rng(0).integers([30, 2, 30], size=(200, 3))
    task = KgeTask(KgeConfig(name, dim=6, for_ranking=True), 30, 2)
    model = LinkModel(task.scorer, torch.randn(30, 6), task.relations.detach(), torch.randn(30))
    facts = {(h, r, t) for h, r, t in known.tolist()} | {(t, r + 2, h) for h, r, t in known.tolist()}
    ranks = []
    for h, r, t in known[:20].tolist() + (known[:20, ::-1] + np.array([0, 2, 0])).tolist():
        scores = PLAIN_SCORES[name](model.concepts[h], model.relations[r], model.concepts) + model.priors
        ranks.append(1 + sum(scores[other] > scores[t] for other in range(30) if (h, r, other) not in facts))
    metrics = LinkRanking(known[:20], known, 2).metrics(model)
    assert metrics["mrr"] == pytest.approx(np.mean(1 / np.array(ranks, float)))
    assert metrics["hits_at_3"] == pytest.approx(np.mean(np.array(ranks) <= 3))


def test_equal_scores_earn_the_middle_rank():
    triples = np.array([[0, 0, 1]])
    model = LinkModel(SCORERS["distmult"], torch.ones(11, 4), torch.ones(2, 4), torch.zeros(11))
    assert LinkRanking(triples, triples, 1).metrics(model)["mrr"] == pytest.approx(1 / 6)


def test_no_held_out_pair_is_seen_in_training_in_either_direction():
    triples = np.random.default_rng(0).integers([60, 3, 60], size=(200, 3))
    triples = np.concatenate([triples, triples[:100, ::-1]])
    held_out = hold_out(triples, 60, 40, seed=0)
    training, testing = (
        {frozenset(row) for row in part[:, ::2].tolist()} for part in (triples[~held_out], triples[held_out])
    )
    assert len(testing) > 20
    assert not training & testing
    assert set(triples[~held_out][:, ::2].ravel()) == set(triples[:, ::2].ravel())


@pytest.mark.parametrize("name", SCORERS)
def test_each_scorer_learns_a_real_benchmark_and_leaves_the_workspace_alone(cli, real_data, name):
    result = cli("kge-train", real_data / "link-prediction" / "umls", "--scorer", name, "--dim", 64)
    assert result["mrr"] > 0.6
    assert result["test_triples"] == 661
    assert cli("status")["in_use"] == []


def test_a_benchmark_counts_triples_with_unseen_concepts(cli, write):
    write("set/train.txt", "".join(f"n{n}\tnext\tn{n + 1}\n" for n in range(20)))
    write("set/valid.txt", "head,relation,tail\nn1,next,n3\n")
    folder = write("set/test.txt", "n2 Next. n4\n\nstranger next n1\n").parent
    result = cli("kge-train", folder, "--dim", 8, "--epochs", 2)
    assert (result["test_triples"], result["concepts"], result["relations"]) == (2, 22, 1)


def test_a_benchmark_with_its_relations_first_needs_its_columns_named(workspace, write):
    for split in ("train", "valid", "test"):
        folder = write(f"set/{split}.txt", "".join(f"next\tn{n}\tn{n + 1}\n" for n in range(20))).parent
    with pytest.raises(BadInput, match="columns='relation,head,tail'"):
        kge_train(workspace, folder)
    for split in ("train", "valid", "test"):
        write(f"set/{split}.txt", "".join(f"next\tn{n}\tn{n + 1}\t1\nnext\tn{n}\tfalse\t0\n" for n in range(20)))
    result = kge_train(workspace, folder, columns="relation,head,tail,weight", dim=8, epochs=1)
    assert (result["relations"], result["concepts"], result["test_triples"]) == (1, 21, 20)


def test_graph_scores_count_ends_and_paths_as_plain_loops_do():
    rng = np.random.default_rng(0)
    triples = np.unique(rng.integers([12, 3, 12], size=(40, 3)), axis=0)
    priors = rng.random(13)
    edges = {(s, r, e) for s, r, e in triples.tolist()} | {(e, r + 3, s) for s, r, e in triples.tolist()}
    pairs = {(s, e) for s, _, e in edges}
    degrees = np.bincount(triples[:, ::2].ravel(), minlength=13)

    def logit(anchor, relation, end):
        middles = [m for m in range(13) if (anchor, m) in pairs and (m, end) in pairs]
        inherited = [
            m for m in middles if any((m, r, end) in edges for r in ([2, 5] if relation in (2, 5) else [relation]))
        ]
        paths = [np.log1p(graph_scores.PATH_SCALE * sum(degrees[each] ** -0.5)) for each in (middles, inherited)]
        frequency = np.log1p(graph_scores.FREQUENCY_SCALE * sum(edge[1:] == (relation, end) for edge in edges))
        weights = [getattr(graph_scores, f"{name}_WEIGHT") for name in ("PATH", "INHERITED", "FREQUENCY", "PRIOR")]
        return np.dot(weights, [*paths, frequency, priors[end]])

    queries = rng.integers([13, 6], size=(20, 2))
    logits = graph_scores.GraphScores(triples, priors, 3, symmetric=[2]).for_queries(*queries.T)
    expected = np.array([[logit(*query, end) for end in range(13)] for query in queries.tolist()])
    assert logits(slice(2, 9)) == pytest.approx(expected[:, 2:9], abs=1e-5)
    assert logits(np.array([7, 0, 7])) == pytest.approx(expected[:, [7, 0, 7]], abs=1e-5)


def test_similar_predict_and_export(cli, trained, tmp_path):
    similar = [each["term"] for each in cli("graph", "similar", "Giraffes", "--limit", 8)["concepts"]]
    assert "giraffe" not in similar
    assert {"zebra", "lion", "leaves", "savanna"} & set(similar)
    assert "animal" in [each["term"] for each in cli("graph", "predict", "giraffe", "IsA", "--limit", 3)["concepts"]]
    assert "panda" in [each["term"] for each in cli("graph", "predict", "bamboo", "Desires", "--reverse")["concepts"]]
    for name in ("vectors.txt", "vectors.txt.gz", "vectors.bin"):
        cli("graph", "export", tmp_path / name)
        loaded = KeyedVectors.load_word2vec_format(tmp_path / name, binary=name.endswith("bin"))
        assert [term for term, _ in loaded.most_similar("giraffe", topn=8)] == similar


def test_word_similarity_scores_an_unknown_word_as_zero(cli, trained, write):
    near = ConceptSpace.open(trained).similar("giraffe")
    pairs = f"Word 1,Word 2,Score\nGiraffe,{near[0].term},9\ngiraffe,{near[3].term},5\ngiraffe,qwerty,1\n"
    result = cli("kge-eval", "--word-similarity", write("pairs.csv", pairs))
    assert (result["spearman"], result["coverage"]) == pytest.approx((1, 2 / 3))


@pytest.mark.parametrize(
    "content",
    [
        "dog 1 2\n. . . 5 5\nDog 9 9\ncoffee_pot 3 4\n\n",
        "3 2\r\n/c/en/dog 1 2\r\n/c/fr/dog 7 7\r\n/c/en/coffee_pot 3 4 \r\n",
    ],
)
def test_glove_and_numberbatch_files_load(write, content):
    vectors = read_word_vectors(write("vectors.txt", content), {"dog", "coffee_pot", "absent"})
    assert {term: vector.tolist() for term, vector in vectors.items()} == {"dog": [1, 2], "coffee_pot": [3, 4]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a 1 2\nb 1\n", "line 2"),
        ("a 1 2\nb 1 2 3\n", "line 2"),
        ("5 2\na 1 2\n", "ends after 1"),
        ("some prose here", "line 1"),
        ("a 1 2\n".encode("utf-16"), "line 1: .*UTF-8"),
    ],
)
def test_damaged_word_vectors_are_refused(write, content, message):
    with pytest.raises(BadInput, match=message):
        read_word_vectors(write("vectors.txt", content), {"a"})


@pytest.mark.parametrize("name", ["vectors.txt", "vectors.bin"])
def test_a_word_cut_inside_a_character_is_skipped_and_counted(write, name):
    words = [b"dog", "жж".encode()[:3], "ж".encode(), b"Dog"]
    numbers = [np.float32([n, 1]).tobytes() if name.endswith("bin") else b"%d 1" % n for n in range(4)]
    content = b"4 2\n" + b"".join(b"%s %s\n" % row for row in zip(words, numbers, strict=True))
    vectors = read_word_vectors(write(name, content), dropped=(dropped := Counter()))
    assert {term: vector.tolist() for term, vector in vectors.items()} == {"dog": [0, 1], "ж": [2, 1]}
    assert dropped == {"not_utf8": 1, "duplicate": 1}


def test_init_brings_in_what_the_graph_does_not_know(workspace, dump, write):
    vectors = write("vectors.txt", "sofa 1 0 0\ncouch 1 0.1 0\nthing 0 1 0\nseat 0 0 1\nrock -1 0 0\n")
    path = dump("sofa IsA thing", "red_couch IsA seat", "rock IsA thing", "xyz IsA seat")
    result = build_conceptnet(workspace, path, init=vectors, dim=16, epochs=1, learning_rate=0.01)
    assert result["embeddings"]["init_coverage"] == pytest.approx(5 / 6)
    assert ConceptSpace.open(workspace).similar("sofa")[0].term == "red_couch"


def test_words_link_to_the_graph_through_their_forms(workspace, dump):
    edges = ["dog IsA pet", "fire_truck IsA truck", "ski IsA sport", "oxen FormOf ox", "ox IsA beast", "ox IsA pet"]
    build_conceptnet(workspace, dump(*edges), dim=16, epochs=1, until="embeddings")
    lexicon = Lexicon(current_embeddings(workspace), 0)
    vectors, coverage = lexicon.vectors(["dog", "dogs", "skiing", "firetruck", "zzz"])
    assert coverage == {"words": 5, "linked": 80, "exact": 1, "inflection": 2, "compound": 1, "unknown": 1}
    assert vectors[0] @ vectors[1] == pytest.approx(1)
    assert (lexicon.vectors(["zzz"])[0] == vectors[4]).all()
