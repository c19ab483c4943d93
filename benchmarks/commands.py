"""Every command and its Python function, on made-up inputs and on ten times as much. Usage: commands.py [WORD ...]

It times the rows whose names hold one of the words, after running the rows that they need. Each command is timed as
a process, and its function in this one, which has its imports loaded. Training runs for one epoch, and `vlm` is a tiny
random model. The baseline is a floor: a Python process that only parses the same input, or only imports the libraries
that the job cannot do without. Times are CPU seconds.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import httpx
import psutil
import synthetic
from measure import cpu_seconds, cpu_seconds_of, print_table
from measure import kbtools as run_command
from starlette.testclient import TestClient

import kbtools
from kbtools import ConceptSpace, Graph, Workspace
from vqa_models.web.server import create_app

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from tiny_vlm import save_tiny_vlm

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
GRAPH = "build-conceptnet --until graph"
VECTORS = "build-conceptnet"
CORPUS = "build-wikipedia"
TABLE = "import-dataset table"
FEATURES = "import-features"
PHOTOS = "import-dataset table --images"
ARTICLENET = "train-articlenet"
BAN = "vqa-train --model ban"


class Job(NamedTuple):
    """One row. `needs` names earlier rows, and `requests` are the paths that a server is asked for.

    An argument may be a function of the workspace.
    """

    name: str
    arguments: tuple
    function: Callable[[Workspace], object]
    floor: str
    needs: tuple[str, ...] = ()
    file: Path | None = None
    requests: tuple[str, ...] = ()


def job(line: str, function: Callable[[Workspace], object], floor: str, *more: object, needs: tuple = ()) -> Job:
    """`line` is the row's name, then any other arguments after " | ". A floor parses the last of `more`."""
    name, _, rest = line.partition(" | ")
    arguments = (*name.split(), *rest.split(), *more)
    return Job(name, arguments, function, floor, needs, more[-1] if "parse" in floor else None)


def graph_jobs(folder: Path, scale: int) -> Iterator[Job]:
    dump = synthetic.dump(folder / "dump.csv.gz", 10_000 * scale)
    for seed, (split, count) in enumerate({"train": 5000, "valid": 100, "test": 100}.items()):
        synthetic.write_lines(folder / "kg" / f"{split}.txt", map("\t".join, synthetic.triples(count * scale, seed)))
    rated = (f"{a}\t{b}\t{at}" for at, (a, _, b) in enumerate(synthetic.triples(300 * scale)))
    rated = synthetic.write_lines(folder / "pairs.tsv", rated)
    pairs = synthetic.text_pairs(folder / "pairs.jsonl", 100 * scale)
    one, other = synthetic.WORDS[:2]
    out = folder / "out"

    def look_up(line: str, function: Callable[[Workspace], object], *more: object, needs: str = GRAPH) -> Job:
        return job(line, function, "SQLAlchemy", *more, needs=(needs,))

    yield job(f"{GRAPH} | --dump", lambda w: kbtools.build_conceptnet(w, dump, until="graph"), "parse dump", dump)
    yield job(f"{VECTORS} | --epochs 1 --dump", lambda w: kbtools.build_conceptnet(w, dump, epochs=1), "torch", dump)
    yield look_up(f"graph edges | {one}", lambda w: Graph.open(w).edges(one))
    yield look_up(f"graph path | {one} {other}", lambda w: Graph.open(w).paths(one, other))
    yield look_up(f"graph link | {one},{other}", lambda w: Graph.open(w).link(f"{one},{other}"))
    yield look_up(f"graph subgraph | --from {one} --to {other}", lambda w: Graph.open(w).subgraph(one, other))
    yield look_up(
        "graph subgraph --input",
        lambda w: kbtools.write_subgraphs(w, pairs, f"{out}-2.jsonl"),
        *(pairs, "--output", f"{out}.jsonl"),
    )
    yield look_up(f"graph similar | {one}", lambda w: ConceptSpace.open(w).similar(one), needs=VECTORS)
    yield look_up(
        f"graph relatedness | {one} {other}", lambda w: ConceptSpace.open(w).relatedness(one, other), needs=VECTORS
    )
    yield look_up(f"graph predict | {one} IsA", lambda w: ConceptSpace.open(w).predict(one, "IsA"), needs=VECTORS)
    yield look_up("graph export", lambda w: kbtools.export_graph(w, f"{out}-2.parquet"), f"{out}.parquet")
    yield look_up("kge-eval | --word-similarity", lambda w: kbtools.kge_eval(w, rated), rated, needs=VECTORS)
    yield job("kge-train | --epochs 1", lambda w: kbtools.kge_train(w, folder / "kg", epochs=1), "torch", folder / "kg")


def corpus_and_data_jobs(folder: Path, scale: int) -> Iterator[Job]:
    pages = synthetic.articles(folder / "pages.xml.bz2", 500 * scale)
    table, objects, captions = synthetic.questions(folder, 500 * scale).values()
    photos = synthetic.clevr(folder / "photos", scale) / "images"
    word = synthetic.WORDS[0]
    yield job(CORPUS, lambda w: kbtools.build_wikipedia(w, pages), "parse XML", pages)
    yield job(
        f"wiki search | {word}", lambda w: kbtools.SentenceSearch.open(w).search(word), "SQLAlchemy", needs=(CORPUS,)
    )
    yield job("extract-features", lambda w: kbtools.extract_features(w, photos), "transformers", photos)
    yield job(TABLE, lambda w: kbtools.import_dataset(w, "table", table), "parse CSV", table)
    yield job(FEATURES, lambda w: kbtools.import_features(w, objects), "parse JSON", objects, needs=(TABLE,))
    yield job("import-captions", lambda w: kbtools.import_captions(w, captions), "parse JSON", captions, needs=(TABLE,))
    yield job(
        "score | --split train", lambda w: kbtools.score(w, table, split="train"), "parse CSV", table, needs=(TABLE,)
    )


def retrieval_jobs(folder: Path, scale: int) -> Iterator[Job]:
    first, second, label, answer = synthetic.WORDS[3:400:100]
    question = f"What is {first} {second}?"
    out = folder / "retrieved"
    knowledge = VECTORS, CORPUS

    def candidates(workspace: Workspace) -> Path:
        examples = kbtools.Dataset.open(workspace, "table").examples("held-out")
        return synthetic.candidates(folder / "candidates.jsonl", [example.id for example in examples])

    def retrieve(workspace: Workspace, **options: object) -> object:
        return kbtools.retrieve(workspace, question, labels=label, **options)

    first_use = job(f"retrieve | --labels {label}", retrieve, "SQLAlchemy", question, needs=knowledge)
    first_use = first_use._replace(name="retrieve, first use")  # which builds the index of facts
    indexed = (first_use.name,)
    yield first_use
    yield first_use._replace(name="retrieve", needs=indexed)
    yield job(
        f"retrieve --answer | {answer} --labels {label}",
        lambda w: retrieve(w, answer=answer),
        "SQLAlchemy",
        question,
        needs=indexed,
    )
    yield job(
        "retrieve --dataset | table --split held-out --output",
        lambda w: kbtools.retrieve(w, dataset="table", split="held-out", output=f"{out}-2.jsonl"),
        "SQLAlchemy",
        f"{out}.jsonl",
        needs=(*indexed, FEATURES),
    )
    yield job(
        "rerank | --dataset table --split held-out",
        lambda w: kbtools.rerank(w, candidates(w), f"{out}-4.jsonl", "table", "held-out"),
        "SQLAlchemy",
        *(candidates, "--output", f"{out}-3.jsonl"),
        needs=(*indexed, FEATURES),
    )


def model_jobs(folder: Path, scale: int) -> Iterator[Job]:
    shapes = synthetic.clevr(folder / "shapes", 10 * scale)
    out = folder / "report"

    def training(model: str, knowledge: str, dataset: str, needs: str, **settings: int) -> Job:
        options = "".join(f" --set {key}={value}" for key, value in settings.items())
        options += f" --knowledge {knowledge} --dataset {dataset} --name {model} --epochs 1"
        return job(
            f"vqa-train --model {model} |{options}",
            lambda w: kbtools.vqa_train(w, model, knowledge, dataset, name=model, epochs=1, **settings),
            "torch" if model == "ban" else "transformers",
            needs=(needs,),
        )

    yield job(
        f"{ARTICLENET} | --epochs 1",
        lambda w: kbtools.train_articlenet(w, epochs=1),
        "torch",
        needs=(VECTORS, CORPUS, FEATURES),
    )
    yield training("ban", "kge,articlenet", "table", ARTICLENET)
    yield job(
        "evaluate | ban --split held-out", lambda w: kbtools.evaluate(w, "ban", "held-out"), "torch", needs=(BAN,)
    )
    yield job("ask | 1 What?", lambda w: kbtools.ask(w, "1", "What?"), "torch", needs=(BAN,))
    yield job(
        "grid | --model mlp,mutan --epochs 1",
        lambda w: kbtools.grid(w, ["mlp", "mutan"], ["none"], epochs=1),
        "torch",
        needs=(FEATURES,),
    )
    yield job("compare", kbtools.compare, "SQLAlchemy", needs=(BAN, "grid"))
    yield job(
        "report | --output", lambda w: kbtools.report(w, output=f"{out}-2.html"), "torch", f"{out}.html", needs=(BAN,)
    )
    yield training("reader", "kge,articlenet", "table", ARTICLENET, partner_epochs=1, fact_questions=500 * scale)
    clevr = job("import-dataset clevr", lambda w: kbtools.import_dataset(w, "clevr", shapes), "parse JSON", shapes)
    yield clevr._replace(file=shapes / "questions" / "CLEVR_train_questions.json")
    yield training("nscl", "none", "clevr", clevr.name, detector_epochs=1)


def vlm_jobs(folder: Path, scale: int) -> Iterator[Job]:
    photos = folder / "pictures"
    table = synthetic.photo_questions(photos, 8 * scale)
    photo = photos / "0.png"
    question = f"What is {synthetic.WORDS[7]}?"
    yield job(
        PHOTOS,
        lambda w: kbtools.import_dataset(w, "table", table, name="pictures", images=photos),
        "parse CSV",
        *(photos, "--name", "pictures", table),
    )
    yield job(
        "ask --run vlm | --knowledge none",
        lambda w: kbtools.ask(w, photo, question, "vlm", knowledge="none"),
        "transformers",
        *(photo, question),
    )
    yield job(
        "evaluate vlm | --dataset pictures --knowledge none",
        lambda w: kbtools.evaluate(w, "vlm", dataset="pictures", knowledge="none"),
        "transformers",
        needs=(PHOTOS,),
    )


def server_and_workspace_jobs(folder: Path, scale: int) -> Iterator[Job]:
    routes = "/c/en/{}", "/query?start=/c/en/{}&rel=/r/IsA", "/related/c/en/{}", "/uri?language=en&text={}"
    requests = tuple(route.format(word) for word in synthetic.WORDS[: 10 * scale] for route in routes)
    facts = (f"{start},{relation},new_{end}" for start, relation, end in synthetic.triples(30 * scale, seed=7))
    facts = synthetic.write_lines(folder / "facts.csv", ["start,relation,end", *facts])

    def replaced_index(workspace: Workspace) -> str:
        return next(each for each in workspace.stored_ids("index/*") if each != workspace.require("conceptnet").id)

    def serving(name: str, paths: tuple[str, ...], needs: tuple[str, ...]) -> Job:
        def ask_all(workspace: Workspace) -> None:
            with TestClient(create_app(workspace), "http://localhost") as client:
                for path in paths:
                    client.get(path).raise_for_status()

        return Job(name, ("serve", "--port", "0"), ask_all, "SQLAlchemy", needs, requests=paths)

    yield serving("serve", ("/",), ())
    yield serving("serve, web API", requests, (VECTORS,))
    yield job("graph add", lambda w: kbtools.graph_add(w, facts), "SQLAlchemy", facts, needs=(VECTORS,))
    yield job("graph remove", lambda w: kbtools.graph_remove(w, facts), "SQLAlchemy", facts, needs=("graph add",))
    yield job("restore", lambda w: kbtools.restore(w, replaced_index(w)), "start", replaced_index, needs=("graph add",))
    yield job("status", kbtools.status, "start")
    yield job("prune", kbtools.prune, "start")
    yield job("demo", kbtools.demo, "torch")


def jobs(folder: Path, scale: int) -> list[Job]:
    groups = graph_jobs, corpus_and_data_jobs, retrieval_jobs, model_jobs, vlm_jobs, server_and_workspace_jobs
    return [each for group in groups for each in group(folder, scale)]


def with_needs(names: set[str], all_jobs: list[Job]) -> set[str]:
    """Add to some rows' names those of the rows that they need, which are always earlier."""
    names = set(names)
    for each in reversed(all_jobs):
        if each.name in names:
            names.update(each.needs)
    return names


@cache
def floor_seconds(script: str) -> float:
    return min(cpu_seconds(sys.executable, "-c", script) for _ in range(2))


def as_a_process(job: Job, workspace: Path) -> tuple[float, float]:
    """Return a command's CPU seconds and its peak GB. A server is timed until it has answered its requests."""
    if not job.requests:
        arguments = [each(Workspace(workspace)) if callable(each) else each for each in job.arguments]
        measured = run_command(*arguments, workspace=workspace)
        return measured.cpu_seconds, measured.gigabytes
    command = [sys.executable, "-m", "kbtools_cli.cli", *job.arguments, "--workspace", workspace]
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            with httpx.Client(base_url=server.stdout.readline().split()[-1], timeout=None, trust_env=False) as client:
                for path in job.requests:
                    client.get(path).raise_for_status()
            return sum(server.cpu_times()[:2]), server.memory_info().rss / 1e9
        finally:
            server.terminate()


def row(pair: tuple[Job, Job], folders: tuple[Path, Path]) -> list[object]:
    cells: list[object] = [pair[0].name, pair[0].floor]
    seconds = []
    for job, folder in zip(pair, folders, strict=True):
        command, gigabytes = as_a_process(job, folder / "command")
        function = cpu_seconds_of(lambda job=job, folder=folder: job.function(Workspace(folder / "function")))
        floor = floor_seconds(FLOORS[job.floor].format(str(job.file)))
        cells += [command, command / floor, function / floor, gigabytes]
        seconds.append(command)
    return [*cells, seconds[1] / seconds[0]]


def rows(root: Path, words: list[str]) -> Iterator[list[object]]:
    folders = root / "1", root / "10"
    small, large = jobs(folders[0], 1), jobs(folders[1], 10)
    timed = {each.name for each in small if not words or any(word in each.name for word in words)}
    needed = with_needs(timed, small)
    for pair in zip(small, large, strict=True):
        if pair[0].name in timed:
            yield row(pair, folders)
        elif pair[0].name in needed:
            for job, folder in zip(pair, folders, strict=True):
                job.function(Workspace(folder / "function"))
                job.function(Workspace(folder / "command"))


def main(words: list[str]) -> None:
    with tempfile.TemporaryDirectory() as root:
        os.environ["KBTOOLS_VLM"] = save_tiny_vlm(Path(root, "vlm"))
        kbtools.demo(Path(root, "warm"))
        for name in kbtools.__all__:
            getattr(kbtools, name)  # which imports it
        columns = "command s", "command / floor", "function / floor", "GB"
        headings = ["Command", "Floor", *(f"{size}: {each}" for size in ("1x", "10x") for each in columns), "Growth"]
        print_table(headings, rows(Path(root), words))


if __name__ == "__main__":
    main(sys.argv[1:])
