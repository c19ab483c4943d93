"""Load the web API with 16 clients, beside a bare Starlette route. Usage: web_api.py WORKSPACE [SECONDS [DATABASE_URL]]

The servers take turns, so that both meet the same machine. Each client keeps one connection open.
"""

import asyncio
import random
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import quote, urlsplit

import psutil
from measure import print_table

CLIENTS = 16
ROUNDS = 6
BARE_SECONDS = 1.0


def serve_bare_route() -> None:
    import uvicorn
    from starlette.applications import Starlette
    from starlette.responses import JSONResponse
    from starlette.routing import Route

    async def hello(request: object) -> JSONResponse:
        return JSONResponse({"hello": "world"})

    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/", flush=True)
    uvicorn.Server(uvicorn.Config(Starlette(routes=[Route("/", hello)]), log_level="warning")).run([listener])


@contextmanager
def server(*arguments: str) -> Iterator[tuple[psutil.Process, int]]:
    """Start a server that prints its address, and give its process and its port."""
    with psutil.Popen([sys.executable, *arguments], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, urlsplit(process.stdout.readline().split()[-1]).port
        finally:
            process.terminate()


async def client(port: int, paths: list[str], seconds: float, counts: Counter[str]) -> None:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline:
        writer.write(f"GET {random.choice(paths)} HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n".encode())
        head = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
        counts["requests"] += 1
        if not head.startswith(b"HTTP/1.1 200") or b'"error":{' in body:
            counts["errors"] += 1
    writer.close()


def load(process: psutil.Process, port: int, paths: list[str], seconds: float) -> Counter[str]:
    """Return the requests and errors of one turn, its seconds, and the server's CPU seconds."""

    async def clients() -> None:
        await asyncio.gather(*(client(port, paths, seconds, counts) for _ in range(CLIENTS)))

    counts: Counter[str] = Counter()
    cpu_before = sum(process.cpu_times()[:2])
    started = time.perf_counter()
    asyncio.run(clients())
    return counts + Counter(seconds=time.perf_counter() - started, cpu=sum(process.cpu_times()[:2]) - cpu_before)


def main(root: str, seconds: str = "60", db: str | None = None) -> None:
    from kbtools.conceptnet.graph import Graph
    from kbtools.workspace.workspace import Workspace

    random.seed(0)
    graph = Graph.open(root)
    nodes = Workspace(root).require("conceptnet").find("graph").metrics["nodes"]
    hubs = [f"/c/en/{quote(term)}" for term in graph.terms(range(min(nodes, 10_000)))]
    others = [f"/c/en/{quote(term)}" for term in graph.terms(random.choices(range(nodes), k=50_000))]
    workloads = {
        "`/c/en/…`, any concept": others,
        "`/c/en/…`, the 10,000 best connected": hubs,
        "`/query?start=…&rel=/r/IsA`, the same": [f"/query?start={uri}&rel=/r/IsA" for uri in hubs],
    }
    totals = {name: Counter() for name in ("bare Starlette route", *workloads)}
    megabytes = []
    command = ["-m", "kbtools_cli.cli", "serve", "--port", "0", "--workspace", root, *(["--db", db] if db else [])]
    with server(*command) as ours, server(__file__, "--bare") as bare:
        for _ in range(ROUNDS):
            totals["bare Starlette route"] += load(*bare, ["/"], min(BARE_SECONDS, float(seconds) / ROUNDS / 3))
            for name, paths in workloads.items():
                totals[name] += load(*ours, paths, float(seconds) / ROUNDS / len(workloads))
            megabytes.append(round(ours[0].memory_info().rss / 1e6))
    rates = {
        name: (each["requests"] / each["seconds"], each["requests"] / each["cpu"]) for name, each in totals.items()
    }
    bare_rate, bare_cpu_rate = rates["bare Starlette route"]
    print_table(
        ["", "Requests a second", "Over bare", "Requests a CPU second", "Over bare", "Errors"],
        (
            (name, round(rate), rate / bare_rate, round(cpu_rate), cpu_rate / bare_cpu_rate, totals[name]["errors"])
            for name, (rate, cpu_rate) in rates.items()
        ),
    )
    print(f"\nThe server's MB after each round: {megabytes}")


if __name__ == "__main__":
    if sys.argv[1:] == ["--bare"]:
        serve_bare_route()
    else:
        main(*sys.argv[1:])
