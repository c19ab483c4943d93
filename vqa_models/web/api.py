"""The JSON routes that the page calls."""

import threading
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from articlenet.retrieval import KnowledgeBase
from kbtools.errors import BadInput
from kbtools.retrieval.pipeline import retrieve_question
from kbtools.training.runtime import Runtime
from kbtools.vision.photos import data_url, decode
from kbtools.web.live_graph import LiveGraph
from kbtools.wikipedia.search import SentenceSearch
from kbtools.workspace.workspace import Workspace
from vqa_models.answerer import RunAnswerer
from vqa_models.runs.naming import find_run
from vqa_models.web.answer_paths import answer_paths
from vqa_models.web.concept_page import concept_page
from vqa_models.web.loaded import LoadedCache
from vqa_models.web.run_list import describe_runs

MAX_UPLOAD_BYTES = 25 << 20
MAX_OPEN_RUNS = 6
PREVIEW_QUALITY = 88
KNOWLEDGE_ROLES = ("conceptnet", "wikipedia", "dense", "articlenet")

Query = Mapping[str, str]
Json = dict[str, Any]


class Api:
    """The page's requests. Each public method takes a request's query and body, and returns its JSON."""

    def __init__(self, workspace: Workspace, runtime: Runtime, graph: LiveGraph) -> None:
        self.workspace = workspace
        self.runtime = runtime
        self.graph = graph
        # Their versions are artifact ids, so each stays loaded until another command rebuilds it.
        self._answerers: LoadedCache[RunAnswerer] = LoadedCache(MAX_OPEN_RUNS)
        self._searches: LoadedCache[SentenceSearch] = LoadedCache()
        self._knowledge: LoadedCache[KnowledgeBase] = LoadedCache()
        self._decoding = threading.Lock()  # a small file can hold a huge photo

    def runs(self, query: Query, body: bytes) -> Json:
        """Return the runs' names and `details`, and the largest upload in bytes."""
        details = {name: asdict(run) for name, run in describe_runs(self.workspace).items()}
        return {"runs": list(details), "details": details, "largest_upload": MAX_UPLOAD_BYTES}

    def preview(self, query: Query, body: bytes) -> Json:
        """Return the photo as the models see it, so that boxes fit even where a browser would turn or refuse it."""
        with self._decoding:
            photo = decode(body, query.get("name") or "The file")
        return {"url": data_url(photo, PREVIEW_QUALITY), "size": photo.size}

    def ask(self, query: Query, body: bytes) -> Json:
        """Return the reply of the query's `run` to its `question` about the photo in the body, with its `paths`."""
        name, run = find_run(self.workspace, query.get("run") or None)
        version = run.id if run else self._knowledge_ids()
        answerer = self._answerers.get(name, version, lambda: RunAnswerer.open(self.workspace, name, self.runtime))
        question = query.get("question", "")
        reply = answerer.ask(body, question)
        has_graph = self.graph.db or self.workspace.lookup("conceptnet")
        paths = answer_paths(self.graph.current().graph, question, reply) if has_graph else []
        return asdict(reply) | {"paths": paths}

    def edges(self, query: Query, body: bytes) -> Json:
        """Return a page of the edges of the concept that `text` names, by `relation`, `direction` and `page`."""
        page = _whole_number(query, "page") if "page" in query else 1
        graph = self.graph.current().graph
        return dict(concept_page(graph, query.get("text", ""), query.get("relation"), query.get("direction"), page))

    def search(self, query: Query, body: bytes) -> Json:
        """Return the Wikipedia sentences that best match the query's `text`."""
        return {"sentences": [sentence._asdict() for sentence in self._search().search(query.get("text", ""))]}

    def article(self, query: Query, body: bytes) -> Json:
        """Return the corpus's copy of the article with the query's `title`."""
        corpus = self._search().corpus
        title = query.get("title", "")
        article_id = corpus.find_article(title)
        sentences = [] if article_id is None else corpus.article(article_id)
        if not sentences:
            raise BadInput(f"This workspace's Wikipedia has no article called {title!r}. Search for it.")
        return {"title": sentences[0].title, "url": sentences[0].url, "sentences": [each.text for each in sentences]}

    def retrieve(self, query: Query, body: bytes) -> Json:
        """Return what `retrieve` does for the query's arguments, and for the photo in the body if there is one."""
        counts = {name: _whole_number(query, name) for name in ("facts", "sentences") if name in query}
        knowledge = self._knowledge.get(
            "knowledge", self._knowledge_ids(), lambda: KnowledgeBase.open(self.workspace, runtime=self.runtime)
        )
        question = query.get("question", "")
        labels = query.get("labels", "")
        return dict(retrieve_question(knowledge, question, body or None, labels, query.get("answer"), **counts))

    def _search(self) -> SentenceSearch:
        version = self.workspace.require("wikipedia").id
        return self._searches.get("search", version, lambda: SentenceSearch.open(self.workspace))

    def _knowledge_ids(self) -> tuple[object, ...]:
        return tuple(ref.read() for role in KNOWLEDGE_ROLES for ref in self.workspace.refs_of(role))


def _whole_number(query: Query, name: str) -> int:
    try:
        return int(query[name])
    except ValueError:
        raise BadInput(f"{name} must be a whole number.") from None
