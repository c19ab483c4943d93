"""The run `vlm` in every command, and `evaluate` on a dataset that a run was not made for."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
from starlette.testclient import TestClient
from tiny_vlm import save_tiny_vlm

import kbtools
from kbtools.datasets.example import Example
from kbtools.errors import BadInput, MissingArtifact, NetworkError
from kbtools.evaluation.answer_forms import AnswerForms
from vqa_models.vlm import fetching, precision
from vqa_models.vlm.answers import Proposal
from vqa_models.vlm.model import VisionLanguageModel
from vqa_models.vlm.query import LazyPhoto, Query
from vqa_models.web.server import create_app

# For each test question: what the scripted model says, and the reference.
SCRIPT = {"Who?": ("dogs", "dog"), "What?": ("kite", "kite"), "Where?": ("buses", "bus"), "Why?": ("cat", "rain")}


@pytest.fixture
def pets(import_table):
    test = [(seed, question, answers[1], "test") for seed, (question, answers) in enumerate(SCRIPT.items())]
    return import_table("pets", [*test, (10, "Which?", "dog", "train"), (11, "Which?", "cat", "train")])


@pytest.fixture
def scripted(monkeypatch):
    """Make the model answer from `SCRIPT`. Returns the list of the questions that it is asked."""
    questions = []

    def propose_batch(self, queries, beams=12):
        questions.extend(query.question for query in queries)
        return [[Proposal(SCRIPT[query.question][0], 0.5)] for query in queries]

    monkeypatch.setattr(VisionLanguageModel, "propose_batch", propose_batch)
    return questions


def predicted(result):
    return [row["answer"] for row in json.loads(Path(result["predictions"]).read_text())]


def test_a_fresh_install_answers_with_the_models_proposals_and_stores_nothing(cli, tiny_vlm, write, photo):
    path = write("photo.jpg", photo())
    result = cli("ask", path, "What is this?", "--limit", 3)
    expected = VisionLanguageModel(tiny_vlm).propose(Query(LazyPhoto.open(path), "What is this?"))
    assert result["run"] == "vlm"
    assert len(result["answers"]) == 3
    assert {answer["answer"] for answer in result["answers"]} <= dict(expected).keys()
    assert result["evidence"]["used"] == result["evidence"]["facts"] == result["evidence"]["sentences"] == []
    note = result["evidence"]["features"]["note"]
    assert all(text in note for text in ("used no facts or sentences", "build-conceptnet", "build-wikipedia"))
    assert not cli.workspace.root.exists()


def test_a_trained_run_stays_the_default_and_may_take_the_name(trained, scripted, write, photo):
    path = write("photo.jpg", photo())
    assert kbtools.evaluate(trained)["run"] == "demo"
    assert kbtools.ask(trained, path, "Who?", run="vlm")["answers"][0]["answer"] == "dogs"
    with pytest.raises(MissingArtifact, match=r"Choose from: demo, vlm\."):
        kbtools.ask(trained, path, "Who?", run="vml")
    trained.set_ref("run", "vlm", trained.require("run", "demo"))
    assert kbtools.evaluate(trained, "vlm")["accuracy"] == kbtools.evaluate(trained, "demo")["accuracy"]


def test_bad_input_is_refused_before_the_model_is_looked_for(cli, write, photo, tmp_path, monkeypatch):
    monkeypatch.setenv("KBTOOLS_VLM", str(tmp_path / "absent"))
    assert "There is no photo absent.jpg" in cli.error("ask", "absent.jpg", "What?")
    assert "notes.jpg is not a photo" in cli.error("ask", write("notes.jpg", "text"), "What?")
    assert "has no dataset" in cli.error("evaluate")
    message = cli.error("ask", write("photo.jpg", photo()), "What?")
    assert "no such folder" in message
    assert "KBTOOLS_VLM" in message


def test_a_model_that_writes_no_word_answers_unknown(workspace, write, photo, monkeypatch):
    monkeypatch.setattr(VisionLanguageModel, "propose_batch", lambda *_: [[]])
    [answer] = kbtools.ask(workspace, write("photo.jpg", photo()), "What?")["answers"]
    assert (answer["answer"], answer["score"]) == ("unknown", 0)


def test_the_size_is_said_before_the_download_and_a_cached_model_needs_no_request(monkeypatch):
    events = []

    def snapshot_download(source, revision, allow_patterns, dry_run=False):
        events.append("listed" if dry_run else f"fetched {source}@{revision[:2]}")
        return [SimpleNamespace(file_size=size, will_download=size > 1e9) for size in (1.2e9, 1.3e9, 0.9e9)]

    monkeypatch.setattr(fetching, "snapshot_download", snapshot_download)
    monkeypatch.setattr(fetching.log, "info", lambda text, *values: events.append((text % values).split(", into")[0]))
    monkeypatch.setattr(fetching, "try_to_load_from_cache", lambda *_, **__: None)
    fetching.fetch_weights(f"maker/model@{'ab' * 20}")
    monkeypatch.setattr(fetching, "try_to_load_from_cache", lambda *_, **__: "model.safetensors")
    fetching.fetch_weights(f"maker/model@{'ab' * 20}")
    assert events == ["listed", "Fetching maker/model from Hugging Face, once: 2.5 GB", "fetched maker/model@ab"]


def test_a_dropped_download_gets_one_message(monkeypatch):
    def snapshot_download(source, revision, allow_patterns, dry_run=False):
        if not dry_run:
            raise RuntimeError("peer closed the connection")
        return [SimpleNamespace(file_size=1e9, will_download=True)]

    monkeypatch.setattr(fetching, "snapshot_download", snapshot_download)
    with pytest.raises(NetworkError, match=r"Could not download maker/model \(peer closed the connection\)"):
        fetching.fetch_weights(f"maker/model@{'ab' * 20}")


def test_the_page_offers_vlm_and_answers_with_it(workspace, scripted, photo):
    client = TestClient(create_app(workspace), base_url="http://localhost")
    assert client.get("/api/runs").json()["runs"] == ["vlm"]
    reply = client.post("/api/ask", params={"question": "What?"}, content=photo()).json()
    assert [answer["answer"] for answer in reply["answers"]] == ["kite"]


def test_evaluate_compare_and_report_map_answers_through_training_answers_only(workspace, pets, scripted, write):
    result = kbtools.evaluate(workspace)
    assert predicted(result) == ["dog", "kite", "buses", "cat"]  # "bus" is only a test answer
    assert (result["run"], result["knowledge"], result["accuracy"]) == ("vlm", [], 50)
    all_rain = write("rain.json", json.dumps(dict.fromkeys(range(4), "rain")))
    comparison = kbtools.compare(workspace, ["vlm", all_rain])
    assert [system["accuracy"] for system in comparison["systems"]] == [50, 25]
    page = all_rain.with_name("report.html")
    assert kbtools.report(workspace, output=page)["runs"] == ["vlm"]
    assert "buses" in page.read_text("utf-8")
    assert scripted == list(SCRIPT)


def test_a_split_is_not_mapped_through_its_own_answers(workspace, import_table, scripted):
    import_table("dogs", [(0, "Who?", "dog", "train"), (1, "Who?", "dog", "train")])
    assert predicted(kbtools.evaluate(workspace, split="train")) == ["dogs", "dogs"]


def test_an_interrupted_evaluation_goes_on_from_the_next_batch(workspace, pets, scripted, monkeypatch):
    monkeypatch.setitem(precision.BATCH_SIZES, "cpu", 2)
    with monkeypatch.context() as patch, pytest.raises(KeyError):
        patch.delitem(SCRIPT, "Where?")
        kbtools.evaluate(workspace)
    assert kbtools.evaluate(workspace)["accuracy"] == 50
    assert scripted == ["Who?", "What?", "Where?", "Why?", "Where?", "Why?"]


def test_a_changed_photo_or_model_is_answered_again(workspace, pets, scripted, photo, tmp_path, monkeypatch):
    first = kbtools.evaluate(workspace)
    scripted.clear()
    (pets / "pets-1.jpg").write_bytes(photo(50))
    kbtools.evaluate(workspace)
    assert scripted == ["What?"]
    monkeypatch.setenv("KBTOOLS_VLM", save_tiny_vlm(tmp_path / "other", seed=1))
    assert kbtools.evaluate(workspace)["base"] != first["base"]
    assert len(scripted) == 5


@pytest.mark.parametrize(
    ("text", "form"),
    [
        *[("weddings", "wed"), ("the wedding", "wed"), ("wedding bus", "wed bus"), ("two", "2"), ("wed", "wed")],
        *[("udders", "udder"), ("knitting needles", "knit needle")],  # words that no training answer has
        *[(text, text) for text in ("3.5", "$2", "octopus", "nativity", "don't run")],
    ],
)
def test_free_text_takes_the_datasets_form(text, form):
    examples = [Example(1, "a", "What?", ("wed", "2", "dog", "native"), ("wedding", "2", "dogs", "native"))]
    assert AnswerForms(examples)(text) == form


def test_a_dataset_that_keeps_plurals_gets_them():
    to_form = AnswerForms([Example(1, "a", "What?", ("dogs", "cat"))])
    assert [to_form(text) for text in ("udders", "dog", "cats")] == ["udders", "dogs", "cat"]


def test_a_trained_run_is_scored_on_another_dataset_from_its_photos(workspace, import_table):
    training = [(seed, "Who?", "dogs", "train") for seed in range(10)]
    import_table("first", [*training, (20, "Who?", "dogs", "test")])
    own = kbtools.vqa_train(workspace, "mlp", epochs=1)
    assert kbtools.evaluate(workspace, dataset="first") == own

    import_table("second", [(30, "Who?", "dog", "train"), (31, "Who?", "dog", "test"), (32, "Who?", "cat", "test")])
    result = kbtools.evaluate(workspace, dataset="second")
    assert (predicted(result), result["accuracy"]) == (["dog", "dog"], 50)

    trained_on, _ = kbtools.Dataset.open(workspace, "first").train_and_held_out()
    leaked_seed = int(Path(trained_on[0].image).stem.removeprefix("first-"))
    import_table("renamed", [(leaked_seed, "Who?", "cat", "test"), (33, "Who?", "dogs", "test")])
    with pytest.raises(BadInput, match=r"1 images of the test split, such as renamed-.* are among those trained on"):
        kbtools.evaluate(workspace, dataset="renamed")
    result = kbtools.evaluate(workspace, dataset="renamed", skip_seen=True)
    assert (result["accuracy"], result["questions"], result["skipped_as_seen"]) == (100, 1, 1)
