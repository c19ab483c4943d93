import re
import shlex
import shutil
from importlib import import_module
from pathlib import Path

import pytest
import synthetic
import typer
import uvicorn
from kbtools_cli.cli import app
from starlette.testclient import TestClient

from vqa_models.catalog import CATALOG, ClassifierEntry
from vqa_models.demo import SAMPLE
from vqa_models.nscl.vocabulary import ConceptVocabulary

ROOT = Path(__file__).parents[1]
PYTHON_PAGE = (ROOT / "docs" / "python.md").read_text("utf-8")


def test_the_python_examples_run(trained, tmp_path, monkeypatch, capsys):
    (tmp_path / "kbtools-workspace").mkdir()
    trained.root.rename(tmp_path / "kbtools-workspace" / "demo")
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", PYTHON_PAGE, re.DOTALL)), {})
    assert "giraffe IsA animal 1.0" in capsys.readouterr().out


# These need a download, a server or data that is not here. Other tests run them against stand-ins.
ONLY_PARSED = re.compile(
    r"build-conceptnet$|official|postgresql|serve|FILE|--dataset \w*vqa|features$|Coffee|PHOTOS|--columns"
)


@pytest.mark.parametrize(
    "page",
    [
        "../README",
        "conceptnet",
        "embeddings",
        "web-api",
        "wikipedia",
        "data",
        "models",
        "nscl",
        "retrieval",
        "vlm",
        "page",
    ],
)
def test_the_command_lines_run(page, cli, trained, write, photo, tiny_resnet, tmp_path, monkeypatch):
    blocks = "".join(re.findall(r"```sh\n(.*?)```", (ROOT / f"docs/{page}.md").read_text("utf-8"), re.DOTALL))
    monkeypatch.chdir(write("photo.jpg", photo()).parent)
    write("FOLDER/a.jpg", photo())
    shutil.copy(cli("evaluate")["predictions"], tmp_path)
    shutil.copy(SAMPLE / "facts.csv", tmp_path)
    synthetic.clevr(tmp_path / "CLEVR_v1.0", 3)
    for line in re.findall(r"^kbtools (.*?)\s*(?:#.*)?$", blocks, re.MULTILINE):
        arguments = shlex.split(line.replace("RUN", "demo").replace("--seeds 3", "--seeds 1"))
        if ONLY_PARSED.search(line):
            command = typer.main.get_command(app)
            while hasattr(command, "commands"):
                command = command.commands[arguments.pop(0)]
            command.make_context(line, arguments)
            continue
        arguments += ["--epochs", 1] * bool(re.match("vqa-train|train-|grid|build-conceptnet", line))
        arguments += ["--set=partner_epochs=1"] * ("reader" in line)
        arguments += [f"--set=backbone={tiny_resnet}", "--set=detector_epochs=1"] * ("--model nscl" in line)
        arguments += ["--run", "demo"] * (arguments[0] == "ask" and "--run" not in line)
        assert cli(*arguments), line


JOBS = dict(
    re.findall(r"^## (.*)\n\n```sh\n([^`]*)```", (ROOT / "docs" / "README.md").read_text("utf-8"), re.MULTILINE)
)


@pytest.mark.parametrize("job", JOBS)
def test_each_job_of_the_manual_runs_from_an_empty_workspace(job, cli, mirrors, write, photo, monkeypatch):
    assert len(JOBS) == 5
    monkeypatch.chdir(write("photo.jpg", photo()).parent)
    write("llava.jsonl", "".join(f'{{"question_id": {n}, "text": "fish"}}\n' for n in (9, 10, 11)))
    write("baseline.json", '{"9": "fish", "10": "hay", "11": "hay"}')
    clients = []
    monkeypatch.setattr(uvicorn.Server, "run", lambda server, sockets: clients.append(TestClient(server.config.app)))
    for program, *arguments in (shlex.split(line, comments=True) for line in JOBS[job].splitlines()):
        if program == "curl":
            assert clients[0].get(*arguments).json()["edges"]
        elif arguments == ["serve", "&"]:
            assert cli.invoke("serve", "--port", 0).exit_code == 0
        else:
            assert cli(*arguments), arguments


def test_the_example_vocabulary_is_read(write):
    [source] = re.findall(r"```toml\n(.*?)```", (ROOT / "docs" / "nscl.md").read_text("utf-8"), re.DOTALL)
    template = ConceptVocabulary.read(write("words.toml", source)).template(
        "How ripe is the item on top of mature things?"
    )
    assert [slot.names for slot in template.slots] == [("ripeness",), (), ("above",), ("ripe",)]


def test_a_model_is_added_in_one_file(cli, trained, write, monkeypatch):
    [source] = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "architecture.md").read_text("utf-8"), re.DOTALL)
    monkeypatch.syspath_prepend(write("models/bag.py", source).parent)
    monkeypatch.setitem(CATALOG, "bag", ClassifierEntry("bag:BagOfWords"))
    result = cli("vqa-train", "--model", "bag", "--knowledge", "kge,articlenet", "--set", "batch_size=16")
    assert result["accuracy"] > 50
    assert cli("ask", "owl-5", "What does it eat?", "--run", result["run"])["evidence"]["sentences"]


def test_the_functions_that_the_docs_name_exist():
    names = re.findall(r"`((?:kbtools|articlenet|vqa_models)[\w.]*)\.(\w+)`", PYTHON_PAGE)
    assert len(names) > 10
    for module, name in names:
        assert hasattr(import_module(module), name) or import_module(f"{module}.{name}")


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", ROOT / "benchmarks" / "README.md", *(ROOT / "docs").glob("*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name} links to {file}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
                assert anchor in [heading.lower().replace(" ", "-") for heading in headings], f"{page.name}: {anchor}"
