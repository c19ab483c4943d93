"""Dense retrieval: every sentence encoded once, and searched through FAISS."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from transformers import AutoModel

from indexes.subprocess import build_in_subprocess, search_in_subprocess
from kbtools.console.messages import argument, command
from kbtools.console.progress import log, progress
from kbtools.embeddings.sentence_encoder import SentenceEncoder
from kbtools.errors import BadInput
from kbtools.files.arrays import mmap_array, write_array, write_rows
from kbtools.files.durable import atomic_write
from kbtools.runtime.pretrained import from_pretrained, pin, revision_of
from kbtools.training.runtime import Runtime
from kbtools.wikipedia.corpus import Corpus
from kbtools.wikipedia.queries import Query
from kbtools.wikipedia.retrieval import Hit
from kbtools.workspace import kinds
from kbtools.workspace.artifact import Artifact, Recipe
from kbtools.workspace.refs import CURRENT
from kbtools.workspace.workspace import Stage, Workspace

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
VECTORS_FILE = "sentences.npy"
SHARD_SENTENCES = 8192
QUERY_LABELS = 4
QUERY_BATCH_SIZE = 2048
SENTENCES_CHECKED = 8
SAME_ENCODER_COSINE = 0.99  # leaves room for an index that was encoded in bf16


def build_dense_index(
    workspace: Workspace, corpus: Artifact, encoder: str | None = None, runtime: Runtime | None = None
) -> Artifact:
    """Encode and index a corpus's sentences, and put the index in use. A rerun resumes from the finished shards."""
    name = pin(encoder or DEFAULT_ENCODER)
    recipe = Recipe(kinds.DENSE, {"encoder": name}, {"corpus": corpus}, credit=corpus.manifest["credit"])
    previous = workspace.lookup("dense")
    if previous and not revision_of(previous.settings["encoder"]):
        log.warning("The dense index does not record its encoder's revision, so the sentences are encoded again")
    artifact = workspace.publish(recipe, lambda stage: _build(stage, Corpus(corpus), name, runtime or Runtime()))
    workspace.set_ref("dense", CURRENT, artifact)
    return artifact


def _build(stage: Stage, corpus: Corpus, name: str, runtime: Runtime) -> Mapping[str, object]:
    from_pretrained(AutoModel, name)  # refuses missing weights, which sentence-transformers would fill at random
    encoder = SentenceEncoder(name, runtime)
    count = corpus.sentence_count
    shards = {start: stage.work / f"{start}.npy" for start in range(0, count, SHARD_SENTENCES)}
    done = sum(min(SHARD_SENTENCES, count - start) for start, path in shards.items() if path.exists())
    log.info("Encoding %s sentences", f"{count - done:,}")
    with progress("Encoding", count, " sentences", done) as bar:
        for start, path in shards.items():
            if not path.exists():
                texts = _texts(corpus, range(start, start + SHARD_SENTENCES))
                with atomic_write(path) as draft:
                    write_array(draft, encoder.encode(texts), np.float16)
                bar.update(len(texts))
    width = mmap_array(shards[0]).shape[1]
    write_rows(stage.out / VECTORS_FILE, (count, width), np.float16, map(np.load, shards.values()))
    return build_in_subprocess(stage.out / VECTORS_FILE, stage.out, allow_gpu=runtime.share_gpu())


def _texts(corpus: Corpus, ids: range) -> list[str]:
    return [f"{sentence.title}: {sentence.text}" for sentence in sorted(corpus.sentences(ids).values())]


class DenseRetriever:
    """Finds the sentences nearest to a query, with the very encoder that built the index."""

    def __init__(self, index: Artifact, runtime: Runtime) -> None:
        self.folder = index.path.resolve()
        name = index.settings["encoder"]
        # An index that records no revision was also mean-pooled without prompts, and its queries must match.
        is_unpinned = revision_of(name) is None
        # In fp32, a query's vector does not depend on the batch that it came in.
        self.encoder = SentenceEncoder(name, Runtime(runtime.device, "fp32"), mean_pooling=is_unpinned)
        if is_unpinned:
            self._require_same_encoder(Corpus(index.input("corpus")), name)

    def retrieve(self, queries: Sequence[Query], count: int) -> Iterator[list[Hit]]:
        """Yield each query's best hits. Scores are cosines."""
        for start in range(0, len(queries), QUERY_BATCH_SIZE):
            batch = queries[start : start + QUERY_BATCH_SIZE]
            texts = [f"{query.question} {', '.join(query.labels[:QUERY_LABELS])}".strip() for query in batch]
            vectors = self.encoder.encode_queries(texts)
            results = search_in_subprocess(self.folder, self.folder / VECTORS_FILE, vectors, count)
            for text, (ids, cosines) in zip(texts, results, strict=True):
                yield list(map(Hit, ids.tolist(), cosines.tolist())) if text else []

    def _require_same_encoder(self, corpus: Corpus, name: str) -> None:
        encoded = self.encoder.encode(_texts(corpus, range(SENTENCES_CHECKED)))
        stored = mmap_array(self.folder / VECTORS_FILE)[: len(encoded)]
        if stored.shape != encoded.shape or (stored * encoded).sum(1).min() < SAME_ENCODER_COSINE:
            raise BadInput(
                f"The encoder {name} has changed since the dense index was built. "
                f"Run {command('build_wikipedia')} again with {argument('dense', True)}."
            )
