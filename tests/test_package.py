import ast
import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = ["indexes", "kbtools", "articlenet", "vqa_models"]
# Each may import only from itself and those before it.
KBTOOLS_ORDER = """errors console runtime text files workspace training layers datasets evaluation vision conceptnet
    embeddings wikipedia web retrieval export editing pipeline prerequisites commands"""
VQA_MODELS_ORDER = """sample reply predictor runs kind classification reader nscl catalog vlm settings answerer
    ask scoring scored_predictions comparison pipeline report web demo"""
ORDER = [
    "indexes",
    *(f"kbtools.{name}" for name in KBTOOLS_ORDER.split()),
    "articlenet",
    *(f"vqa_models.{name}" for name in VQA_MODELS_ORDER.split()),
    "vqa_models",
    "cli",
    "kbtools",  # the front door
]


def sources():
    return [ROOT / "cli.py", *(path for package in PACKAGES for path in (ROOT / package).rglob("*.py"))]


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


def imports_by_module():
    """Which of our modules each one imports, even inside a function or only for type checking."""
    paths = {module_name(path): path for path in sources()}
    imports = {module: set() for module in paths}
    for module, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                imports[module].update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                for alias in node.names:
                    submodule = f"{node.module}.{alias.name}"
                    imports[module].add(submodule if submodule in paths else node.module)
    return {module: imported & paths.keys() for module, imported in imports.items()}


def level(module):
    places = [at for at, name in enumerate(ORDER) if module == name or module.startswith(f"{name}.")]
    assert module == ORDER[places[0]] or ORDER[places[0]] not in ("kbtools", "vqa_models"), (
        f"give {module} a place in ORDER"
    )
    return places[0]


def modules_loaded_by(script, *arguments):
    report = "import atexit, sys\natexit.register(lambda: print(*sys.modules, file=sys.stderr))\n"
    process = subprocess.run(
        [sys.executable, "-c", report + script, *arguments], capture_output=True, text=True, check=True
    )
    return set(process.stderr.split())


def test_imports_run_one_way():
    for module, imported in imports_by_module().items():
        assert [each for each in imported if level(each) > level(module)] == [], module


def test_no_modules_import_each_other_in_a_circle():
    imports = imports_by_module()
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports)


def test_messages_leave_the_spelling_of_flags_to_the_command_line():
    flag_or_command = re.compile(
        r"(?<![\w<!-])--[a-z]{2}|\bkbtools (?:[a-z]+-[a-z]+|status|prune|restore|demo|graph|wiki)"
    )
    found = []
    for path in sources()[1:]:
        if path.parent.name == "commands" or path.name == "messages.py":
            continue
        tree = ast.parse(path.read_text("utf-8"))
        docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
        for node in ast.walk(tree):
            if isinstance(node, ast.Constant) and node not in docstrings and flag_or_command.search(str(node.value)):
                found.append(f"{path.relative_to(ROOT)}:{node.lineno}")
    assert found == []


@pytest.mark.parametrize(
    ("arguments", "absent"),
    [
        (["--help"], {"torch", "faiss", "gensim", "numpy", "sqlalchemy"}),
        (["graph", "edges", "giraffe"], {"torch", "faiss", "gensim", "numpy"}),
        (["graph", "similar", "giraffe"], {"torch", "gensim"}),
        (["graph", "relatedness", "giraffe", "zebra"], {"torch", "faiss"}),
        (["graph", "predict", "giraffe", "IsA"], {"torch", "faiss"}),
        (["wiki", "search", "giraffe"], {"torch", "faiss"}),
        (["vqa-train", "--knowledge", "kge,articlenet", "--epochs", "1"], {"faiss", "gensim"}),
    ],
)
def test_commands_load_only_what_they_need(trained, monkeypatch, arguments, absent):
    monkeypatch.setenv("KBTOOLS_WORKSPACE", str(trained.root))
    assert not absent & modules_loaded_by("from kbtools_cli.cli import app; app()", *arguments)


def test_training_from_arrays_needs_no_storage_or_search_library():
    loaded = modules_loaded_by(
        "import kbtools.embeddings.training, articlenet.task, articlenet.ranking, vqa_models.classification.task"
    )
    assert not {"sqlalchemy", "faiss", "gensim", "tantivy", "rapidfuzz", "msgspec", "Stemmer"} & loaded


def test_the_wheel_holds_every_module_and_runs_the_demo(tmp_path):
    for name in PACKAGES:
        shutil.copytree(ROOT / name, tmp_path / "source" / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("cli.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path / "source")
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, tmp_path / "source"],
        check=True,
        capture_output=True,
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "installed")
        assert {path.relative_to(ROOT).as_posix() for path in sources()[1:]} | {
            "kbtools_cli/cli.py",
            "kbtools/py.typed",
            "vqa_models/report/page.html",
            "vqa_models/web/page/page.js",
        } <= set(wheel.namelist())
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "installed")}
    script = "import vqa_models; assert 'installed' in vqa_models.__file__; from kbtools_cli.cli import app; app()"
    demo = subprocess.run(
        [sys.executable, "-c", script, "demo", "--json"], cwd=tmp_path, env=environment, check=True, capture_output=True
    )
    assert json.loads(demo.stdout)["answers"]
