"""`vlm` with facts and sentences: the shipped verifier, its controls, training it, and `rerank`.

The model and the labeller follow a script, so that each test can tell what the knowledge changed.
"""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from starlette.testclient import TestClient

import kbtools
from kbtools.errors import BadInput, MissingArtifact
from kbtools.training.runtime import Runtime
from kbtools.vision.trained_images import training_images
from vqa_models.vlm import verifier
from vqa_models.vlm.answers import Proposal
from vqa_models.vlm.candidates import SUBJECT_QUESTION
from vqa_models.vlm.config import VlmConfig
from vqa_models.vlm.control import shuffled
from vqa_models.vlm.evidence import describe
from vqa_models.vlm.fine_tuning import fine_tune
from vqa_models.vlm.labels import CachedLabeller
from vqa_models.vlm.model import VisionLanguageModel
from vqa_models.vlm.query import LazyPhoto, Query
from vqa_models.vlm.scorer import ScoredQuestion
from vqa_models.web.server import create_app

SERVICED = "Where is this vehicle serviced?"
EATS = "What does this animal eat?"
# What the photo of each seed shows. The labeller does not know the forklift.
THINGS = ["bus", "train", "forklift", "giraffe"]
PROPOSALS = {
    SERVICED: [Proposal("garage", 0.5), Proposal("station", 0.2)],
    "Where is this serviced?": [Proposal("garage", 0.5)],
    EATS: [Proposal("pizza", 0.35), Proposal("leaves", 0.3)],
}
OWN_FACTS = """start,relation,end
bus,ServicedAt,the north depot
train,ServicedAt,the harbour yard
forklift,ServicedAt,bay 7
"""


@pytest.fixture
def script(monkeypatch, photo):
    """Script the model and the labeller. Returns the questions that the model has been asked."""
    shown = {LazyPhoto.open(photo(seed)).digest: THINGS[seed % len(THINGS)] for seed in range(60)}
    asked = []

    def propose_batch(self, queries, beams=12):
        asked.extend(query.question for query in queries)
        return [PROPOSALS[query.question] for query in queries]

    def score_batch(self, candidates):
        sees = [
            (query.question, answer) == (SUBJECT_QUESTION, shown[query.photo.digest]) for query, answer in candidates
        ]
        return [0.6 if each else 1e-9 for each in sees]

    def label(self, photos):
        return [(shown[each.digest].replace("forklift", "warehouse"), "sky") for each in photos]

    monkeypatch.setattr(VisionLanguageModel, "propose_batch", propose_batch)
    monkeypatch.setattr(VisionLanguageModel, "score_batch", score_batch)
    monkeypatch.setattr(CachedLabeller, "_label", label)
    return asked


@pytest.fixture
def depot(trained, write, script):
    """The demo's graph and corpus, with a company's own facts."""
    kbtools.graph_add(trained, write("own.csv", OWN_FACTS))
    return trained


@pytest.fixture
def fleet(depot, import_table):
    answers = ["north depot", "harbour yard", "bay 7", "leaves"]
    rows = [(seed, EATS if seed == 3 else SERVICED, answers[seed], "test") for seed in range(4)]
    import_table("fleet", rows)
    return depot


def ask(workspace, photo, question, **options):
    return kbtools.RunAnswerer.open(workspace, "vlm", **options).ask(photo, question)


@pytest.mark.parametrize(("seed", "answer"), [(0, "north depot"), (1, "harbour yard"), (2, "bay 7")])
def test_the_users_fact_about_the_thing_in_the_photo_overrules_the_model(seed, answer, depot, photo):
    reply = ask(depot, photo(seed), SERVICED)
    assert reply.answers[0].answer == answer
    assert reply.evidence["model_alone"]["answer"] == "garage"
    assert [(fact["start"], fact["relation"]) for fact in reply.evidence["facts"]] == [(THINGS[seed], "ServicedAt")]
    assert reply.evidence["facts"][0]["source"]
    assert reply.evidence["sentences"] == []


def test_the_word_after_this_can_name_the_relation(depot, photo):
    assert ask(depot, photo(2), "Where is this serviced?").answers[0].answer == "bay 7"


def test_knowledge_settles_a_close_call_and_shows_only_what_holds_the_answer(depot, photo):
    reply = ask(depot, photo(3), EATS)
    alone = ask(depot, photo(3), EATS, knowledge="none")
    assert (reply.answers[0].answer, alone.answers[0].answer) == ("leaves", "pizza")
    assert reply.evidence["model_alone"] == {"answer": "pizza", "score": alone.answers[0].score}
    assert (reply.evidence["used"], alone.evidence["used"]) == (["facts", "sentences"], [])
    texts = [passage["text"] for passage in reply.evidence["facts"] + reply.evidence["sentences"]]
    assert texts
    assert all("lea" in text for text in texts)


def test_a_sentence_that_only_happens_to_hold_the_answer_is_not_shown(workspace, script, write, photo):
    articles = {
        "Giraffe": "The giraffe is a tall animal that likes to eat leaves.",
        "Bus timetable": "The bus leaves for the zoo, where people eat and see an animal such as the giraffe.",
    }
    lines = [json.dumps({"id": title, "title": title, "text": text}) for title, text in articles.items()]
    kbtools.build_wikipedia(workspace, write("articles.jsonl", "\n".join(lines)))
    assert [sentence["title"] for sentence in ask(workspace, photo(3), EATS).evidence["sentences"]] == ["Giraffe"]


def test_a_fact_about_another_animal_is_not_shown(depot, photo, monkeypatch):
    monkeypatch.setitem(PROPOSALS, EATS, [Proposal("mice", 0.9)])
    monkeypatch.setattr(CachedLabeller, "_label", lambda self, photos: [("cat",)])
    reply = ask(depot, photo(), EATS)
    assert (reply.answers[0].answer, reply.evidence["facts"]) == ("mice", [])
    monkeypatch.setattr(CachedLabeller, "_label", lambda self, photos: [("owl",)])
    assert [fact["start"] for fact in ask(depot, photo(), EATS).evidence["facts"]] == ["owl"]


@pytest.mark.parametrize(("source", "other"), [("facts", "sentences"), ("sentences", "facts")])
def test_one_source_can_be_used_alone(source, other, depot, photo):
    reply = ask(depot, photo(3), EATS, knowledge=source.upper())
    assert (reply.answers[0].answer, reply.evidence["used"], reply.evidence[other]) == ("leaves", [source], [])


def test_scores_rise_with_the_models_confidence():
    def best_score(probability):
        candidates = describe("What is it?", [Proposal("kite", probability), Proposal("bird", 0.03)])
        return verifier.shipped_weights().verifiers["none"].rank(candidates)[0][1]

    assert 0 < best_score(0.05) < 0.3 < best_score(0.5) < 0.7 < best_score(0.96) < 1


def test_the_command_prints_the_answer_the_model_alone_and_the_fact(depot, cli, write, photo):
    text = cli.invoke("ask", write("bus.jpg", photo(0)), SERVICED, "--run", "vlm").stdout
    assert text.index("north depot") < text.index("model alone: answer: garage") < text.index("Bus is serviced at")


def test_the_page_follows_a_new_fact(trained, script, write, photo):
    client = TestClient(create_app(trained), base_url="http://localhost")

    def best_answer():
        reply = client.post("/api/ask", params={"question": SERVICED, "run": "vlm"}, content=photo(0))
        return reply.json()["answers"][0]["answer"]

    assert best_answer() == "garage"
    kbtools.graph_add(trained, write("own.csv", OWN_FACTS))
    assert best_answer() == "north depot"


def test_evaluate_compare_and_report_set_the_knowledge_beside_its_controls(fleet, script, cli, tmp_path):
    def evaluate(*options):
        result = cli("evaluate", "vlm", "--dataset", "fleet", *options)
        return result["accuracy"], result["knowledge"], result.get("control")

    assert evaluate() == (100, ["facts", "sentences"], None)
    assert evaluate("--knowledge", "none") == (0, [], None)
    assert evaluate("--control", "shuffled") == (0, ["facts", "sentences"], "shuffled")
    assert len(script) == 4
    comparison = kbtools.compare(fleet, ["vlm:none", "vlm:shuffled", "vlm"], dataset="fleet")
    assert [each["difference"] for each in comparison["differences"]] == [0, 100]
    kbtools.report(fleet, ["vlm:none", "vlm"], dataset="fleet", output=tmp_path / "report.html")
    assert "Without knowledge:</span> garage" in (tmp_path / "report.html").read_text("utf-8")


def test_the_control_takes_its_knowledge_from_another_photo(photo):
    queries = [Query(LazyPhoto.open(photo(seed % 3)), f"Question {seed}?") for seed in range(20)]
    pairs = shuffled(queries)
    assert pairs == shuffled(reversed(queries))
    assert all(query.photo != pairs[query].photo for query in queries)
    with pytest.raises(BadInput, match="at least two photos"):
        shuffled(queries[::3])


def test_the_images_of_the_shipped_weights_are_refused_under_any_name(fleet, photo, write, monkeypatch):
    images = {"model alone": [f"sha256:{LazyPhoto.open(photo(0)).digest}"], "with knowledge": []}
    monkeypatch.setattr(verifier, "IMAGES_FILE", write("images.json", json.dumps(images)))
    with pytest.raises(BadInput, match=r"1 images of the test split, such as fleet-0.* are among those trained on"):
        kbtools.evaluate(fleet, "vlm", dataset="fleet")
    assert kbtools.evaluate(fleet, "vlm", dataset="fleet", skip_seen=True)["skipped_as_seen"] == 1


def test_no_test_image_of_okvqa_or_fvqa_was_fitted_to(workspace, real_data):
    kbtools.import_dataset(workspace, "okvqa", real_data / "okvqa" / "official")
    kbtools.import_dataset(workspace, "table", real_data / "fvqa" / "questions.csv", name="fvqa")
    fitted = verifier.fitted_images(["facts", "sentences"])
    for name in ("okvqa", "fvqa"):
        dataset = kbtools.Dataset.open(workspace, name)
        assert any(f"coco:{int(Path(example.image).stem)}" in fitted for example in dataset.examples("train"))
        assert not any(f"coco:{int(Path(example.image).stem)}" in fitted for example in dataset.examples("test"))


def test_knowledge_that_a_run_cannot_use_is_refused(trained, cli, write, photo, tmp_path):
    path = write("photo.jpg", photo())
    assert "vqa-train --model vlm" in cli.error("ask", path, "What?", "--run", "vlm", "--knowledge", "kge")
    assert "answers only with that" in cli.error("evaluate", "demo", "--knowledge", "none")
    assert "needs a control that is trained" in cli.error("evaluate", "demo", "--control", "shuffled")
    assert "only for scoring whole splits" in cli.error("ask", path, "What?", "--run", "vlm:shuffled")
    assert "only together with facts" in cli.error("vqa-train", "--model", "vlm", "--knowledge", "kge")
    assert "ban cannot use facts" in cli.error("vqa-train", "--knowledge", "facts")
    with pytest.raises(MissingArtifact, match="build_conceptnet"):
        kbtools.ask(tmp_path / "empty", path, "What?", knowledge="facts")


@pytest.fixture
def stations(trained, script, import_table):
    """A dataset in which the model's second answer is always the right one. Some questions have no photo."""
    rows = [(seed, SERVICED, "station", "train") for seed in range(-5, 40)]
    rows += [(seed, EATS, "leaves", "train") for seed in range(3, 40, 4)]
    import_table("stations", [*rows, *((seed, SERVICED, "station", "test") for seed in (40, 41))], skip_missing=True)
    return trained


def test_training_learns_a_datasets_answers_and_a_second_setting_asks_the_model_nothing(stations, script, photo):
    assert kbtools.evaluate(stations, "vlm", dataset="stations")["accuracy"] == 0
    result = kbtools.vqa_train(stations, "vlm", dataset="stations")
    assert (result["run"], result["accuracy"]) == ("vlm-facts-sentences", 100)
    assert result["training"]["questions"] == result["training"]["verifier_questions"] + 5
    script.clear()
    for knowledge in ("none", "facts,kge"):
        assert kbtools.vqa_train(stations, "vlm", knowledge, dataset="stations")["accuracy"] == 100
    assert script == []
    assert kbtools.RunAnswerer.open(stations, result["run"]).ask(photo(50), SERVICED).answers[0].answer == "station"
    assert kbtools.evaluate(stations, result["run"], "held-out")["accuracy"] > 50
    with pytest.raises(BadInput, match="among those trained on"):
        kbtools.evaluate(stations, result["run"], "train")
    assert verifier.fitted_images(["facts"]) <= training_images([stations.require("run", result["run"])])


def test_trained_evidence_is_weighed_on_questions_that_it_was_not_trained_on(trained, script, import_table):
    rows = [(seed, SERVICED, "station", "train" if seed < 40 else "test") for seed in range(42)]
    import_table("stations", rows)
    options = {"dataset": "stations", "knowledge": "facts,sentences,kge,articlenet"}
    kbtools.vqa_train(trained, "mlp", dataset="stations", epochs=1)
    result = kbtools.vqa_train(trained, "vlm", reader="mlp-none", **options)
    assert result["training"]["verifier_questions"] == 4
    weights = verifier.Weights.read(trained.require("run", result["run"]).path / "verifier.json")
    assert {"reader", "articlenet", "near_neighbour_answers"} <= set(weights.verifiers["facts,sentences"].scorer.names)
    with pytest.raises(BadInput, match="among those trained on"):
        kbtools.evaluate(trained, result["run"], "held-out")


def test_a_model_that_knows_the_training_questions_is_not_trusted_more_for_it(tmp_path):
    start = verifier.shipped_weights().verifiers["none"]
    candidates = describe("What is it?", [Proposal("kite", 0.3), Proposal("bird", 0.2), Proposal("cat", 0.1)])

    def scores_after_training(right_answer):
        question = ScoredQuestion([each.features for each in candidates], np.eye(3)[right_answer].tolist())
        tuned, _ = fine_tune(start, [], [question] * 200, VlmConfig(), 40, tmp_path / str(right_answer))
        return {candidate.answer: score for candidate, score in tuned.rank(candidates)}

    before = {candidate.answer: score for candidate, score in start.rank(candidates)}
    after = scores_after_training(right_answer=0)
    assert after["kite"] / after["cat"] == pytest.approx(before["kite"] / before["cat"], rel=0.05)
    assert list(scores_after_training(right_answer=2)) == ["cat", "bird", "kite"]


def test_lora_teaches_the_model_an_answer_and_leaves_the_base_models_cache_alone(workspace, import_table, photo):
    import_table("dogs", [(seed, "What is this?", "kite", "train" if seed < 10 else "test") for seed in range(12)])
    assert kbtools.evaluate(workspace, "vlm")["accuracy"] == 0
    lora = {"lora_rank": 8, "lora_rate": 0.03, "lora_epochs": 12, "lora_batch_size": 3}
    result = kbtools.vqa_train(workspace, "vlm", epochs=1, runtime=Runtime("cpu", "fp32"), **lora)
    assert (result["run"], result["accuracy"]) == ("vlm-none-lora", 100)
    run = workspace.require("run", result["run"])
    adapted = VisionLanguageModel(result["base"], Runtime("cpu", "fp32"), adapter=run.path).model.model
    base = VisionLanguageModel(result["base"], Runtime("cpu", "fp32")).model.model
    assert torch.equal(*(each.vision_model.encoder.layers[0].mlp.fc1.weight for each in (adapted, base)))
    assert kbtools.evaluate(workspace, "vlm")["accuracy"] == 0


def candidate_line(question_id, *pairs):
    return json.dumps({"question_id": question_id, "candidates": [{"answer": a, "score": s} for a, s in pairs]})


def test_rerank_verifies_another_models_candidates_without_running_ours(fleet, script, cli, write, monkeypatch):
    monkeypatch.setattr(
        kbtools.retrieval.knowledge_base.KnowledgeBase, "label", lambda _, path: (THINGS[int(path[-5])],)
    )
    lines = [
        candidate_line(3, ("Pizza.", 0.35), ("Leaves", 0.2), ("leaves.", 0.1)),
        candidate_line("0", ("garage", 0.4), ("north depot", 0.05)),
        candidate_line(1, ("garage", 0.9)),
    ]
    path = write("candidates.jsonl", "\n".join(lines))
    output = path.with_name("answers.jsonl")
    result = cli("rerank", path, "--dataset", "fleet", "--output", output, "--labels-from", "photos")
    assert (result["questions"], result["changed"], result["accuracy_before"], result["accuracy"]) == (3, 2, 0, 66.67)
    written = [json.loads(line) for line in output.read_text().splitlines()]
    assert [line["answer"] for line in written] == ["leaves", "north depot", "garage"]
    assert written[1]["facts"][0]["end"] == "north_depot"
    assert cli("score", output, "--dataset", "fleet")["accuracy"] == 50
    assert script == []


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (candidate_line(1, ("garage", -0.7)), "line 2: the scores must be probabilities"),
        (candidate_line(1, ("garage", 0.9), ("shed", 0.8)), "line 2: the scores must be probabilities"),
        (candidate_line(1, ("?", 0.9)), "line 2: there is no candidate with a word"),
        (candidate_line(9, ("garage", 0.9)), "line 2: fleet's test split has no question 9"),
        (candidate_line(0, ("garage", 0.9)), "line 2: question 0 occurs twice"),
        ('{"question_id": 1, "answer": "garage"}', "line 2: these are not candidates"),
    ],
)
def test_rerank_names_the_line_of_a_bad_candidate(line, message, import_table, cli, write):
    import_table("fleet", [(seed, SERVICED, "garage", "test") for seed in range(2)])
    path = write("candidates.jsonl", f"{candidate_line(0, ('shed', 0.5))}\n{line}\n")
    assert message in cli.error("rerank", path, "--output", path.with_name("answers.jsonl"))
    assert not path.with_name("answers.jsonl").exists()
