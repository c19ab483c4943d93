"""The `serve` command: ConceptNet's web API and, on this machine only, a page with its own JSON API."""

import base64
import errno
import io
import socket
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from articlenet.retrieval import KnowledgeBase
from kbtools.console.messages import argument
from kbtools.console.progress import log
from kbtools.errors import BadInput, KbtoolsError
from kbtools.retrieval.pipeline import retrieve_question
from kbtools.training.runtime import Runtime
from kbtools.vision.photos import decode
from kbtools.web.access import LOCAL_NAMES, LOOPBACK, Access
from kbtools.web.app import WebApi
from kbtools.web.live_graph import LiveGraph
from kbtools.wikipedia.search import SentenceSearch
from kbtools.workspace.workspace import Workspace, WorkspaceLike, as_workspace
from vqa_models.answerer import RunAnswerer
from vqa_models.runs.naming import find_run, run_names

MAX_UPLOAD_BYTES = 25 << 20
MAX_EDGES = 30
MAX_OPEN_RUNS = 6
KNOWLEDGE_ROLES = ("conceptnet", "wikipedia", "dense", "articlenet")
SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}

Query = Mapping[str, str]
Json = dict[str, Any]


class Api:
    """The page's requests. Each public method takes a request's query and body, and returns its JSON."""

    def __init__(self, workspace: Workspace, runtime: Runtime, graph: LiveGraph) -> None:
        self.workspace = workspace
        self.graph = graph
        self._opening = threading.Lock()
        # Keyed by artifact id, so that each stays open until another command rebuilds it.
        self._open_run = lru_cache(MAX_OPEN_RUNS)(lambda _id, name: RunAnswerer.open(workspace, name, runtime))
        self._open_search = lru_cache(1)(lambda _id: SentenceSearch.open(workspace))
        self._open_knowledge = lru_cache(1)(lambda _ids: KnowledgeBase.open(workspace, runtime=runtime))

    def runs(self, query: Query, body: bytes) -> Json:
        """Return the runs' names, and the largest upload in bytes."""
        return {"runs": run_names(self.workspace), "largest_upload": MAX_UPLOAD_BYTES}

    def preview(self, query: Query, body: bytes) -> Json:
        """Return the photo as the models see it, so that boxes fit even where a browser would turn or refuse it."""
        photo = decode(body, "The photo")
        jpeg = io.BytesIO()
        photo.save(jpeg, "JPEG", quality=88)
        return {"url": f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}", "size": photo.size}

    def ask(self, query: Query, body: bytes) -> Json:
        """Return the reply of the query's `run` to its `question` about the photo in the body."""
        name, run = find_run(self.workspace, query.get("run") or None)
        with self._opening:  # so that simultaneous first requests load one copy
            answerer = self._open_run(run.id if run else self._knowledge_ids(), name)
        return asdict(answerer.ask(body, query.get("question", "")))

    def edges(self, query: Query, body: bytes) -> Json:
        """Return the heaviest edges of the concept that the query's `text` names."""
        return dict(self.graph.current().graph.edges(query.get("text", ""), limit=MAX_EDGES).summary())

    def search(self, query: Query, body: bytes) -> Json:
        """Return the Wikipedia sentences that best match the query's `text`."""
        search = self._open_search(self.workspace.require("wikipedia").id)
        return {"sentences": [sentence._asdict() for sentence in search.search(query.get("text", ""))]}

    def retrieve(self, query: Query, body: bytes) -> Json:
        """Return what `retrieve` does for the query's arguments, and for the photo in the body if there is one."""
        counts = {name: _whole_number(query, name) for name in ("facts", "sentences") if name in query}
        knowledge = self._open_knowledge(self._knowledge_ids())
        question = query.get("question", "")
        labels = query.get("labels", "")
        return dict(retrieve_question(knowledge, question, body or None, labels, query.get("answer"), **counts))

    def _knowledge_ids(self) -> tuple[object, ...]:
        return tuple(ref.read() for role in KNOWLEDGE_ROLES for ref in self.workspace.refs_of(role))


def _whole_number(query: Query, name: str) -> int:
    try:
        return int(query[name])
    except ValueError:
        raise BadInput(f"{name} must be a whole number.") from None


def create_app(
    workspace: WorkspaceLike, runtime: Runtime | None = None, db: str | None = None, access: Access | None = None
) -> ASGIApp:
    """Return the ASGI app that serves ConceptNet's web API and, unless `access` shares it, the page."""
    workspace = as_workspace(workspace)
    access = access or Access()
    graph = LiveGraph(workspace, db)
    if db or access.is_shared:
        graph.current()  # the graph is what was asked for, so a missing one is reported now
    if access.is_shared:
        return WebApi(graph, access)
    return WebApi(graph, access, fallback=_page_app(Api(workspace, runtime or Runtime(), graph)))


def _page_app(api: Api) -> Starlette:
    """Return the app that serves the page, and `Api` under /api."""
    routes = [
        Route("/api/runs", partial(_respond, api.runs)),
        Route("/api/edges", partial(_respond, api.edges)),
        Route("/api/search", partial(_respond, api.search)),
        Route("/api/retrieve", partial(_respond, api.retrieve), methods=["GET", "POST"]),
        Route("/api/preview", partial(_respond, api.preview), methods=["POST"]),
        Route("/api/ask", partial(_respond, api.ask), methods=["POST"]),
        Mount("/", StaticFiles(directory=Path(__file__).parent / "page", html=True)),
    ]
    middleware = [
        Middleware(TrustedHostMiddleware, allowed_hosts=LOCAL_NAMES),  # stops DNS rebinding
        Middleware(BaseHTTPMiddleware, dispatch=_require_same_origin),
    ]
    return Starlette(routes=routes, middleware=middleware)


def serve(
    workspace: WorkspaceLike = None,
    port: int = 8765,
    runtime: Runtime | None = None,
    on_ready: Callable[[str], None] = print,
    *,
    db: str | None = None,
    host: str = LOOPBACK,
    allow_origins: str | Sequence[str] = (),
    allow_hosts: str | Sequence[str] = (),
) -> None:
    """Serve ConceptNet's web API, and a page for asking about photos and browsing the knowledge, until interrupted.

    Args:
        workspace: A workspace with a run, a graph or a Wikipedia corpus.
        port: The port to listen on. With 0, the system picks a free one.
        runtime: The device and precision to answer with.
        on_ready: Called with the server's address, once the port is open.
        db: The URL of a database to read the graph from, instead of the workspace.
        host: The address to listen on. Any but the default serves only the read-only web API, and not the page.
        allow_origins: The sites, such as "https://app.example.org", whose scripts may call the web API.
        allow_hosts: The domain names, such as "kb.example.org", by which clients may reach the web API.
    """
    access = Access(host, allow_origins, allow_hosts)
    app = create_app(workspace, runtime, db, access)
    with _listen(access.host, port) as listener:
        if access.is_shared:
            log.info("Serving only the read-only web API, to anyone who can reach this address")
        name = f"[{access.host}]" if ":" in access.host else access.host
        on_ready(f"http://{name}:{listener.getsockname()[1]}/")
        uvicorn.Server(uvicorn.Config(app, log_level="warning", lifespan="off", ws="none")).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        remedy = f"Choose another with {argument('port')}"
        if error.errno not in (errno.EADDRINUSE, errno.EACCES):
            remedy = f"Give {argument('host')} one of this machine's addresses, or 0.0.0.0 for them all"
        raise BadInput(f"Port {port} of {host} cannot be used ({error.strerror}). {remedy}.") from None
    # Connections inherit this. Without it, each reply on a kept-alive one waits 40 ms for a delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


async def _respond(handler: Callable[[Query, bytes], Json], request: Request) -> Response:
    """Run a handler off the event loop, and turn a refusal into JSON that the page can show."""
    try:
        body = await _read_body(request)
        return JSONResponse(await run_in_threadpool(handler, request.query_params, body))
    except HTTPException as error:
        return JSONResponse({"error": error.detail}, error.status_code)
    except KbtoolsError as error:
        return JSONResponse({"error": str(error)}, 400)


async def _read_body(request: Request) -> bytes:
    """Read an upload, and stop as soon as it is known to be too large."""
    declared_length = int(request.headers.get("content-length", 0))
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if max(len(body), declared_length) > MAX_UPLOAD_BYTES:
            raise HTTPException(413, f"The photo is larger than {MAX_UPLOAD_BYTES >> 20} MB. Scale it down.")
    return bytes(body)


async def _require_same_origin(request: Request, call_next: RequestResponseEndpoint) -> Response:
    """Refuse requests from other sites' pages, and add the security headers to every other response."""
    own_origin = f"http://{request.headers['host']}"
    if request.headers.get("origin", own_origin) != own_origin:
        return JSONResponse({"error": "Requests from other sites are refused."}, 403)
    response = await call_next(request)
    response.headers.update(SECURITY_HEADERS)
    return response
