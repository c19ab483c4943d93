"""From photos to answers."""

import json
from pathlib import Path

import pytest

from kbtools.datasets.dataset import Dataset
from vqa_models.answerer import RunAnswerer


@pytest.mark.parametrize("model", ["ban", "mutan"])
def test_ask_gives_the_prediction_of_evaluate_and_never_trusts_a_file_name(cli, trained, write, photo, model):
    paths = {f"{n}.jpg": write(f"photos/{n}.jpg", photo(n)) for n in range(15)}
    table = write(
        "q.csv",
        "image,question,answers\n"
        + "".join(f"{n}.jpg,What animal {n}?,{'cat' if n % 2 else 'owl'}\n" for n in range(15)),
    )
    cli("import-dataset", "table", table, "--images", paths["0.jpg"].parent)
    result = cli("vqa-train", "--dataset", "table", "--model", model, "--knowledge", "kge,articlenet", "--epochs", 2)
    predictions = {each["question_id"]: each["answer"] for each in json.loads(Path(result["predictions"]).read_text())}
    answerer = RunAnswerer.open(trained, result["run"])
    for example in Dataset.open(trained, "table").examples("test"):
        reply = answerer.ask(paths[example.image], example.question)
        assert (reply.answers[0].label, reply.evidence["features"]["source"]) == (predictions[example.id], "stored")
        # One more byte makes it a new photo with the same pixels.
        afresh = answerer.ask(paths[example.image].read_bytes() + b"\0", example.question)
        assert afresh.evidence["features"]["source"] == "extracted"
        assert afresh.answers[0].score == pytest.approx(reply.answers[0].score, abs=0.01)
    assert len(reply.evidence["objects"]) > (49 if model == "mutan" else 10)
    assert answerer.ask(write("other/0.jpg", photo(99)), "What?").evidence["features"]["source"] == "extracted"


def test_a_run_on_imported_labels_says_that_it_used_the_built_in_labeller(cli, trained, write, photo):
    features = cli("ask", write("giraffe-5", photo()), "What does this animal eat?")["evidence"]["features"]
    assert features["source"] == "built-in labeller"
    assert 0 < features["label_overlap"] < 100
    assert "neither a photo nor" in cli.error("ask", "absent.jpg", "What?")
    assert "is not a photo" in cli.error("ask", write("a.jpg", "text"), "What?")
    assert "Write a question" in cli.error("ask", "owl-1", "?!")


def test_the_three_main_commands_need_no_options(cli, server, request):
    assert "import-dataset okvqa FOLDER" in cli.error("train-articlenet")
    files = request.getfixturevalue("mirrors")
    assert cli("build-conceptnet")["edges"] == 3
    assert cli("train-articlenet")["ceiling"] == 100
    assert cli("vqa-train")["accuracy"] == cli("vqa-train", "--knowledge", "kge,articlenet")["accuracy"] == 100
    assert sorted(each.path for each in server.requests) == sorted(files)
