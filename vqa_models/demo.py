"""`demo`: run the ordinary commands on the sample that ships with the package."""

from pathlib import Path
from typing import TypedDict

from articlenet.pipeline import train_articlenet
from kbtools.datasets.pipeline import import_dataset
from kbtools.pipeline import build_conceptnet
from kbtools.training.runtime import Runtime
from kbtools.vision.pipeline import import_features
from kbtools.wikipedia.pipeline import build_wikipedia
from kbtools.workspace.workspace import Workspace, WorkspaceLike, as_workspace
from vqa_models.ask import AskResult, ask
from vqa_models.pipeline import vqa_train

SAMPLE = Path(__file__).parent / "sample"
NOTICE = "A demo on a small model-written sample. Its scores say nothing about real data."
EPOCHS = 25
BATCH_SIZE = 16
MAX_SHOWN = 3  # answers, and sentences


class GraphSize(TypedDict):
    """The counts of the demo's graph."""

    nodes: int
    edges: int
    relations: int


class DemoResult(AskResult):
    """What the demo built and scored, and its answer to one question. `demo` is a notice about the sample."""

    demo: str
    workspace: str
    graph: GraphSize
    articlenet_accuracy: float | None
    vqa_accuracy: float


def demo(workspace: WorkspaceLike = None, runtime: Runtime | None = None) -> DemoResult:
    """Build a graph and a corpus from the sample, train ArticleNet and BAN on it, and ask one question.

    Args:
        workspace: The demo works in a workspace of its own inside this one, so other commands never pick it up.
        runtime: The device and precision.

    Returns:
        The path of the demo's `workspace`, its scores, and the result of `ask`.
    """
    workspace = Workspace(as_workspace(workspace).root / "demo")
    graph = build_conceptnet(workspace, triples=[SAMPLE / "facts.csv"], dim=64, encoder="none", runtime=runtime)
    import_dataset(workspace, "table", SAMPLE / "questions.csv", name="demo")
    import_features(workspace, SAMPLE / "objects.jsonl")
    build_wikipedia(workspace, SAMPLE / "articles.jsonl")
    articlenet = train_articlenet(workspace, batch_size=BATCH_SIZE, epochs=EPOCHS, runtime=runtime)
    run = vqa_train(
        workspace,
        "ban",
        "kge,articlenet",
        name="demo",
        replace=True,
        batch_size=BATCH_SIZE,
        epochs=EPOCHS,
        runtime=runtime,
    )
    reply = ask(workspace, "giraffe-5", "What does this animal eat?", "demo", MAX_SHOWN, runtime)
    del reply["evidence"]["sentences"][MAX_SHOWN:]
    return {
        "demo": NOTICE,
        "workspace": str(workspace.root),
        "graph": {"nodes": graph["nodes"], "edges": graph["edges"], "relations": graph["relations"]},
        "articlenet_accuracy": articlenet["accuracy"],
        "vqa_accuracy": run["accuracy"],
        **reply,
    }
