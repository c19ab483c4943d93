"""The `serve` command: ConceptNet's web API and, on this machine only, a page with its own JSON API."""

import errno
import socket
from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from pathlib import Path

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

from kbtools.console.failures import describe_failure
from kbtools.console.messages import argument
from kbtools.console.progress import log
from kbtools.errors import BadInput, UnknownConcept
from kbtools.training.runtime import Runtime
from kbtools.web.access import LOCAL_NAMES, LOOPBACK, Access
from kbtools.web.app import WebApi
from kbtools.web.live_graph import LiveGraph
from kbtools.workspace.workspace import WorkspaceLike, as_workspace
from vqa_models.web.api import MAX_UPLOAD_BYTES, Api, Json, Query

SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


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
        Route("/api/article", partial(_respond, api.article)),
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
    except UnknownConcept as error:
        suggestions = await run_in_threadpool(attrgetter("suggestions"), error)  # which reads every term
        return JSONResponse({"error": str(error), "suggestions": suggestions}, 400)
    except Exception as error:
        if message := describe_failure(error):
            return JSONResponse({"error": message}, 400)
        raise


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
    response.headers["Cache-Control"] = "no-cache"  # or a browser would mix two versions' scripts after an upgrade
    return response
