"""Carry embeddings and their index over to an edited graph, without training.

Concepts that the graph already had keep their vectors. A new one is placed among its neighbours.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from indexes.vectors import CHUNK_ROWS, l2_normalize
from kbtools.conceptnet.database import TRIPLES_FILE
from kbtools.conceptnet.graph import Graph
from kbtools.conceptnet.terms import term_text
from kbtools.console.progress import log
from kbtools.embeddings.neighbours import CONCEPT_VECTORS, INDEXED_VECTORS, indexed_table
from kbtools.embeddings.relatedness import PhraseEncoder, mean_of_words
from kbtools.embeddings.scorers import SCORERS
from kbtools.embeddings.space import PRIORS, RELATION_VECTORS
from kbtools.embeddings.tables import NEW, Table, open_table, share_file, write_edited_table
from kbtools.errors import BadInput
from kbtools.files.arrays import mmap_array, write_array
from kbtools.training.runtime import Runtime
from kbtools.workspace import kinds
from kbtools.workspace.artifact import Artifact, Recipe
from kbtools.workspace.workspace import Stage, Workspace

ROUNDS = 3  # how many edges a vector travels through other new concepts
NOISE = 0.1  # gives a direction to a concept that has nothing else to go on
NORM_SAMPLE_ROWS = 1000


class _NewConcepts(NamedTuple):
    """How an edited graph's concepts relate to the earlier graph's. L is the number of edge ends at new concepts."""

    earlier_ids: np.ndarray  # [concepts], or `NEW`
    ids: np.ndarray  # [new]
    texts: list[str]  # [new]
    positions: np.ndarray  # [L], in `ids`
    neighbours: np.ndarray  # [L], the concept at the edge's other end
    relations: np.ndarray  # [L], the relation or inverse relation that leads from that neighbour


def extend_vectors(workspace: Workspace, earlier: Artifact, graph: Artifact, runtime: Runtime) -> Artifact:
    """Publish for an edited graph the stages that the earlier one has, without putting them in use.

    Args:
        workspace: Where to store them.
        earlier: The last stage of the graph before the edit: its index, its embeddings or the graph itself.
        graph: The edited graph.
        runtime: Where the text encoder runs, if the index has one and there are new concepts.

    Returns:
        The last stage of the edited graph.
    """
    earlier_embeddings = earlier.find("embeddings")
    if earlier_embeddings is None:
        return graph
    new = _find_new_concepts(Graph.of(earlier), graph)
    # The earlier artifacts are no inputs, or `prune` could never free them. Their large files are hard-linked.
    settings = earlier_embeddings.settings | {"extends": earlier_embeddings.id}
    recipe = Recipe(kinds.EMBEDDINGS, settings, {"graph": graph}, credit=graph.manifest["credit"])
    embeddings = workspace.publish(recipe, lambda stage: _extend_embeddings(stage, earlier_embeddings, graph, new))
    if earlier.kind != "index":
        return embeddings
    recipe = Recipe(kinds.INDEX, earlier.settings | {"extends": earlier.id}, {"embeddings": embeddings})
    return workspace.publish(recipe, lambda stage: _extend_index(stage, earlier, embeddings, new, runtime))


def _find_new_concepts(earlier: Graph, artifact: Artifact) -> _NewConcepts:
    ids_by_term = {term: concept_id for concept_id, term in enumerate(earlier.terms())}
    terms = Graph.of(artifact).terms()
    earlier_ids = np.array([ids_by_term.get(term, NEW) for term in terms])
    is_new = earlier_ids == NEW
    ids = np.flatnonzero(is_new)
    triples = mmap_array(artifact.path / TRIPLES_FILE)
    incoming = triples[is_new[triples[:, 2]]]
    outgoing = triples[is_new[triples[:, 0]]]
    inverted = outgoing[:, ::-1] + [0, artifact.metrics["relations"], 0]
    neighbours, relations, ends = np.concatenate([incoming, inverted]).T
    texts = [term_text(terms[concept_id]) for concept_id in ids]
    positions = np.cumsum(is_new)[ends] - 1
    return _NewConcepts(earlier_ids, ids, texts, positions, neighbours, relations)


def _extend_embeddings(stage: Stage, earlier: Artifact, graph: Artifact, new: _NewConcepts) -> dict[str, Any]:
    earlier.verify()
    scorer = SCORERS[earlier.settings["scorer"]]
    earlier_graph = Graph.of(earlier)
    table = open_table(earlier.path / CONCEPT_VECTORS)

    # A new relation is the identity, which says only that its two ends are alike.
    forward, inverse = np.split(mmap_array(earlier.path / RELATION_VECTORS), 2)
    identity = np.array(scorer.identity(table.shape[1]))
    names = Graph.of(graph).relations()
    rows = []
    for half in (forward, inverse):
        trained = dict(zip(earlier_graph.relations(), half, strict=True))
        rows += [trained.get(name, identity) for name in names]
    relations = np.array(rows, np.float32)

    def follow_relations(vectors: np.ndarray, relation_ids: np.ndarray) -> np.ndarray:
        return scorer.apply_relation(np, vectors, relations[relation_ids])

    directions = _place(new, table, mean_of_words(earlier_graph, table, new.texts), follow_relations)
    # As long as the least connected concepts' vectors. A longer one would win every prediction.
    norm = np.median(np.linalg.norm(table[-NORM_SAMPLE_ROWS:], axis=1))
    write_edited_table(earlier.path / CONCEPT_VECTORS, stage.out / CONCEPT_VECTORS, new.earlier_ids, norm * directions)
    write_array(stage.out / RELATION_VECTORS, relations)
    priors = mmap_array(earlier.path / PRIORS)[new.earlier_ids]
    priors[new.ids] = 0
    write_array(stage.out / PRIORS, priors)
    return earlier.metrics


def _extend_index(
    stage: Stage, earlier: Artifact, embeddings: Artifact, new: _NewConcepts, runtime: Runtime
) -> dict[str, Any]:
    earlier.verify()
    for name in earlier.manifest["files"]:
        if not name.startswith(INDEXED_VECTORS.removesuffix("npy")):
            share_file(earlier.path / name, stage.out / name)
    source = indexed_table(earlier)
    if "encoder" in earlier.settings:
        table = open_table(source)
        from_text = _text_vectors(earlier, table, new.texts, runtime)
        vectors = _place(new, table, from_text, lambda vectors, _: vectors)
    else:
        vectors = open_table(embeddings.path / CONCEPT_VECTORS)[new.ids]
    write_edited_table(source, stage.out / INDEXED_VECTORS, new.earlier_ids, vectors)
    return earlier.metrics


def _text_vectors(index: Artifact, table: Table, texts: list[str], runtime: Runtime) -> np.ndarray:
    """Encode the new concepts' text. An encoder that has gone missing must not stop an edit."""
    graph = Graph.of(index)
    try:
        return PhraseEncoder(graph, table, index, runtime).encode(texts)
    except BadInput as error:
        log.warning("%s The new concepts get their vectors from the graph alone", error)
        return mean_of_words(graph, table, texts)


def _place(
    new: _NewConcepts, table: Table, from_text: np.ndarray, transform: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> np.ndarray:
    """Return a unit vector for each new concept: half from its text and half from its neighbours.

    Args:
        new: The new concepts and their edges.
        table: The earlier graph's vectors.
        from_text: [new, D], unit vectors or zeros.
        transform: Maps neighbours' vectors [L, D] along relations [L].
    """

    def sum_neighbours(links: np.ndarray, vectors: Table, rows: np.ndarray) -> np.ndarray:
        total = np.zeros_like(from_text)
        for start in range(0, len(links), CHUNK_ROWS):
            chunk = links[start : start + CHUNK_ROWS]
            moved = transform(vectors[rows[chunk]], new.relations[chunk])
            np.add.at(total, new.positions[chunk], l2_normalize(moved))
        return total

    earlier_rows = new.earlier_ids[new.neighbours]
    from_earlier = sum_neighbours(np.flatnonzero(earlier_rows != NEW), table, earlier_rows)
    new_links = np.flatnonzero(earlier_rows == NEW)
    new_rows = np.searchsorted(new.ids, new.neighbours)
    own = from_text + NOISE * l2_normalize(np.random.default_rng(0).normal(size=from_text.shape))
    vectors = l2_normalize(own + l2_normalize(from_earlier))
    for _ in range(ROUNDS):
        # Keeping part of the last round stops two concepts from merely swapping their vectors.
        from_edges = l2_normalize(from_earlier + sum_neighbours(new_links, vectors, new_rows))
        vectors = l2_normalize(own + from_edges + vectors / 2)
    return vectors
