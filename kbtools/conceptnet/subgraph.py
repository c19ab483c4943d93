"""Merge and filter assertions into the graph that is stored."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kbtools.conceptnet.assertions import Assertions
from kbtools.conceptnet.config import GraphConfig
from kbtools.conceptnet.terms import by_relation_key, match_terms, relation_key
from kbtools.console.progress import log
from kbtools.errors import BadInput


@dataclass(frozen=True)
class Subgraph:
    """A graph that is ready to store. Concepts run from the best connected down, and edges from the heaviest."""

    terms: pa.Array
    degrees: np.ndarray
    relations: list[str]
    triples: np.ndarray  # [edges, 3]: start, relation, end
    weights: np.ndarray
    origins: np.ndarray  # rows of `origin_table`
    surface_texts: pa.Array
    origin_table: list[tuple[str, str, bytes]]  # dataset, licence, sources
    dropped: dict[str, int]


class _EdgeList:
    """The edges that have passed the filters so far, as columns, and counts of the others by reason."""

    def __init__(self, triples: np.ndarray, weights: np.ndarray, num_concepts: int, dropped: Counter[str]) -> None:
        self.start, self.relation, self.end = triples
        self.weight = weights
        self.row = np.arange(len(weights), dtype=np.int32)  # in the table of assertions
        self.num_concepts = num_concepts
        self.dropped = dropped

    def take(self, selection: np.ndarray) -> None:
        """Select or reorder the edges, by a mask or by indices."""
        self.start = self.start[selection]
        self.relation = self.relation[selection]
        self.end = self.end[selection]
        self.weight = self.weight[selection]
        self.row = self.row[selection]

    def keep(self, selection: np.ndarray, reason: str) -> None:
        """Select edges, and count the others as dropped for `reason`."""
        before = len(self.row)
        self.take(selection)
        self.dropped[reason] += before - len(self.row)

    def keep_among(self, concept_mask: np.ndarray, reason: str) -> None:
        """Keep the edges that have both ends in a mask of concepts."""
        self.keep(concept_mask[self.start] & concept_mask[self.end], reason)

    def degrees(self, weights: np.ndarray | None = None) -> np.ndarray:
        """Count each concept's edges, or sum their `weights`."""
        out_degrees = np.bincount(self.start, weights, self.num_concepts)
        in_degrees = np.bincount(self.end, weights, self.num_concepts)
        return out_degrees + in_degrees

    def keys(self) -> np.ndarray:
        """Pack each triple into one integer."""
        num_relations = int(self.relation.max(initial=0)) + 1
        return (self.start.astype(np.int64) * num_relations + self.relation) * self.num_concepts + self.end


def select(assertions: Assertions, config: GraphConfig, around: Sequence[str] | None = None) -> Subgraph:
    """Merge duplicate edges, apply the filters, and number what is left.

    Args:
        assertions: The edges that were read. This empties it.
        config: The filters.
        around: Keep only the concepts within `config.hops` of these phrases.
    """
    table = assertions.take_table()
    endpoints = pa.chunked_array(table["start"].chunks + table["end"].chunks, pa.string())
    terms, concept_ids = _sorted_dictionary_encode(endpoints)
    del endpoints  # with the next line, this frees the largest columns
    table = table.drop_columns(["start", "end"])
    relation_array, relation_ids = _sorted_dictionary_encode(table["relation"].cast(pa.string()))
    relations = relation_array.to_pylist()
    triples = np.stack([concept_ids[: len(table)], relation_ids, concept_ids[len(table) :]])
    edges = _EdgeList(triples, table["weight"].to_numpy(), len(terms), assertions.dropped)

    _filter_edges(edges, relations, config)
    if around is not None:
        seeds = _seed_mask(around, terms, config)
        edges.keep_among(_expand_mask(edges, seeds, config.hops), "neighbourhood")
    # Ids are alphabetical and the sort is stable, so ties never depend on the order of the lines.
    ranking = np.lexsort((-edges.degrees(edges.weight), -edges.degrees()))
    edges.keep_among(_invert_permutation(ranking) < config.max_nodes, "max_nodes")
    dropped = {reason: count for reason, count in edges.dropped.items() if count}
    if not len(edges.row):
        causes = ", ".join(f"{count:,} by {reason}" for reason, count in dropped.items()) or "none was read"
        raise BadInput(f"No edge is left (dropped: {causes}). Check the input, or loosen the filters.")

    old_ids, degrees = _renumber_concepts(edges, ranking)
    relations = _renumber_relations(edges, relations)
    edges.take(np.lexsort((edges.keys(), -edges.weight)))
    return Subgraph(
        terms=terms.take(old_ids),
        degrees=degrees,
        relations=relations,
        triples=np.stack([edges.start, edges.relation, edges.end], axis=1),
        weights=edges.weight,
        origins=table["origin"].to_numpy()[edges.row],
        surface_texts=table["surface_text"].combine_chunks().take(edges.row),
        origin_table=list(assertions.origins),
        dropped=dropped,
    )


def _filter_edges(edges: _EdgeList, relations: list[str], config: GraphConfig) -> None:
    """Drop the edges of other relations, light edges, self-loops and duplicates."""
    if config.relations:
        edges.keep(np.isin(edges.relation, _relation_ids(config.relations, relations)), "relation")
    if config.min_weight is not None:
        edges.keep(edges.weight >= config.min_weight, "weight")
    edges.keep(edges.start != edges.end, "self_loop")
    edges.take(np.argsort(-edges.weight, kind="stable"))  # so the first of any duplicates is the heaviest
    _, first_occurrences = np.unique(edges.keys(), return_index=True)
    edges.keep(first_occurrences, "duplicate")


def _renumber_concepts(edges: _EdgeList, ranking: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number the concepts by degree, with ties in `ranking` order. Return the connected ones' old ids and degrees."""
    degrees = edges.degrees()
    ranking = ranking[np.argsort(-degrees[ranking], kind="stable")]
    new_ids = _invert_permutation(ranking)
    edges.start = new_ids[edges.start]
    edges.end = new_ids[edges.end]
    old_ids = ranking[: np.count_nonzero(degrees)]
    return old_ids, degrees[old_ids]


def _renumber_relations(edges: _EdgeList, relations: list[str]) -> list[str]:
    """Number only the relations that still have an edge, and return their names."""
    is_used = np.bincount(edges.relation, minlength=len(relations)) > 0
    new_ids = np.cumsum(is_used, dtype=np.int32) - 1
    edges.relation = new_ids[edges.relation]
    return list(compress(relations, is_used))


def _sorted_dictionary_encode(strings: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """Return the distinct strings in alphabetical order, and each string's index among them."""
    encoded = strings.dictionary_encode().combine_chunks()
    order = pc.sort_indices(encoded.dictionary).to_numpy()
    return encoded.dictionary.take(order), _invert_permutation(order)[encoded.indices.to_numpy()]


def _invert_permutation(permutation: np.ndarray) -> np.ndarray:
    inverse = np.empty(len(permutation), np.int32)
    inverse[permutation] = np.arange(len(permutation), dtype=np.int32)
    return inverse


def _relation_ids(requested: Sequence[str], names: list[str]) -> list[int]:
    names_by_key = by_relation_key(names)
    unknown = [name for name in requested if relation_key(name) not in names_by_key]
    if unknown:
        raise BadInput(f"No edge has the relation {', '.join(unknown)}. Choose from: {', '.join(names)}.")
    return [names.index(names_by_key[relation_key(name)]) for name in requested]


def _seed_mask(phrases: Sequence[str], terms: pa.Array, config: GraphConfig) -> np.ndarray:
    """Return a mask of the concepts that the phrases name."""
    if config.keep_senses:  # a phrase stands for all of its senses
        terms = pc.replace_substring_regex(terms, "^((?:/c/[^/]+/)?[^/]+)/.*$", r"\1")

    def existing_terms(candidates: set[str]) -> set[str]:
        return set(terms.filter(pc.is_in(terms, pa.array(candidates, pa.string()))).to_pylist())

    found = list(match_terms(phrases, config.languages[0], existing_terms).values())
    log.info("The graph has %s of the %s phrases to build around", f"{len(found):,}", f"{len(phrases):,}")
    return pc.is_in(terms, pa.array(found, pa.string())).to_numpy(zero_copy_only=False)


def _expand_mask(edges: _EdgeList, reached: np.ndarray, hops: int) -> np.ndarray:
    """Add to a mask, in place, every concept within `hops` edges of it."""
    for _ in range(hops):
        crosses_boundary = reached[edges.start] != reached[edges.end]
        if not crosses_boundary.any():
            break
        reached[edges.start[crosses_boundary]] = True
        reached[edges.end[crosses_boundary]] = True
    return reached
