"""`build-wikipedia`."""

from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

from kbtools.config import require_at_least
from kbtools.errors import BadInput
from kbtools.files.download import address, local_copy
from kbtools.files.streams import COMPRESSIONS
from kbtools.progress import log
from kbtools.resources import require_disk
from kbtools.wikipedia.cleaning import Page, cleaned
from kbtools.wikipedia.dump import dump_files, read_dump
from kbtools.wikipedia.writer import write_corpus
from kbtools.workspace.artifact import Artifact, Recipe, Source
from kbtools.workspace.workspace import CURRENT, Workspace

CREDIT = "Text by Wikipedia's contributors, CC BY-SA 4.0. Each sentence keeps a link to its article."
SIMPLE, API = "simple", "api"
VERSION = 1


def build_wikipedia(
    workspace: Workspace,
    source: str | Path = SIMPLE,
    *,
    workers: int | None = None,
    contact: str | None = None,
    dataset: str | None = None,
    terms: str | Path | None = None,
    pairs: bool = False,
    dense: bool = False,
    encoder: str | None = None,
) -> dict[str, Any]:
    """Build the corpus from a file, folder or URL, from "simple" (Simple English Wikipedia), or from "api".

    "api" searches for each line of `terms`, or else for a dataset's query words (and `pairs` of them).
    `dense`, or naming an `encoder`, also builds the index for dense retrieval.
    """
    require_at_least(1, workers=workers)
    if source != API and (terms or pairs):
        raise BadInput("--terms and --pairs choose what to fetch from the live API. Use them with: build-wikipedia api")
    if source == API:
        from kbtools.wikipedia.live import fetch_pages

        fetched = fetch_pages(workspace, contact, dataset, terms, pairs)
        recipe = Recipe("wikipedia", VERSION, {"source": API, "content": fetched.digest}, credit=CREDIT)
        artifact = _publish(workspace, recipe, fetched.pages(), workers, "What Wikipedia returned")
    else:
        location = address("KBTOOLS_SIMPLE_WIKIPEDIA_URL") if source == SIMPLE else source
        path = local_copy(location, workspace.cache, "Fetch a dump another way, then run: kbtools build-wikipedia FILE")
        files = dump_files(path)
        recipe = Recipe("wikipedia", VERSION, sources=[Source.of(file) for file in files], credit=CREDIT)
        if not workspace.finished(recipe):
            packed = sum(file.stat().st_size * (1 if file.suffix.lower() in COMPRESSIONS else 0.25) for file in files)
            require_disk(workspace.root, packed, f"The corpus from {path}", "Name a smaller dump, such as simple")
        log.info("Reading %s", path)
        artifact = _publish(workspace, recipe, chain.from_iterable(map(read_dump, files)), workers, str(path))
    workspace.point("wikipedia", CURRENT, artifact)
    result = {**artifact.metrics, "artifact": artifact.id}
    if dense or encoder:
        from kbtools.wikipedia.dense import build_dense_index

        result["dense"] = build_dense_index(workspace, artifact, encoder).metrics
    return result


def _publish(workspace: Workspace, recipe: Recipe, pages: Iterable[Page], workers: int | None, source: str) -> Artifact:
    return workspace.publish(recipe, lambda stage: write_corpus(stage.out, cleaned(pages, workers), source))
