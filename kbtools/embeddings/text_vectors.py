"""The text stage: a sentence encoder's vector for the text of each concept."""

import json
import os
from collections.abc import Iterator
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from kbtools.conceptnet.graph import Graph
from kbtools.conceptnet.terms import term_text
from kbtools.console.messages import argument
from kbtools.console.progress import log, progress
from kbtools.files.arrays import mmap_array, write_array, write_rows
from kbtools.files.durable import atomic_write
from kbtools.runtime.pretrained import from_pretrained, pin
from kbtools.training.runtime import Runtime
from kbtools.workspace import kinds
from kbtools.workspace.artifact import Artifact, Recipe
from kbtools.workspace.workspace import Stage, Workspace

if TYPE_CHECKING:
    from kbtools.embeddings.sentence_encoder import SentenceEncoder

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
WEIGHTS_FILE = "model.safetensors"
NO_ENCODER = "none"
TEXT_VECTORS = "vectors.npy"
SHARD_TERMS = 8192


def choose_encoder(name: str | None) -> str | None:
    """Return the pinned name of the text encoder to build with, or None to use the graph's vectors alone.

    Args:
        name: A Hugging Face id, a folder or "none". Default: $KBTOOLS_TEXT_ENCODER, else `DEFAULT_ENCODER`,
            which is given up with a warning if it cannot be fetched.
    """
    name = name or os.environ.get("KBTOOLS_TEXT_ENCODER")
    if name:
        return None if name.lower() == NO_ENCODER else pin(name)
    try:
        return _fetch_default_encoder()
    except Exception as error:  # the hub's HTTP library, and so its errors, vary by version
        log.warning(
            "%s could not be fetched (%s). Run this again with a network, or name a copy with %s",
            DEFAULT_ENCODER,
            str(error).strip().partition("\n")[0],
            argument("encoder", "FOLDER"),
        )
        return None


def _fetch_default_encoder() -> str:
    """Return the pinned name of the default encoder, downloading its weights unless the hub's cache has them."""
    import huggingface_hub as hub

    path = hub.try_to_load_from_cache(DEFAULT_ENCODER, WEIGHTS_FILE)
    if not isinstance(path, str):
        # Unlike a download, this is not retried, so a machine with no network waits for nothing.
        size = hub.get_hf_file_metadata(hub.hf_hub_url(DEFAULT_ENCODER, WEIGHTS_FILE)).size or 0
        log.info("Fetching the text encoder %s from Hugging Face, once: %.0f MB", DEFAULT_ENCODER, size / 1e6)
        path = hub.hf_hub_download(DEFAULT_ENCODER, WEIGHTS_FILE)
    return f"{DEFAULT_ENCODER}@{Path(path).parent.name}"  # the cache keeps a file in a folder named after its commit


@cache
def load_encoder(name: str, runtime: Runtime) -> "SentenceEncoder":
    """Load a text encoder, once in each process. This imports torch."""
    from transformers import AutoModel

    from kbtools.embeddings.sentence_encoder import SentenceEncoder

    from_pretrained(AutoModel, name)  # refuses missing weights, which sentence-transformers would fill at random
    return SentenceEncoder(name, runtime)


def build_text_vectors(workspace: Workspace, graph: Artifact, encoder: str, runtime: Runtime) -> Artifact:
    """Encode the text of a graph's concepts. A rerun resumes, and terms encoded for an earlier graph are reused.

    Args:
        workspace: Where to store the vectors.
        graph: A graph artifact.
        encoder: A pinned name, from `choose_encoder`.
        runtime: The device and precision.
    """
    recipe = Recipe(kinds.TEXT_VECTORS, {"encoder": encoder}, {"graph": graph}, credit=graph.manifest["credit"])
    return workspace.publish(recipe, lambda stage: _build(stage, workspace, graph, encoder, runtime))


def _build(stage: Stage, workspace: Workspace, graph: Artifact, encoder: str, runtime: Runtime) -> dict[str, int]:
    terms = Graph.of(graph).terms()
    earlier_rows, earlier_vectors = _earlier_vectors(workspace, encoder)
    rows = np.array([earlier_rows.get(term, -1) for term in terms])
    missing_count = int(np.count_nonzero(rows < 0))
    if missing_count:
        log.info("Encoding the text of %s concepts with %s", f"{missing_count:,}", encoder)
    shards = {}
    with progress("Encoding", missing_count, " concepts") as bar:
        for start in range(0, len(terms), SHARD_TERMS):
            missing = start + np.flatnonzero(rows[start : start + SHARD_TERMS] < 0)
            texts = [term_text(terms[concept_id]) for concept_id in missing]
            if not texts:
                continue
            # Named by its content, because a rerun may find other earlier vectors.
            shards[start] = stage.work / f"{sha256(json.dumps(texts).encode()).hexdigest()}.npy"
            if not shards[start].exists():
                with atomic_write(shards[start]) as draft:
                    write_array(draft, load_encoder(encoder, runtime).encode_phrases(texts), np.float16)
            bar.update(len(texts))
    width = mmap_array(shards[min(shards)]).shape[1] if shards else earlier_vectors.shape[1]

    def chunks() -> Iterator[np.ndarray]:
        for start in range(0, len(terms), SHARD_TERMS):
            chunk_rows = rows[start : start + SHARD_TERMS]
            chunk = np.empty((len(chunk_rows), width), np.float16)
            if start in shards:
                chunk[chunk_rows < 0] = np.load(shards[start])
            if earlier_rows:
                chunk[chunk_rows >= 0] = earlier_vectors[chunk_rows[chunk_rows >= 0]]
            yield chunk

    write_rows(stage.out / TEXT_VECTORS, (len(terms), width), np.float16, chunks())
    return {"terms": len(terms), "encoded": missing_count}


def _earlier_vectors(workspace: Workspace, encoder: str) -> tuple[dict[str, int], np.ndarray]:
    """Return the row of each term in the largest stored table of this encoder's vectors, and that table."""
    ids = workspace.stored_ids(f"{kinds.TEXT_VECTORS.name}/*")
    stored = [Artifact.open(workspace.artifacts / artifact_id) for artifact_id in ids]
    usable = [
        artifact
        for artifact in stored
        if artifact.settings["encoder"] == encoder and workspace.stored_ids(artifact.manifest["inputs"]["graph"])
    ]
    if not usable:
        return {}, np.empty((0, 0), np.float16)
    largest = max(usable, key=lambda artifact: artifact.metrics["terms"])
    largest.verify()
    rows = {term: row for row, term in enumerate(Graph.of(largest).terms())}
    return rows, mmap_array(largest.path / TEXT_VECTORS)
