"""The ASGI app of the web API: routing, access, threads and errors."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qsl

import msgspec
from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from kbtools.conceptnet.web_api import CONTEXT
from kbtools.errors import BadInput, KbtoolsError
from kbtools.web import edge_routes, term_routes
from kbtools.web.access import Access
from kbtools.web.live_graph import LiveGraph
from kbtools.web.replies import Json, Refusal, Request, error

VERSION = "5.7.0"  # the ConceptNet whose JSON-LD context the replies use
MAX_URL_BYTES = 16_384
DATABASE_THREADS = 8  # fewer than SQLAlchemy's pool has connections, so that no request waits for one
VECTOR_THREADS = 2

Handler = Callable[[Request], Json]

# By the first segment of the path.
ROUTES: dict[str, Handler] = {
    "a": edge_routes.assertion,
    "c": edge_routes.lookup,
    "d": edge_routes.lookup,
    "r": edge_routes.lookup,
    "s": edge_routes.lookup,
    "query": edge_routes.query,
    "search": edge_routes.query,
    "related": term_routes.related,
    "relatedness": term_routes.relatedness,
    "uri": term_routes.uri,
    "normalize": term_routes.uri,
    "standardize": term_routes.uri,
}


class WebApi:
    """An ASGI app that answers the routes of ConceptNet's web API from a graph.

    Args:
        graph: The graph to serve.
        access: The host names and origins to answer.
        fallback: The app for every other path. It does its own access checks.
    """

    def __init__(self, graph: LiveGraph, access: Access, fallback: ASGIApp | None = None) -> None:
        self._graph = graph
        self._access = access
        self._fallback = fallback
        self._app: ASGIApp = self._respond
        if access.origins:
            self._app = CORSMiddleware(self._respond, access.origins, ["GET", "HEAD"], allow_headers=["*"])
        # Separate pools, so that look-ups go on while a text encoder loads.
        self._database_threads = ThreadPoolExecutor(DATABASE_THREADS)
        self._vector_threads = ThreadPoolExecutor(VECTOR_THREADS)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_http = scope["type"] == "http"
        if self._fallback and not (is_http and _first_segment(scope["path"]) in ROUTES):
            await self._fallback(scope, receive, send)
        elif is_http:
            await self._app(scope, receive, send)

    async def _respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            reply = await self._run(*self._route(scope))
            status = 200
        except (Refusal, KbtoolsError) as failure:
            status = _status_of(failure)
            reply = error(status, str(failure))
        except ModuleNotFoundError as failure:  # a term outside the graph needs the text encoder
            status = 503
            reply = error(status, f"This request needs {failure.name}, which is not installed on the server.")
        body = msgspec.json.encode({"@context": [CONTEXT], **reply, "version": VERSION})
        headers = {"X-Content-Type-Options": "nosniff"}
        if status == 405:
            headers["Allow"] = "GET, HEAD"
        await Response(body, status, headers, "application/json")(scope, receive, send)

    def _route(self, scope: Scope) -> tuple[Handler, Request]:
        """Check a request, and return its handler and its decoded form."""
        headers = Headers(scope=scope)
        if refusal := self._access.refusal(headers.get("host", ""), headers.get("origin")):
            raise Refusal(*refusal)
        if len(scope["path"].encode()) + len(scope["query_string"]) > MAX_URL_BYTES:
            raise Refusal(414, f"The URL is longer than the limit of {MAX_URL_BYTES:,} bytes.")
        path = "/" + _without_nul(scope["path"]).strip("/")
        handler = _describe if path == "/" else ROUTES.get(_first_segment(path))
        if handler is None:
            raise Refusal(404, f"{path!r} is not a route of the web API. The page is served only on 127.0.0.1.")
        if scope["method"] not in ("GET", "HEAD"):
            raise Refusal(405, "The web API is read-only. Use GET.")
        query: dict[str, str] = {}
        for name, value in parse_qsl(scope["query_string"].decode(errors="replace")):
            query.setdefault(name, _without_nul(value))
        return handler, Request(path, query, self._graph)

    async def _run(self, handler: Handler, request: Request) -> Json:
        # SQLite reads a page of a concept's edges from an index in less time than a thread takes to wake.
        is_concept_page = request.path.startswith("/c/") and request.path.count("/") > 2
        if is_concept_page and request.query.keys() <= {"limit", "offset"} and not self._graph.db:
            return handler(request)
        uses_vectors = handler in (term_routes.related, term_routes.relatedness)
        threads = self._vector_threads if uses_vectors else self._database_threads
        return await asyncio.get_running_loop().run_in_executor(threads, handler, request)


def _describe(request: Request) -> Json:
    return {"rdfs:comment": "kbtools serves the routes of ConceptNet's web API here. Try /c/en/dog."}


def _first_segment(path: str) -> str:
    return path.lstrip("/").partition("/")[0]


def _without_nul(text: str) -> str:
    """Replace NUL, which PostgreSQL refuses, with a character that matches nothing either."""
    return text.replace("\0", "\ufffd")


def _status_of(failure: Exception) -> int:
    if isinstance(failure, Refusal):
        return failure.status
    return 400 if isinstance(failure, BadInput) else 503  # no graph, no vectors, or no database
