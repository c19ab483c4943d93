"""Every command and its Python function, on made-up inputs and on ten times as much. Usage: commands.py [WORD ...]

Words choose rows, though a row may need an earlier one. Each command is timed as a process, and its function in
this one, which has its imports loaded. Training runs for one epoch. The baseline is a floor: a Python process that
only parses the same input, or only imports the libraries that the job cannot do without.
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import synthetic
from measure import kbtools, print_table, run, seconds_of
from starlette.testclient import TestClient

from articlenet.pipeline import train_articlenet
from kbtools.conceptnet.graph import Graph
from kbtools.conceptnet.linking import link
from kbtools.conceptnet.paths import shortest_paths
from kbtools.datasets.pipeline import import_dataset
from kbtools.embeddings.benchmark import kge_train
from kbtools.embeddings.similarity import kge_eval
from kbtools.embeddings.space import ConceptSpace
from kbtools.evaluation.pipeline import score
from kbtools.export import export
from kbtools.pipeline import build_conceptnet
from kbtools.vision.pipeline import extract_features, import_captions, import_features
from kbtools.wikipedia.pipeline import build_wikipedia
from kbtools.wikipedia.search import SentenceSearch
from kbtools.workspace.status import prune, status
from kbtools.workspace.workspace import Workspace
from vqa_models.ask import ask
from vqa_models.comparison import compare
from vqa_models.demo import demo
from vqa_models.pipeline import grid, vqa_train
from vqa_models.report.page import report
from vqa_models.scoring import evaluate
from vqa_models.web.server import create_app

FLOORS = {
    "start": "pass",
    "SQLAlchemy": "import sqlalchemy",
    "torch": "import torch",
    "transformers": "from transformers import BertModel",
    "parse dump": "import gzip, json; [json.loads(x.split('\\t')[4]) for x in gzip.open({!r}, 'rt') if '/en/' in x]",
    "parse XML": "import bz2, xml.etree.ElementTree as E; E.parse(bz2.open({!r}))",
    "parse CSV": "import csv; list(csv.DictReader(open({!r})))",
    "parse JSON": "import json; [json.loads(line) for line in open({!r})]",
}


class Job(NamedTuple):
    name: str
    arguments: tuple
    function: Callable[[Workspace], object]
    floor: str
    file: Path | None = None


def jobs(folder: Path, scale: int) -> Iterator[Job]:
    dump = synthetic.dump(folder / "dump.csv.gz", 10_000 * scale)
    pages = synthetic.articles(folder / "pages.xml.bz2", 500 * scale)
    table, objects, captions = synthetic.questions(folder, 500 * scale).values()
    shapes, photos = (
        synthetic.clevr(folder / "shapes", 10 * scale),
        synthetic.clevr(folder / "photos", scale) / "images",
    )
    for seed, (split, count) in enumerate({"train": 5000, "valid": 100, "test": 100}.items()):
        synthetic.write_lines(folder / "kg" / f"{split}.txt", map("\t".join, synthetic.triples(count * scale, seed)))
    pairs = (f"{a}\t{b}\t{at}" for at, (a, _, b) in enumerate(synthetic.triples(300 * scale)))
    pairs = synthetic.write_lines(folder / "pairs.tsv", pairs)
    (one, other), out, both = synthetic.WORDS[:2], folder / "out", "kge,articlenet"

    def job(line: str, function: Callable[[Workspace], object], floor: str, *more: object) -> Job:
        name, _, rest = line.partition(" | ")
        return Job(name, (*name.split(), *rest.split(), *more), function, floor, more[-1] if "parse" in floor else None)

    def training(model: str, knowledge: str = both, dataset: str = "table", **settings: int) -> Job:
        options = "".join(f" --set {key}={value}" for key, value in settings.items())
        line = f"vqa-train --model {model} | --knowledge {knowledge} --dataset {dataset} --name {model} --epochs 1"
        floor = "torch" if model == "ban" else "transformers"
        return job(
            line + options, lambda w: vqa_train(w, model, knowledge, dataset, name=model, epochs=1, **settings), floor
        )

    yield job(
        "build-conceptnet --until graph | --dump",
        lambda w: build_conceptnet(w, dump, until="graph"),
        "parse dump",
        dump,
    )
    yield job("build-conceptnet | --epochs 1 --dump", lambda w: build_conceptnet(w, dump, epochs=1), "torch", dump)
    yield job(f"graph edges | {one}", lambda w: Graph.open(w).edges(one), "SQLAlchemy")
    yield job(f"graph path | {one} {other}", lambda w: shortest_paths(Graph.open(w), one, other), "SQLAlchemy")
    yield job(f"graph link | {one},{other}", lambda w: link(Graph.open(w), f"{one},{other}"), "SQLAlchemy")
    yield job(f"graph similar | {one}", lambda w: ConceptSpace.open(w).similar(one), "SQLAlchemy")
    yield job(f"graph predict | {one} IsA", lambda w: ConceptSpace.open(w).predict(one, "IsA"), "SQLAlchemy")
    yield job("graph export", lambda w: export(w, f"{out}-2.parquet"), "SQLAlchemy", f"{out}.parquet")
    yield job("kge-eval | --word-similarity", lambda w: kge_eval(w, pairs), "SQLAlchemy", pairs)
    yield job("kge-train | --epochs 1", lambda w: kge_train(w, folder / "kg", epochs=1), "torch", folder / "kg")
    yield job("build-wikipedia", lambda w: build_wikipedia(w, pages), "parse XML", pages)
    yield job(f"wiki search | {one}", lambda w: SentenceSearch.open(w).search(one), "SQLAlchemy")
    yield job("extract-features", lambda w: extract_features(w, photos), "transformers", photos)
    yield job("import-dataset table", lambda w: import_dataset(w, "table", table), "parse CSV", table)
    yield job("import-features", lambda w: import_features(w, objects), "parse JSON", objects)
    yield job("import-captions", lambda w: import_captions(w, captions), "parse JSON", captions)
    yield job("score | --split train", lambda w: score(w, table, split="train"), "parse CSV", table)
    yield job("train-articlenet | --epochs 1", lambda w: train_articlenet(w, epochs=1), "torch")
    yield training("ban")
    yield job("evaluate | ban --split held-out", lambda w: evaluate(w, "ban", "held-out"), "torch")
    yield job("ask | 1 What?", lambda w: ask(w, "1", "What?"), "torch")
    yield job("grid | --model mlp,mutan --epochs 1", lambda w: grid(w, ["mlp", "mutan"], ["none"], epochs=1), "torch")
    yield job("compare", compare, "SQLAlchemy")
    yield job("report | --output", lambda w: report(w, output=f"{out}.html"), "torch", f"{out}.html")
    yield training("reader", partner_epochs=1, fact_questions=500 * scale)
    questions = shapes / "questions" / "CLEVR_train_questions.json"
    yield Job(
        "import-dataset clevr",
        ("import-dataset", "clevr", shapes),
        lambda w: import_dataset(w, "clevr", shapes),
        "parse JSON",
        questions,
    )
    yield training("nscl", "none", "clevr", detector_epochs=1)
    yield job("serve | --port 0", lambda w: TestClient(create_app(w), "http://localhost").get("/"), "SQLAlchemy")
    yield job("status", status, "start")
    yield job("prune", prune, "start")
    yield job("demo", demo, "torch")


@cache
def floor_seconds(script: str) -> float:
    return min(run(sys.executable, "-c", script).seconds for _ in range(2))


def as_a_process(job: Job, workspace: Path) -> tuple[float, float | None]:
    """A server is timed until it gives its address."""
    if job.name != "serve":
        return kbtools(*job.arguments, workspace=workspace)[:2]
    command = [sys.executable, "-m", "kbtools_cli.cli", *job.arguments, "--workspace", workspace]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        seconds = seconds_of(server.stdout.readline)
        server.terminate()
    return seconds, None


def main(wanted: list[str]) -> None:
    with tempfile.TemporaryDirectory() as root:
        demo(Workspace(f"{root}/warm"))
        small, large = Path(root, "1"), Path(root, "10")

        def row(pair: tuple[Job, Job]) -> list[object]:
            cells, seconds = [pair[0].name], []
            for job, folder in zip(pair, (small, large), strict=True):
                command, gigabytes = as_a_process(job, folder / "command")
                function = seconds_of(lambda job=job, folder=folder: job.function(Workspace(folder / "function")))
                floor = floor_seconds(FLOORS[job.floor].format(str(job.file)))
                cells += [command, function, gigabytes or "", command / floor, function / floor]
                seconds.append(command)
            return [*cells, seconds[1] / seconds[0], pair[0].floor]

        pairs = zip(jobs(small, 1), jobs(large, 10), strict=True)
        columns = "command s", "function s", "GB", "command / floor", "function / floor"
        headings = ["Command", *(f"{size}: {each}" for size in ("1x", "10x") for each in columns), "Growth", "Floor"]
        print_table(headings, (row(each) for each in pairs if not wanted or any(w in each[0].name for w in wanted)))


if __name__ == "__main__":
    main(sys.argv[1:])
