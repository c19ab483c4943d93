"""SQL look-ups in a stored graph. Nothing here imports torch or numpy."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import sqlalchemy as sql

from kbtools.conceptnet.edges import Edge, EdgeCollection, EdgePage
from kbtools.conceptnet.queries import (
    CONCEPTS,
    EDGES,
    NO_LIMIT,
    RELATIONS,
    TABLES,
    Concept,
    EdgeFilter,
    TermPrefix,
    edge_query,
    select_edges,
)
from kbtools.conceptnet.terms import base_spellings, by_relation_key, relation_key, spellings, to_term
from kbtools.console.messages import argument
from kbtools.errors import BadInput, UnknownConcept
from kbtools.files.sql import KEYS, select_by_keys, transaction
from kbtools.runtime.config import choose, comma_separated, require_at_least

DEFAULT_LIMIT = 50
CHUNK_ROWS = 100_000
DIRECTIONS = ("both", "out", "in")

_ABOUT = sql.select(TABLES.graph.c.about)
_RELATION_NAMES = sql.select(RELATIONS.c.name).order_by(RELATIONS.c.id)
_CONCEPTS_BY_TERM = CONCEPTS.select().where(CONCEPTS.c.term.in_(KEYS))
_TERMS_BY_ID = sql.select(CONCEPTS.c.id, CONCEPTS.c.term).where(CONCEPTS.c.id.in_(KEYS))
_CONCEPTS_IN_RANGE = CONCEPTS.select().where(
    CONCEPTS.c.term > sql.bindparam("low"), CONCEPTS.c.term < sql.bindparam("high")
)
_ANY_CONCEPT_IN_RANGE = _CONCEPTS_IN_RANGE.limit(1)


class GraphReader(EdgeCollection):
    """The look-ups of concepts, relations and edges that path search and linking are built on.

    `Graph` adds those two, and the ways to open a graph.

    Attributes:
        language: The graph's first language, whose terms have no "/c/" prefix.
        keeps_senses: Whether `cat/n` and `cat/v` are separate concepts.
    """

    def __init__(self, engine: sql.Engine) -> None:
        self.engine = engine
        with transaction(engine) as connection:
            about = json.loads(self.fingerprint(connection))
        self.language: str = about["language"]
        self.keeps_senses: bool = about["keep_senses"]

    @contextmanager
    def connection(self) -> Iterator[sql.Connection]:
        """Open a transaction on the graph's database. It sees one graph, even while a build replaces that."""
        with transaction(self.engine) as connection:
            if connection.dialect.name == "postgresql":
                # A build locks this table first. Taking the tables in another order could deadlock with it.
                connection.exec_driver_sql(f"LOCK TABLE {CONCEPTS.name} IN ACCESS SHARE MODE")
            yield connection

    def fingerprint(self, connection: sql.Connection) -> str:
        """Return a string that changes whenever the database is given another graph."""
        return connection.execute(_ABOUT).scalar_one()

    def concept(self, text: str) -> Concept:
        """Find the concept that a phrase, a term or a URI names. Of several senses, take the best connected.

        Raises:
            UnknownConcept: No spelling of `text` is in the graph.
        """
        with self.connection() as connection:
            _, senses = self.resolve(connection, text)
        return senses[0]

    def edges(
        self,
        text: str,
        relation: str | Sequence[str] | None = None,
        limit: int | None = DEFAULT_LIMIT,
        offset: int = 0,
        *,
        direction: str | None = None,
        other: str | None = None,
        min_weight: float | None = None,
    ) -> EdgePage:
        """List the edges that start or end at a concept, heaviest first.

        Args:
            text: A phrase, a term or a URI.
            relation: Keep only these relations: "IsA", "IsA,UsedFor" or ["IsA", "UsedFor"].
            limit: The page's size. 0 or None gives every edge.
            offset: The number of edges to skip.
            direction: "out" keeps the edges that start at the concept, and "in" those that end there.
            other: Keep only the edges that have this concept at their other end.
            min_weight: Keep only the edges that weigh at least this.

        Returns:
            The page, with the term that `text` was matched to and the number of edges on all pages.

        Raises:
            UnknownConcept: No spelling of `text`, or of `other`, is in the graph.
        """
        require_at_least(0, limit=limit, offset=offset)
        direction = choose("direction", direction or "both", DIRECTIONS)
        if min_weight is not None and math.isnan(min_weight):
            raise BadInput(f"{argument('min_weight')} must be a number.")
        with self.connection() as connection:
            term, senses = self.resolve(connection, text)
            others = None if other is None else self.resolve(connection, other)[1]
            relations = list(_find_relations(connection, relation).values()) if relation else None
            if direction == "out":
                criteria = EdgeFilter(start=senses, end=others, relations=relations, min_weight=min_weight)
            elif direction == "in":
                criteria = EdgeFilter(start=others, end=senses, relations=relations, min_weight=min_weight)
            else:
                criteria = EdgeFilter(node=senses, other=others, relations=relations, min_weight=min_weight)
            limit = limit or NO_LIMIT
            edges = criteria.page(connection, limit, offset)
            if offset == 0 and len(edges) < limit:
                total = len(edges)
            elif criteria == EdgeFilter(node=senses[:1]):
                total = senses[0].degree
            else:
                total = criteria.count(connection)
        return EdgePage(term, edges, total)

    def edges_by_id(self, ids: Sequence[int]) -> list[Edge]:
        """Return the edges with these ids, in the order given."""
        with self.connection() as connection:
            edges = select_edges(connection, ids)
        return [edges[edge_id] for edge_id in ids]

    def iter_edges(self) -> Iterator[Edge]:
        """Iterate over every edge of the graph, heaviest first."""
        # The drivers make a new string for each cell, though most are repeats.
        share = {}.setdefault  # type: ignore[var-annotated]
        with self.connection() as connection:
            rows = connection.execution_options(yield_per=CHUNK_ROWS).execute(edge_query().order_by(EDGES.c.id))
            for row in rows:
                yield Edge._make(map(share, row, row))

    def relations(self) -> list[str]:
        """List the relations' names in id order."""
        with self.connection() as connection:
            return relation_names(connection)

    def relation_id(self, text: str) -> int:
        """Return the id of one relation, spelled in any way: "IsA", "is a" or "/r/IsA"."""
        return _relation_id(self.relations(), text)

    def find_relations(self, relation: str | Sequence[str]) -> dict[str, int]:
        """Map relations, given as for `edges`, to the graph's own names and their ids."""
        with self.connection() as connection:
            return _find_relations(connection, relation)

    def terms(self, ids: Sequence[int] | None = None) -> list[str]:
        """Return the terms of the concepts with these ids, or of all concepts in id order."""
        with self.connection() as connection:
            if ids is None:
                return list(connection.scalars(sql.select(CONCEPTS.c.term).order_by(CONCEPTS.c.id)))
            terms = select_terms(connection, ids)
        return [terms[concept_id] for concept_id in ids]

    def find(self, terms: Iterable[str]) -> dict[str, Concept]:
        """Map exact terms to their concepts, leaving out those that the graph lacks."""
        with self.connection() as connection:
            return {term: senses[0] for term, senses in self.senses(connection, terms).items()}

    def resolve(self, connection: sql.Connection, text: str) -> tuple[str, list[Concept]]:
        """Return the first spelling of a text that is in the graph, and its senses, best connected first."""
        # PostgreSQL refuses NUL, and no driver takes a lone surrogate.
        text = text.encode(errors="replace").decode().replace("\0", " ")
        literal_spellings = partial(spellings, keep_senses=self.keeps_senses)
        # Base forms come second, so that a term which exists never waits for the lemmatiser to load.
        for spell in (literal_spellings, base_spellings):
            candidates = spell(text, self.language)
            senses = self.senses(connection, candidates)
            for term in candidates:
                if term in senses:
                    return term, senses[term]
        raise UnknownConcept(text, partial(self.suggestions, text))

    def senses(self, connection: sql.Connection, terms: Iterable[str]) -> dict[str, list[Concept]]:
        """Map exact terms to their senses, best connected first, leaving out the terms that the graph lacks."""
        terms = list(terms)
        concepts = map(Concept._make, select_by_keys(connection, _CONCEPTS_BY_TERM, terms))
        senses = {concept.term: [concept] for concept in concepts}
        if not self.keeps_senses:
            return senses
        for term in terms:
            low, high = TermPrefix(term).bounds()
            rows = connection.execute(_CONCEPTS_IN_RANGE, {"low": low, "high": high}).all()
            if rows:
                senses[term] = sorted([*senses.get(term, []), *map(Concept._make, rows)])
        return senses

    def suggestions(self, text: str) -> list[str]:
        """List up to five terms that are spelled nearly like a text, nearest first. This reads every term."""
        from indexes.fuzzy import allowed_edits, near_spellings, surviving_pieces

        term = to_term(text, self.language)
        if not term:
            return []
        edits = allowed_edits(term)
        close_in_length = sql.func.length(CONCEPTS.c.term).between(len(term) - edits, len(term) + edits)
        has_a_piece = sql.or_(*(CONCEPTS.c.term.contains(piece, autoescape=True) for piece in surviving_pieces(term)))
        query = sql.select(CONCEPTS.c.term).where(close_in_length, has_a_piece).order_by(CONCEPTS.c.id)
        with self.connection() as connection:
            return near_spellings(term, connection.scalars(query).all())


def select_terms(connection: sql.Connection, ids: Iterable[int]) -> dict[int, str]:
    """Map concept ids to their terms."""
    return {row[0]: row[1] for row in select_by_keys(connection, _TERMS_BY_ID, ids)}


def has_terms(connection: sql.Connection, prefix: TermPrefix) -> bool:
    """Return whether any term begins with a prefix and a slash."""
    low, high = prefix.bounds()
    return connection.execute(_ANY_CONCEPT_IN_RANGE, {"low": low, "high": high}).first() is not None


def relation_names(connection: sql.Connection) -> list[str]:
    """List the relations' names in id order."""
    return list(connection.scalars(_RELATION_NAMES))


def _find_relations(connection: sql.Connection, relation: str | Sequence[str]) -> dict[str, int]:
    names = relation_names(connection)
    names_by_key = by_relation_key(names)
    texts = [relation] if isinstance(relation, str) else relation
    ids = []
    for text in texts:
        # The name of a user's own relation may hold a comma.
        is_one_name = "," in names_by_key.get(relation_key(text), "")
        parts = [text] if is_one_name else comma_separated(text) or [text]
        ids += [_relation_id(names, part) for part in parts]
    return {names[relation_id]: relation_id for relation_id in ids}


def _relation_id(names: list[str], text: str) -> int:
    if text in names:
        return names.index(text)
    if name := by_relation_key(names).get(relation_key(text)):
        return names.index(name)
    raise BadInput(f"The graph has no relation {text!r}. Choose from: {', '.join(names)}.")
