"""The smaller installs of docs/install.md."""

import json
import subprocess
import sys
import tomllib
from pathlib import Path

from kbtools.console.failures import TORCH_MODULES
from vqa_models.demo import SAMPLE

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))

WITHOUT_TORCH = """
import json, shlex, sys
sys.modules.update(dict.fromkeys(sys.argv[1].split()))  # importing these now fails
from kbtools_cli.cli import app
from starlette.testclient import TestClient
from typer.testing import CliRunner
import uvicorn

def serve(server, *arguments, **options):
    client = TestClient(server.config.app, base_url="http://127.0.0.1")
    print(client.get("/c/en/giraffe").status_code, client.get("/").status_code)

uvicorn.Server.run = serve
results = [CliRunner().invoke(app, shlex.split(line), catch_exceptions=False) for line in sys.argv[2:]]
print(json.dumps([[result.exit_code, result.output] for result in results]))
"""


def test_the_dependency_groups_add_up_to_the_dependencies():
    groups = PROJECT["dependency-groups"]
    in_groups = [each for group in groups.values() for each in group if isinstance(each, str)]
    on_a_cpu = [each.partition(";")[0] for each in PROJECT["project"]["dependencies"] if "faiss-gpu" not in each]
    assert sorted(in_groups) == sorted(on_a_cpu)


def test_without_torch_the_graph_the_web_api_and_score_work_and_the_rest_names_the_remedy(tmp_path, write, photo):
    write("questions.csv", "id,image,question,answer,split\n1,a,Who?,cat,test\n")
    write("answers.json", json.dumps([{"question_id": 1, "answer": "cat"}]))
    write("more.csv", "start,relation,end\nbus,ServicedAt,the north depot\n")
    write("photo.jpg", photo())
    build = f"build-conceptnet --triples '{SAMPLE / 'facts.csv'}'"
    working = {
        f"{build} --until graph": "nodes",
        "graph add more.csv": "added",
        "graph edges bus": "north_depot",
        f"build-wikipedia '{SAMPLE / 'articles.jsonl'}'": "sentences",
        "retrieve 'What does it eat?' --labels giraffe": "Giraffe",
        "import-dataset table questions.csv": "test: 1",
        "score answers.json": "accuracy: 100",
        "serve --port 0": "200 200",
    }
    refused = [build, "ask photo.jpg Who?", "retrieve Who? --photo photo.jpg", "demo"]
    arguments = [sys.executable, "-c", WITHOUT_TORCH, " ".join(TORCH_MODULES), *working, *refused]
    results = json.loads(subprocess.run(arguments, cwd=tmp_path, check=True, stdout=subprocess.PIPE).stdout)
    for (status, output), expected in zip(results, working.values(), strict=False):
        assert status == 0, output
        assert expected in output
    for status, output in results[len(working) :]:
        assert status == 1
        assert output.endswith("pip install --group models\n")
