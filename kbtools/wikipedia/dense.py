"""Dense retrieval: every sentence encoded once, and searched through FAISS."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from indexes.apart import build_apart, search_apart
from indexes.vectors import unit
from kbtools.files.arrays import write_array, write_rows
from kbtools.files.durable import replacing
from kbtools.layers.pretrained import model_name
from kbtools.layers.sentence_encoder import SentenceEncoder
from kbtools.progress import log, progress
from kbtools.training.runtime import Runtime
from kbtools.wikipedia.corpus import Corpus
from kbtools.wikipedia.queries import Query
from kbtools.wikipedia.retrieval import Hit
from kbtools.workspace.artifact import Artifact, Recipe
from kbtools.workspace.workspace import CURRENT, Stage, Workspace

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
VECTORS_FILE = "sentences.npy"
SHARD_SENTENCES = 8192
QUERY_LABELS = 4


def build_dense_index(workspace: Workspace, corpus: Artifact, encoder: str | None = None) -> Artifact:
    """Encoded shards are kept as they are finished, so a rerun goes on where the last one stopped."""
    name = model_name(encoder or DEFAULT_ENCODER)
    recipe = Recipe("dense", 1, {"encoder": name}, {"corpus": corpus}, credit=corpus.manifest["credit"])
    artifact = workspace.publish(recipe, lambda stage: _build(stage, Corpus(corpus), SentenceEncoder(name, Runtime())))
    workspace.point("dense", CURRENT, artifact)
    return artifact


def _build(stage: Stage, corpus: Corpus, encoder: SentenceEncoder) -> dict[str, Any]:
    count = corpus.sentence_count
    shards = {start: stage.work / f"{start}.npy" for start in range(0, count, SHARD_SENTENCES)}
    done = sum(min(SHARD_SENTENCES, count - start) for start, path in shards.items() if path.exists())
    log.info("Encoding %s sentences", f"{count - done:,}")
    with progress("Encoding", count, " sentences", done) as bar:
        for start, path in shards.items():
            if not path.exists():
                sentences = sorted(corpus.sentences(range(start, start + SHARD_SENTENCES)).values())
                with replacing(path) as draft:
                    write_array(draft, unit(encoder.encode([f"{s.title}: {s.text}" for s in sentences])), np.float16)
                bar.update(len(sentences))
    write_rows(stage.out / VECTORS_FILE, (count, encoder.width), np.float16, map(np.load, shards.values()))
    return build_apart(stage.out / VECTORS_FILE, stage.out)


class DenseRetriever:
    def __init__(self, index: Artifact) -> None:
        self.folder = index.path.resolve()
        # In fp32, a query's vector does not depend on the batch that it came in.
        self.encoder = SentenceEncoder(index.settings["encoder"], Runtime(precision="fp32"))

    def retrieve(self, queries: Sequence[Query], count: int) -> Iterator[list[Hit]]:
        for at in range(0, len(queries), 2048):
            texts = [f"{q.question} {', '.join(q.labels[:QUERY_LABELS])}".strip() for q in queries[at : at + 2048]]
            results = search_apart(self.folder, self.folder / VECTORS_FILE, self.encoder.encode(texts), count)
            for text, (ids, cosines) in zip(texts, results, strict=True):
                yield list(map(Hit, ids.tolist(), cosines.tolist())) if text else []
