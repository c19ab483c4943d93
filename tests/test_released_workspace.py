"""A workspace stored by the released code opens whole, and gives the answers that it gave then.

The released code is taken from the repository's history, and builds the workspace in a process of its own.
"""

import io
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import synthetic
from PIL import Image

from kbtools.datasets.dataset import Dataset
from vqa_models.answerer import RunAnswerer
from vqa_models.demo import SAMPLE

FORMAT_1_COMMIT = "9c59fd7"
RUN_COMMANDS = """
import json, sys
import cli
from typer.testing import CliRunner

results = []
for arguments in json.load(sys.stdin):
    result = CliRunner().invoke(cli.app, [*arguments, "--json"], catch_exceptions=False)
    assert result.exit_code == 0, (arguments, result.stderr)
    results.append(json.loads(result.stdout))
print(json.dumps(results))
"""
RUNS = ["ban", "reader", "mutan-photos", "nscl"]


def check_out(commit, folder):
    archive = subprocess.run(["git", "archive", commit], cwd=Path(__file__).parents[1], capture_output=True)
    if archive.returncode:
        pytest.skip(f"this copy of the source lacks the history that holds commit {commit}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder


def write_photos(folder, seeds):
    folder.mkdir()
    for number, seed in enumerate(seeds):
        pixels = np.random.default_rng(seed).integers(256, size=(3, 4, 3), dtype=np.uint8)
        Image.fromarray(pixels).resize((80, 60)).save(folder / f"{number}.jpg")
    return folder


class Release:
    """What the released code built in `workspace`, and what it printed for each of `questions`."""

    def __init__(self, folder, encoder, resnet):
        self.folder, self.workspace = folder, folder / "workspace"
        self.encoder = encoder
        self.photos = write_photos(folder / "photos", range(15))
        self.other_photos = write_photos(folder / "other-photos", range(100, 115))
        self.table = folder / "questions.csv"
        rows = [f"{n}.jpg,What animal is this?,{'cat' if n % 2 else 'owl'}\n" for n in range(15)]
        self.table.write_text("image,question,answers\n" + "".join(rows))
        clevr = synthetic.clevr(folder / "clevr", 3)
        scene = sorted((clevr / "images").rglob("*.*"))[0]
        new_photo = self.other_photos / "0.jpg"

        knowledge = "--dataset", "demo", "--knowledge", "kge,articlenet", "--epochs", 2
        nscl = "--dataset", "clevr", "--epochs", 1, f"--set=backbone={resnet}", "--set=detector_epochs=1"
        builds = [
            ("build-conceptnet", "--triples", SAMPLE / "facts.csv", "--dim", 16),
            ("build-wikipedia", SAMPLE / "articles.jsonl", "--encoder", encoder),
            ("import-dataset", "table", SAMPLE / "questions.csv", "--name", "demo"),
            ("import-features", SAMPLE / "objects.jsonl"),
            ("train-articlenet", "--epochs", 1),
            ("vqa-train", "--name", "ban", "--model", "ban", *knowledge),
            ("vqa-train", "--name", "reader", "--model", "reader", *knowledge, "--set=partner_epochs=2"),
            ("import-dataset", "table", self.table, "--name", "photos", "--images", self.photos),
            ("vqa-train", "--name", "mutan-photos", "--model", "mutan", "--dataset", "photos", "--epochs", 2),
            # The released code trains this one on the other folder's photos, whose file names are the same.
            ("import-dataset", "table", self.table, "--name", "replaced", "--images", self.photos),
            ("extract-features", "--dataset", "replaced"),
            ("import-dataset", "table", self.table, "--name", "replaced", "--images", self.other_photos),
            ("import-dataset", "clevr", clevr),
            ("vqa-train", "--name", "nscl", "--model", "nscl", *nscl),
        ]
        self.questions = [
            *(("evaluate", run) for run in RUNS),
            *(("ask", "owl-5", "Which firetrucks were the racing geese eating?", "--run", run) for run in RUNS[:2]),
            *(("ask", new_photo, "What does this animal eat?", "--run", run) for run in RUNS[:3]),
            ("ask", scene, "How many red things are there?", "--run", "nscl"),
            ("graph", "edges", "Giraffes"),
            ("graph", "similar", "giraffe"),
            ("graph", "predict", "giraffe", "IsA"),
            ("wiki", "search", "what do pandas eat?"),
            ("wiki", "search", "what do pandas eat?", "--retriever", "dense"),
        ]
        printed = self._run([*builds, *self.questions])
        self.printed = dict(zip(self.questions, printed[len(builds) :], strict=True))

    def _run(self, commands):
        source = check_out(FORMAT_1_COMMIT, self.folder / "source")
        process = subprocess.run(
            [sys.executable, "-c", RUN_COMMANDS],
            input=json.dumps([list(map(str, command)) for command in commands]),
            cwd=source,
            env=os.environ | {"KBTOOLS_WORKSPACE": str(self.workspace), "PYTHONPATH": str(source)},
            capture_output=True,
            text=True,
        )
        assert process.returncode == 0, process.stderr
        return json.loads(process.stdout.splitlines()[-1])


@pytest.fixture(scope="module")
def release(tmp_path_factory, tiny_encoder, tiny_resnet):
    return Release(tmp_path_factory.mktemp("released"), tiny_encoder, tiny_resnet)


@pytest.fixture
def stored(release, workspace):
    """The test's workspace, holding a copy of what the released code built."""
    shutil.copytree(release.workspace, workspace.root)
    return workspace


def scores_by(key, records):
    return {record[key]: record["score"] for record in records}


def test_the_released_python_examples_run_unchanged(trained, tmp_path, monkeypatch, capsys):
    page = (check_out(FORMAT_1_COMMIT, tmp_path / "source") / "docs" / "python.md").read_text("utf-8")
    shutil.copytree(trained.root, tmp_path / "kbtools-workspace" / "demo")
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    assert "giraffe IsA animal 1.0" in capsys.readouterr().out
    assert names["reply"].answers[0].answer == "bamboo"

    imported = re.findall(r"^from ([\w.]+) import (\w+)", page, re.MULTILINE)
    for module, name in imported + re.findall(r"`((?:kbtools|articlenet|vqa_models)\.[\w.]+)\.(\w+)`", page):
        found = getattr(import_module(module), name, None) or import_module(f"{module}.{name}")
        assert getattr(found, "__module__", module) == module, f"{module}.{name} is only an alias"


def test_it_opens_whole_and_nothing_in_use_is_pruned(cli, stored):
    cli("prune", "--yes")
    status = cli("status", "--verify")
    assert status["problems"] == []
    assert {entry["name"] for entry in status["in_use"] if entry["role"] == "run"} == set(RUNS)


@pytest.mark.parametrize("run", RUNS)
def test_a_run_answers_its_test_split_as_before(cli, stored, release, run):
    before = release.printed["evaluate", run]
    predictions = {each["question_id"]: each["answer"] for each in json.loads(Path(before["predictions"]).read_text())}
    examples = Dataset.of(stored.require("run", run)).examples("test")
    replies = RunAnswerer.open(stored, run).answer(examples)  # `evaluate` could reuse the stored predictions
    answers = {example.id: reply.answers[0].label for example, reply in zip(examples, replies, strict=True)}
    assert answers == predictions
    assert cli("evaluate", run)["accuracy"] == before["accuracy"]


def test_new_questions_and_look_ups_are_answered_as_before(cli, stored, release):
    ranked = {"answers": "answer", "concepts": "term", "sentences": "text"}
    for question, before in release.printed.items():
        if question[0] == "evaluate":
            continue
        now = cli(*question)
        [key] = before.keys() & {*ranked, "edges"}
        assert before[key], question
        if key == "edges":
            assert now[key] == before[key]
        elif question[1] == "predict":  # its scores now also count the graph's paths
            assert now[key][0]["term"] in scores_by("term", before[key])
        else:
            expected = pytest.approx(scores_by(ranked[key], before[key]), abs=1e-3)
            assert scores_by(ranked[key], now[key]) == expected, question


def test_features_of_other_photos_with_the_same_names_are_extracted_again(cli, stored, release):
    result = cli.invoke("vqa-train", "--dataset", "replaced", "--model", "mlp", "--epochs", 1, "--name", "new")
    assert result.exit_code == 0, result.stderr
    assert "again" in result.stderr
    answerer = RunAnswerer.open(stored, "new")
    assert answerer.ask(release.other_photos / "3.jpg", "What?").evidence["features"]["source"] == "stored"
    assert answerer.ask(release.photos / "3.jpg", "What?").evidence["features"]["source"] == "extracted"


def test_work_that_knew_its_model_only_by_name_is_redone(cli, stored, release):
    dense, reader = stored.require("dense"), stored.require("run", "reader")
    options = "--dataset", "demo", "--model", "reader", "--knowledge", "kge", "--set=partner_epochs=1"
    result = cli.invoke("vqa-train", *options, "--epochs", 1, "--name", "new")
    assert "revision" in result.stderr
    assert stored.require("run", "new").input("pretraining").id != reader.input("pretraining").id

    result = cli.invoke("build-wikipedia", SAMPLE / "articles.jsonl", "--encoder", release.encoder)
    assert "revision" in result.stderr
    assert stored.require("dense").id != dense.id
