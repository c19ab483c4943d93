"""The facts that a user has added to a graph or removed from it, and how a table of them matches the graph."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from itertools import chain, product
from pathlib import Path

import msgspec
import numpy as np

from kbtools.conceptnet.assertions import Fact
from kbtools.conceptnet.database import TRIPLES_FILE
from kbtools.conceptnet.graph import Graph
from kbtools.conceptnet.terms import (
    by_relation_key,
    fact_spellings,
    relation_key,
    to_term,
    to_uri,
    without_sense,
)
from kbtools.conceptnet.triples import read_facts
from kbtools.console.progress import log
from kbtools.errors import KbtoolsError
from kbtools.files.arrays import mmap_array
from kbtools.workspace.artifact import Artifact

EDITS_FILE = "edits.json"
MAX_MATCHES_SHOWN = 20

Triple = tuple[str, str, str]


@dataclass(frozen=True)
class Edits:
    """All the edits made to a graph. The removals apply first, so an edge in both lists has been replaced.

    Attributes:
        language: The first language of the graph that the terms are spelled for.
        keep_senses: Whether that graph keeps senses.
        added: The facts to add.
        removed: The edges to take out.
    """

    language: str
    keep_senses: bool
    added: tuple[Fact, ...] = ()
    removed: tuple[Triple, ...] = ()

    @classmethod
    def of(cls, graph: Artifact) -> "Edits":
        """Read the edits of a graph artifact, which are empty if it has none."""
        return cls.read(graph.path) or cls(graph.settings["languages"][0], graph.settings["keep_senses"])

    @classmethod
    def read(cls, folder: Path) -> "Edits | None":
        """Read the edits in a graph artifact's folder, if it has any, whatever state its other files are in."""
        try:
            return msgspec.json.decode((folder / EDITS_FILE).read_bytes(), type=cls)
        except FileNotFoundError:
            return None
        except msgspec.DecodeError:
            raise KbtoolsError(f"{folder} is damaged. Delete that folder, build the graph and edit it again.") from None

    def with_added(self, facts: Sequence[Fact]) -> "Edits":
        """Return these edits, followed by the addition of some facts."""
        return replace(self, added=(*self.added, *facts))

    def with_removed(self, triples: Collection[Triple]) -> "Edits":
        """Return these edits, followed by the removal of some edges."""
        gone = set(triples)
        added = tuple(fact for fact in self.added if fact.triple not in gone)
        return replace(self, added=added, removed=tuple(sorted(gone.union(self.removed))))

    def spelled_for(self, graph: Graph) -> "Edits":
        """Respell the edits for a rebuilt graph, which may differ in its first language, senses or relation names."""
        relations = by_relation_key(graph.relations())

        def term(old: str) -> str:
            if self.keep_senses and not graph.keeps_senses:
                old = without_sense(old)
            if self.language == graph.language:
                return old
            return to_uri(old, self.language).removeprefix(f"/c/{graph.language}/")

        def triple(start: str, relation: str, end: str) -> Triple:
            return term(start), relations.get(relation_key(relation), relation), term(end)

        added = tuple(Fact(*triple(*fact.triple), fact.weight, fact.dataset, fact.surface_text) for fact in self.added)
        removed = tuple(triple(*edge) for edge in self.removed)
        return Edits(graph.language, graph.keeps_senses, added, removed)

    def digest(self) -> str:
        """Return a hash that identifies the edits."""
        return sha256(msgspec.json.encode(self)).hexdigest()

    def write(self, folder: Path) -> None:
        """Save the edits in a graph artifact's folder."""
        (folder / EDITS_FILE).write_bytes(msgspec.json.encode(self))


def read_matched_facts(graph: Graph, path: Path, order: Sequence[str] | None, dropped: Counter[str]) -> list[Fact]:
    """Read a table of triples, matching each end to the graph's own term where it has one. See `fact_spellings`.

    Args:
        graph: The graph to match.
        path: The table.
        order: The columns of a table that has no header, from `column_order`.
        dropped: Receives the count of the rows that lack an end or a relation.
    """

    def literal(text: str) -> str:
        return to_term(text, graph.language, graph.keeps_senses)

    facts = list(read_facts(path, str, graph.relations(), dropped, order))
    texts = dict.fromkeys(text for fact in facts for text in (fact.start, fact.end))
    candidates = {text: fact_spellings(text, graph.language, graph.keeps_senses) for text in texts}
    existing = graph.find(set(chain.from_iterable(candidates.values())))
    terms = {text: next((term for term in each if term in existing), each[-1]) for text, each in candidates.items()}
    matched = []
    respelled: dict[str, str] = {}
    for fact in facts:
        # In "buses, FormOf, bus", the plural is meant as a concept of its own.
        spell = literal if terms[fact.start] == terms[fact.end] else terms.__getitem__
        matched.append(fact._replace(start=spell(fact.start), end=spell(fact.end)))
        respelled |= {text: spell(text) for text in (fact.start, fact.end) if spell(text) != literal(text)}
    if respelled:
        shown = [f"{text!r} as {term}" for text, term in list(respelled.items())[:MAX_MATCHES_SHOWN]]
        others = f" and {len(respelled) - len(shown):,} more" if len(respelled) > len(shown) else ""
        log.info("Reading %s%s. A URI, such as /c/en/the_hague, is taken as it is written", ", ".join(shown), others)
    return matched


def find_edges(artifact: Artifact, triples: Collection[Triple]) -> dict[Triple, list[int]]:
    """Return the edge ids of those triples that a graph has. Where it keeps senses, a bare term matches them all."""
    graph = Graph.of(artifact)
    found = graph.find({term for start, _, end in triples for term in (start, end)})
    concepts = list(found.values())
    if graph.keeps_senses:
        with graph.connection() as connection:
            concepts = [sense for term in found for sense in graph.resolve(connection, term)[1]]
    names = {concept.id: {concept.term} for concept in concepts}
    if graph.keeps_senses:
        names = {concept.id: {concept.term, without_sense(concept.term)} for concept in concepts}
    relations = graph.relations()
    edges = mmap_array(artifact.path / TRIPLES_FILE)
    is_named = np.zeros(artifact.metrics["nodes"], bool)
    is_named[list(names)] = True
    ids = np.flatnonzero(is_named[edges[:, 0]] & is_named[edges[:, 2]])
    wanted = set(triples)
    matches: dict[Triple, list[int]] = {}
    for edge_id, (start, relation, end) in zip(ids.tolist(), edges[ids].tolist(), strict=True):
        for triple in wanted.intersection(product(names[start], [relations[relation]], names[end])):
            matches.setdefault(triple, []).append(edge_id)
    return matches
