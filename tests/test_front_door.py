"""What `import kbtools` offers."""

import ast
import pkgutil
import subprocess
import sys
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import get_type_hints, is_typeddict

import pytest
import typer
from kbtools_cli.cli import app

import kbtools
from vqa_models.demo import SAMPLE

COMMAND_FUNCTIONS = [
    *(name.replace("-", "_") for name in typer.main.get_command(app).commands if name not in ("graph", "wiki")),
    "export_graph",
    "graph_add",
    "graph_remove",
]


def test_importing_it_loads_nothing_else_and_no_name_needs_torch():
    script = """
import sys, kbtools
loaded = {name for name in sys.modules if name.startswith(("kbtools.", "vqa_models", "numpy"))}
assert loaded == {"kbtools.runtime", "kbtools.runtime.threads"}
for name in kbtools.__all__:
    getattr(kbtools, name)
assert not {"torch", "faiss", "transformers"} & sys.modules.keys()
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


def test_type_checkers_see_the_names_that_python_does():
    nodes = ast.walk(ast.parse(Path(kbtools.__file__).read_text("utf-8")))
    declared = {
        alias.asname.replace("_export", "export_graph"): getattr(import_module(node.module), alias.name)
        for node in nodes
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
        if alias.asname
    }
    assert declared == {name: getattr(kbtools, name) for name in kbtools.__all__}


def test_no_name_hides_a_module():
    assert not {module.name for module in pkgutil.iter_modules(kbtools.__path__)} & set(kbtools.__all__)
    assert kbtools.__version__ == version("kbtools")
    with pytest.raises(AttributeError, match="vqa_trian"):
        kbtools.vqa_trian  # noqa: B018


@pytest.mark.parametrize("name", sorted(set(COMMAND_FUNCTIONS) - {"serve"}))
def test_every_command_has_a_function_whose_result_has_typed_keys(name):
    function = getattr(kbtools, name)
    result_type = get_type_hints(function)["return"]
    assert is_typeddict(result_type)
    assert get_type_hints(result_type)
    assert "Returns:" in function.__doc__


def test_a_path_serves_as_a_workspace(trained, tmp_path):
    for path in (str(trained.root), trained.root):
        graph = kbtools.Graph.open(path)
        assert [edge.end for edge in graph.edges("giraffe", relation="IsA").edges] == ["animal"]
        assert [mention.term for mention in graph.link("two zebras")] == ["zebra"]
        assert [(edge.start, edge.end) for edge in graph.paths("giraffe", "animal")[0]] == [("giraffe", "animal")]
        assert kbtools.ConceptSpace.open(path).vector("giraffe").shape == (64,)
        assert kbtools.SentenceSearch.open(path).search("panda bamboo")[0].title.lower().endswith("panda")
        assert kbtools.RunAnswerer.open(path).ask("giraffe-5", "What does it eat?").answers[0].answer == "leaves"
        assert kbtools.evaluate(path)["questions"] == len(kbtools.Dataset.open(path).examples("test"))
    assert kbtools.import_dataset(tmp_path / "new", "table", SAMPLE / "questions.csv")["splits"]["test"] == 49
    assert [entry["role"] for entry in kbtools.status(tmp_path / "new")["in_use"]] == ["dataset"]


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda path: kbtools.build_conceptnet(path, max_nodes=1), "max_nodes must be at least 2"),
        (lambda path: kbtools.vqa_train(path, "ban", train_fraction=2), "train_fraction must be"),
        (lambda path: kbtools.Graph.open(path), "kbtools.build_conceptnet(workspace)"),
    ],
)
def test_errors_name_arguments_and_not_flags(tmp_path, call, named):
    with pytest.raises(kbtools.KbtoolsError) as raised:
        call(tmp_path)
    assert named in str(raised.value)
    assert "--" not in str(raised.value)
