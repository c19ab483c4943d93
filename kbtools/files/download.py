"""The one download helper: progress, resume, checksum and cache."""

import hashlib
import os
import shutil
import time
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import urldefrag, urlsplit

from kbtools.errors import NetworkError, NotFound
from kbtools.files.durable import sha256, sync
from kbtools.progress import log, progress

ATTEMPTS = 4
RETRY_SECONDS = 0.5

# Setting the variable points that download at a mirror.
DEFAULT_ADDRESSES = {
    "KBTOOLS_CONCEPTNET_URL": "https://s3.amazonaws.com/conceptnet/downloads/2019/edges/"
    "conceptnet-assertions-5.7.0.csv.gz"
    "#sha256=accd65fe94038584295574ddc26e1500c1919c8c4532bf771811cafd0948af7e",
    "KBTOOLS_SIMPLE_WIKIPEDIA_URL": "https://dumps.wikimedia.org/simplewiki/latest/"
    "simplewiki-latest-pages-articles.xml.bz2",
    "KBTOOLS_GLOVE_URL": "https://github.com/RaRe-Technologies/gensim-data/releases/download/"
    "glove-wiki-gigaword-300/glove-wiki-gigaword-300.gz",
    "KBTOOLS_OKVQA_URL": "https://okvqa.allenai.org/static/data",
    "KBTOOLS_COCO_URL": "http://images.cocodataset.org",
    "KBTOOLS_WIKIPEDIA_API_URL": "https://en.wikipedia.org/w/api.php",
}


def address(variable: str) -> str:
    return os.environ.get(variable) or DEFAULT_ADDRESSES[variable]


def local_copy(source: str | Path, cache: Path, offline_remedy: str) -> Path:
    """A path as it is, or a URL downloaded into the cache."""
    if str(source).lower().startswith(("http://", "https://")):
        return download(str(source), cache, offline_remedy)
    return Path(source)


def download(url: str, cache: Path, offline_remedy: str, quiet: bool = False) -> Path:
    """Fetch a URL once. A `#sha256=…` fragment is checked before the file is kept."""
    # Imported here, since they take longer to load than a small local file does to read.
    import httpx
    from filelock import FileLock

    key = hashlib.sha256(url.encode()).hexdigest()[:16]
    url, fragment = urldefrag(url)
    parts = urlsplit(url)
    # A private mirror's address can hold a password or a token.
    shown = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
    target = cache / "downloads" / key / (Path(parts.path).name.strip(".") or "download")
    if target.exists():
        return target
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f"{target.name}.partial")
    with FileLock(target.with_name(f"{target.name}.lock")):
        if target.exists():
            return target
        for attempt in range(1, ATTEMPTS + 1):
            try:
                _fetch_rest(url, shown, partial, quiet)
                break
            except (httpx.HTTPError, httpx.InvalidURL) as error:
                status = error.response.status_code if isinstance(error, httpx.HTTPStatusError) else None
                if attempt == ATTEMPTS or (status and status < 500 and status not in (416, 429)):
                    cause = f"HTTP {status}" if status else str(error) or type(error).__name__
                    failure = NotFound if status == httpx.codes.NOT_FOUND else NetworkError
                    raise failure(f"Could not download {shown} ({cause}). {offline_remedy}") from None
                time.sleep(RETRY_SECONDS * attempt)
        if fragment.startswith("sha256=") and sha256(partial) != fragment.removeprefix("sha256=").lower():
            partial.unlink()
            raise NetworkError(f"{shown} arrived with the wrong SHA-256, and was discarded. {offline_remedy}")
        sync(partial)
        partial.replace(target)
    return target


@lru_cache(1)
def _trusted_certificates() -> Any:
    import httpx

    return httpx.create_ssl_context()  # slower to load than a photo is to fetch


def _fetch_rest(url: str, shown: str, partial: Path, quiet: bool) -> None:
    import httpx

    validator = partial.with_suffix(".validator")
    held = partial.stat().st_size if partial.exists() and validator.exists() else 0
    headers = {"User-Agent": f"kbtools/{version('kbtools')} (dataset download)", "Accept-Encoding": "identity"}
    if held:
        # If-Range makes a server whose file has changed send all of it, not a tail that would not fit.
        headers |= {"Range": f"bytes={held}-", "If-Range": validator.read_text()}
    with httpx.stream(
        "GET", url, headers=headers, follow_redirects=True, timeout=30, verify=_trusted_certificates()
    ) as reply:
        if reply.status_code == httpx.codes.REQUESTED_RANGE_NOT_SATISFIABLE:
            partial.unlink(missing_ok=True)
        reply.raise_for_status()
        if reply.status_code != httpx.codes.PARTIAL_CONTENT:
            held = 0
            partial.write_bytes(b"")
            validator.unlink(missing_ok=True)
            if identity := reply.headers.get("ETag") or reply.headers.get("Last-Modified"):
                validator.write_text(identity)
        rest = int(reply.headers.get("Content-Length", 0))
        if rest > shutil.disk_usage(partial.parent).free:
            raise NetworkError(f"{shown} needs {rest / 1e6:,.0f} MB. Free some space in {partial.parent}.")
        if not quiet:
            log.info("Downloading %s (%s)", shown, f"{(held + rest) / 1e6:,.1f} MB" if rest else "size unknown")
        with partial.open("ab") as file, progress("Downloading", held + rest or None, "B", held) as bar:
            for block in reply.iter_raw():
                bar.update(file.write(block))
