"""Look-ups in trained embeddings. Only a phrase that the graph lacks can load torch, for its text encoder."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import sqlalchemy as sql

from indexes.vectors import CHUNK_ROWS, l2_normalize
from kbtools.conceptnet.database import TRIPLES_FILE
from kbtools.conceptnet.graph import Graph
from kbtools.conceptnet.lookups import CONCEPTS, EDGES, Concept
from kbtools.conceptnet.terms import SYMMETRIC_RELATIONS, term_text, to_term, to_uri
from kbtools.console.messages import command
from kbtools.embeddings.neighbours import CONCEPT_VECTORS, FAISS_CLASHES_WITH_TORCH, ConceptIndex, nearest_among
from kbtools.embeddings.relatedness import PhraseEncoder
from kbtools.embeddings.scorers import SCORERS
from kbtools.embeddings.tables import open_table
from kbtools.errors import MissingArtifact, UnknownConcept
from kbtools.files.arrays import mmap_array
from kbtools.runtime.config import require_at_least
from kbtools.workspace.artifact import Artifact
from kbtools.workspace.workspace import Workspace, WorkspaceLike, as_workspace

if TYPE_CHECKING:
    from kbtools.embeddings.graph_scores import GraphScores

RELATION_VECTORS = "relations.npy"
PRIORS = "priors.npy"
GRAPH_ALONE = "Similarity and relatedness use the graph's vectors alone, without a text encoder's."
KNOWN_EDGE_LOGIT = 5.0  # or a guess with several paths to it would come before an edge of the graph
MAX_SCANNED_CONCEPTS = 20_000  # of those under a URI prefix that the index finds too few of


class ScoredConcept(NamedTuple):
    """A concept's term, with its cosine or its link-prediction score."""

    term: str
    score: float


def symmetric_ids(relations: Sequence[str]) -> list[int]:
    """Return the ids of the symmetric ones among a graph's relations."""
    return [relation_id for relation_id, name in enumerate(relations) if name in SYMMETRIC_RELATIONS]


def current_embeddings(workspace: Workspace) -> Artifact:
    """Return the embeddings that a workspace has in use, or raise `MissingArtifact`."""
    current = workspace.lookup("conceptnet")
    embeddings = current.find("embeddings") if current else None
    if embeddings:
        return embeddings
    remedy = "To train them on the graph in use, run" if current else "Run"
    build = workspace.spell_command("build_conceptnet")
    raise MissingArtifact(f"The workspace {workspace.root} has no graph embeddings. {remedy}: {build}")


class ConceptSpace:
    """A graph's concept vectors, for similarity, relatedness and link prediction. One instance can serve many threads.

    Attributes:
        graph: The graph that they belong to.
        vectors: [concepts, D], the trained embeddings, memory-mapped. Row i belongs to the concept with id i.
        relatedness_vectors: The same for `similar`, `related` and `relatedness`: the embeddings joined with a text
            encoder's vectors or, where the index has none, `vectors` itself.
        encoder: The name of that text encoder, or None.
    """

    def __init__(self, embeddings: Artifact, index: Artifact | None = None) -> None:
        self.embeddings = embeddings
        self.graph = Graph.of(embeddings)
        self.vectors = open_table(embeddings.path / CONCEPT_VECTORS)
        self._index = ConceptIndex(index) if index else None
        self.relatedness_vectors = self._index.vectors if self._index else self.vectors
        self._phrases = PhraseEncoder(self.graph, self.relatedness_vectors, index)
        self.encoder = self._phrases.encoder

    @classmethod
    def open(cls, workspace: WorkspaceLike = None) -> "ConceptSpace":
        """Open the embeddings that a workspace has in use, with their index if they have one."""
        workspace = as_workspace(workspace)
        current_embeddings(workspace)  # its message names the workspace
        return cls.of(workspace.require("conceptnet"))

    @classmethod
    def of(cls, artifact: Artifact) -> "ConceptSpace":
        """Open an embeddings artifact, or an index with its embeddings."""
        embeddings = artifact.find("embeddings")
        if embeddings is None:
            raise MissingArtifact(f"The graph has no embeddings. To train them, run: {command('build_conceptnet')}")
        return cls(embeddings, artifact if artifact.kind == "index" else None)

    @property
    def note(self) -> str | None:
        """A message for the user if there are no text vectors, and otherwise None."""
        return None if self.encoder else f"{GRAPH_ALONE} To add them, run with a network: {command('build_conceptnet')}"

    def vector(self, text: str) -> np.ndarray:
        """Return the trained float32 embedding [D] of the concept that a phrase, a term or a URI names."""
        return self.vectors[self.graph.concept(text).id].astype(np.float32)

    def find_concept(self, text: str) -> Concept | None:
        """Return the concept that a phrase, a term or a URI names, or None if the graph lacks it."""
        try:
            return self.graph.concept(text)
        except UnknownConcept:
            return None

    def encode(self, texts: Sequence[str]) -> np.ndarray:
        """Return unit vectors [texts, D] whose dot products are the relatedness of any phrases, terms or URIs.

        A text that the graph lacks gets its vector from the text encoder and from those of its words that the graph
        has. With neither, its vector is zero.
        """
        vectors = np.empty((len(texts), self.relatedness_vectors.shape[1]), np.float32)
        unknown = {}
        for row, text in enumerate(texts):
            if concept := self.find_concept(text):
                vectors[row] = self.relatedness_vectors[concept.id]
            else:
                unknown[row] = term_text(to_term(text.encode(errors="replace").decode(), self.graph.language))
        vectors[list(unknown)] = self._phrases.encode(list(unknown.values()))
        return l2_normalize(vectors)

    def relatedness(self, first: str, second: str) -> float:
        """Return the cosine, from -1 to 1, of two phrases, terms or URIs. They need not be in the graph."""
        vectors = self.encode([first, second])
        return float(np.clip(vectors[0] @ vectors[1], -1, 1))

    def similar(self, text: str, limit: int = 10, rare: bool = False) -> list[ScoredConcept]:
        """Find a concept's nearest neighbours by cosine.

        Args:
            text: A phrase, a term or a URI that names a concept.
            limit: The number of neighbours.
            rare: Also search a large graph's poorly connected concepts. One with an edge or two is little more than
                a copy of its neighbour, and those would fill the list.

        Returns:
            The other concepts and their cosines, nearest first.
        """
        require_at_least(1, limit=limit)
        concept = self.graph.concept(text)
        query = l2_normalize(self.relatedness_vectors[concept.id])
        ids, cosines = self._require_index().search(query, limit + 1, rare, in_worker=FAISS_CLASHES_WITH_TORCH)
        is_other = ids != concept.id
        return self._scored_concepts(ids[is_other][:limit], cosines[is_other][:limit])

    def related(
        self, terms: str | Mapping[str, float], limit: int = 10, prefix: str | None = None
    ) -> list[ScoredConcept]:
        """Find the concepts nearest to any phrase, or to a weighted sum of phrases. Their own concepts are included.

        Args:
            terms: A phrase, a term or a URI, or several with their weights. They need not be in the graph.
            limit: The number of concepts.
            prefix: Keep only the concepts whose URIs begin with these whole segments, such as "/c/en".

        Returns:
            The concepts and their cosines, nearest first. It is empty if `encode` has nothing to go on.
        """
        require_at_least(1, limit=limit)
        index = self._require_index()
        weights = {terms: 1.0} if isinstance(terms, str) else terms
        largest = max(map(abs, weights.values()), default=0) or 1
        query = l2_normalize(np.array(list(weights.values())) / largest @ self.encode(list(weights)))
        if not query.any():
            return []
        nearest, _ = index.search(query, limit, in_worker=True)
        own = np.array([concept.id for concept in map(self.find_concept, weights) if concept], np.int64)
        ids = np.union1d(nearest, own)
        if prefix:
            ids = self._with_prefix(ids, prefix.rstrip("/"))
        return self._scored_concepts(*nearest_among(self.relatedness_vectors, ids, query, limit))

    def predict(
        self, text: str, relation: str, limit: int = 10, reverse: bool = False, new: bool = False
    ) -> list[ScoredConcept]:
        """Predict the ends of (text, relation, ?) from the vectors and the graph. `known_ends` says which it has.

        Args:
            text: A phrase, a term or a URI.
            relation: A relation's name.
            limit: The number of predictions.
            reverse: Predict the starts of (?, relation, text) instead.
            new: Leave out the edges that the graph has.

        Returns:
            The concepts and their scores, likeliest first.
        """
        require_at_least(1, limit=limit)
        concept = self.graph.concept(text)
        relations = mmap_array(self.embeddings.path / RELATION_VECTORS)
        relation_id = self.graph.relation_id(relation)
        if reverse:
            relation_id += len(relations) // 2  # the second half holds the inverse relations
        scorer = SCORERS[self.embeddings.settings["scorer"]]
        query = scorer.query(np, self.vectors[concept.id].astype(np.float32), relations[relation_id])
        chunks = (self.vectors[start : start + CHUNK_ROWS] for start in range(0, len(self.vectors), CHUNK_ROWS))
        scores = np.concatenate([scorer.candidate(np, chunk) @ query for chunk in chunks])
        scores += self._graph_scores.for_queries(np.array([concept.id]), np.array([relation_id]))(slice(None))[0]
        scores[concept.id] = -np.inf
        scores[list(self._known_ends(text, relation, reverse))] += -np.inf if new else KNOWN_EDGE_LOGIT
        count = min(limit, int(np.count_nonzero(scores > -np.inf)))
        best = np.sort(np.argpartition(-scores, count - 1)[:count])
        best = best[np.argsort(-scores[best], kind="stable")]
        return self._scored_concepts(best, scores[best])

    def known_ends(self, text: str, relation: str, reverse: bool = False) -> set[str]:
        """Return the terms that complete `predict`'s query in the graph. A symmetric relation counts both ways."""
        return set(self._known_ends(text, relation, reverse).values())

    def export(self, path: str | Path, graph_vectors: bool = False) -> int:
        """Write the vectors that `similar` uses in word2vec's format, and return their number.

        Args:
            path: The file. It is binary if its name ends in .bin.
            graph_vectors: Write the trained embeddings instead.
        """
        from kbtools.embeddings.word_vectors import write_word2vec

        vectors = self.vectors if graph_vectors else self.relatedness_vectors
        write_word2vec(Path(path), self.graph.terms(), np.asarray(vectors))
        return len(vectors)

    @cached_property
    def _graph_scores(self) -> "GraphScores":
        from kbtools.embeddings.graph_scores import GraphScores

        triples = mmap_array(self.embeddings.input("graph").path / TRIPLES_FILE)
        relations = self.graph.relations()
        return GraphScores(triples, mmap_array(self.embeddings.path / PRIORS), len(relations), symmetric_ids(relations))

    def _require_index(self) -> ConceptIndex:
        if self._index is None:
            raise MissingArtifact(f"These embeddings have no index. To add one, run: {command('build_conceptnet')}")
        return self._index

    def _known_ends(self, text: str, relation: str, reverse: bool) -> dict[int, str]:
        concept_id = self.graph.concept(text).id
        relation_id = self.graph.relation_id(relation)
        directions = [(EDGES.c.start_id, EDGES.c.end_id), (EDGES.c.end_id, EDGES.c.start_id)]
        if self.graph.relations()[relation_id] not in SYMMETRIC_RELATIONS:
            directions = directions[1:] if reverse else directions[:1]
        queries = [
            sql.select(CONCEPTS.c.id, CONCEPTS.c.term).where(
                given == concept_id, EDGES.c.relation_id == relation_id, CONCEPTS.c.id == predicted
            )
            for given, predicted in directions
        ]
        with self.graph.connection() as connection:
            return {row.id: row.term for query in queries for row in connection.execute(query)}

    def _with_prefix(self, ids: np.ndarray, prefix: str) -> np.ndarray:
        """Return `ids` if all their URIs have a prefix, and otherwise those that do, with the best-connected others."""
        language = self.graph.language
        uris = [to_uri(term, language) for term in self.graph.terms(ids.tolist())]
        has_prefix = np.array([f"{uri}/".startswith(f"{prefix}/") for uri in uris])
        if has_prefix.all():
            return ids
        term = CONCEPTS.c.term
        if prefix == f"/c/{language}":
            condition = ~term.startswith("/c/")
        else:
            start = prefix.encode(errors="replace").decode().replace("\0", " ").removeprefix(f"/c/{language}/")
            condition = (term == start) | ((term > f"{start}/") & (term < f"{start}0"))  # "0" follows "/"
        query = sql.select(CONCEPTS.c.id).where(condition).order_by(CONCEPTS.c.id).limit(MAX_SCANNED_CONCEPTS)
        with self.graph.connection() as connection:
            return np.union1d(ids[has_prefix], np.array(connection.scalars(query).all(), np.int64))

    def _scored_concepts(self, ids: np.ndarray, scores: np.ndarray) -> list[ScoredConcept]:
        return list(map(ScoredConcept, self.graph.terms(ids.tolist()), scores.tolist()))
