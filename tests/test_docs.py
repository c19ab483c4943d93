import re
from importlib import import_module
from pathlib import Path

from vqa_models.catalog import CATALOG, Entry

ROOT = Path(__file__).parents[1]
PYTHON_PAGE = (ROOT / "docs" / "python.md").read_text("utf-8")


def test_the_python_examples_run(trained, tmp_path, monkeypatch, capsys):
    (tmp_path / "kbtools-workspace").mkdir()
    trained.root.rename(tmp_path / "kbtools-workspace" / "demo")
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", PYTHON_PAGE, re.DOTALL)), {})
    assert "giraffe IsA animal 1.0" in capsys.readouterr().out


def test_a_model_is_added_in_one_file(cli, trained, write, monkeypatch):
    [source] = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "architecture.md").read_text("utf-8"), re.DOTALL)
    monkeypatch.syspath_prepend(write("models/bag.py", source).parent)
    monkeypatch.setitem(CATALOG, "bag", Entry("bag:BagOfWords"))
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
