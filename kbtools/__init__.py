"""ConceptNet and Wikipedia as knowledge for visual question answering.

Every command's function and the look-up classes are offered here. Each is imported when it is first used, so
`import kbtools` is quick and loads no torch. A path serves wherever a workspace is wanted:

    graph = kbtools.Graph.open("my-workspace")
    result = kbtools.vqa_train("my-workspace", "ban", "kge")
"""

from importlib import import_module
from typing import TYPE_CHECKING

from kbtools.runtime.threads import set_thread_defaults

set_thread_defaults()

# For editors and type checkers. A test checks that these agree with _HOMES.
if TYPE_CHECKING:
    from articlenet.pipeline import train_articlenet as train_articlenet
    from articlenet.retrieval import KnowledgeBase as KnowledgeBase
    from articlenet.retrieval import retrieve as retrieve
    from kbtools.conceptnet.graph import Graph as Graph
    from kbtools.conceptnet.schema_graph_files import write_subgraphs as write_subgraphs
    from kbtools.conceptnet.web_api import web_api_reply as web_api_reply
    from kbtools.datasets.dataset import Dataset as Dataset
    from kbtools.datasets.pipeline import import_dataset as import_dataset
    from kbtools.editing import graph_add as graph_add
    from kbtools.editing import graph_remove as graph_remove
    from kbtools.embeddings.benchmark import kge_train as kge_train
    from kbtools.embeddings.similarity import kge_eval as kge_eval
    from kbtools.embeddings.space import ConceptSpace as ConceptSpace
    from kbtools.errors import KbtoolsError as KbtoolsError
    from kbtools.errors import UnknownConcept as UnknownConcept
    from kbtools.evaluation.pipeline import score as score
    from kbtools.export import export as _export
    from kbtools.pipeline import build_conceptnet as build_conceptnet
    from kbtools.retrieval.passage import Passage as Passage
    from kbtools.training.runtime import Runtime as Runtime
    from kbtools.vision.pipeline import extract_features as extract_features
    from kbtools.vision.pipeline import import_captions as import_captions
    from kbtools.vision.pipeline import import_features as import_features
    from kbtools.wikipedia.pipeline import build_wikipedia as build_wikipedia
    from kbtools.wikipedia.search import SentenceSearch as SentenceSearch
    from kbtools.workspace.status import prune as prune
    from kbtools.workspace.status import restore as restore
    from kbtools.workspace.status import status as status
    from kbtools.workspace.workspace import Workspace as Workspace
    from vqa_models.answerer import RunAnswerer as RunAnswerer
    from vqa_models.ask import ask as ask
    from vqa_models.comparison import compare as compare
    from vqa_models.demo import demo as demo
    from vqa_models.pipeline import grid as grid
    from vqa_models.pipeline import vqa_train as vqa_train
    from vqa_models.report.page import report as report
    from vqa_models.scoring import evaluate as evaluate
    from vqa_models.vlm.rerank import rerank as rerank
    from vqa_models.web.server import serve as serve

    export_graph = _export  # `kbtools.export` is the module
    __version__: str

_HOMES = {
    "train_articlenet": "articlenet.pipeline:train_articlenet",
    "Graph": "kbtools.conceptnet.graph:Graph",
    "write_subgraphs": "kbtools.conceptnet.schema_graph_files:write_subgraphs",
    "web_api_reply": "kbtools.conceptnet.web_api:web_api_reply",
    "Dataset": "kbtools.datasets.dataset:Dataset",
    "import_dataset": "kbtools.datasets.pipeline:import_dataset",
    "graph_add": "kbtools.editing:graph_add",
    "graph_remove": "kbtools.editing:graph_remove",
    "kge_train": "kbtools.embeddings.benchmark:kge_train",
    "kge_eval": "kbtools.embeddings.similarity:kge_eval",
    "ConceptSpace": "kbtools.embeddings.space:ConceptSpace",
    "KbtoolsError": "kbtools.errors:KbtoolsError",
    "UnknownConcept": "kbtools.errors:UnknownConcept",
    "score": "kbtools.evaluation.pipeline:score",
    "export_graph": "kbtools.export:export",
    "build_conceptnet": "kbtools.pipeline:build_conceptnet",
    "KnowledgeBase": "articlenet.retrieval:KnowledgeBase",
    "Passage": "kbtools.retrieval.passage:Passage",
    "retrieve": "articlenet.retrieval:retrieve",
    "Runtime": "kbtools.training.runtime:Runtime",
    "extract_features": "kbtools.vision.pipeline:extract_features",
    "import_captions": "kbtools.vision.pipeline:import_captions",
    "import_features": "kbtools.vision.pipeline:import_features",
    "build_wikipedia": "kbtools.wikipedia.pipeline:build_wikipedia",
    "SentenceSearch": "kbtools.wikipedia.search:SentenceSearch",
    "prune": "kbtools.workspace.status:prune",
    "restore": "kbtools.workspace.status:restore",
    "status": "kbtools.workspace.status:status",
    "Workspace": "kbtools.workspace.workspace:Workspace",
    "RunAnswerer": "vqa_models.answerer:RunAnswerer",
    "ask": "vqa_models.ask:ask",
    "compare": "vqa_models.comparison:compare",
    "demo": "vqa_models.demo:demo",
    "grid": "vqa_models.pipeline:grid",
    "vqa_train": "vqa_models.pipeline:vqa_train",
    "rerank": "vqa_models.vlm.rerank:rerank",
    "report": "vqa_models.report.page:report",
    "evaluate": "vqa_models.scoring:evaluate",
    "serve": "vqa_models.web.server:serve",
}

# Hidden from type checkers, which would otherwise accept a misspelt name.
if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return import_module("importlib.metadata").version("kbtools")
        if name not in _HOMES:
            raise AttributeError(f"module 'kbtools' has no attribute {name!r}")
        module, attribute = _HOMES[name].split(":")
        globals()[name] = getattr(import_module(module), attribute)
        return globals()[name]

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
