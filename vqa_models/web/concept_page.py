"""One page of the concept browser: a concept's edges, and the counts for its filters."""

from typing import TypedDict

import sqlalchemy as sql

from kbtools.conceptnet.edges import EdgeSummary
from kbtools.conceptnet.graph import Graph
from kbtools.conceptnet.queries import EDGES, RELATIONS
from kbtools.errors import BadInput, UnknownConcept
from kbtools.runtime.config import require_at_least

PAGE_SIZE = 30


class ConceptPage(TypedDict):
    """A page of `total` matching edges. `relations` counts the edges of each relation in the chosen direction."""

    concept: str
    edges: list[EdgeSummary]
    total: int
    page_size: int
    relations: dict[str, int]


def concept_page(graph: Graph, text: str, relation: str | None, direction: str | None, page: int) -> ConceptPage:
    """Return a page, counted from 1, of the edges of the concept that a text names. See `Graph.edges`."""
    require_at_least(1, page=page)
    try:
        found = graph.edges(text, relation, PAGE_SIZE, (page - 1) * PAGE_SIZE, direction=direction)
    except UnknownConcept:
        if any(character.isalnum() for character in text):
            raise
        raise BadInput("Type a word or a phrase, such as giraffe.") from None  # any one letter would be "close"
    relations = _count_relations(graph, text, direction)
    return ConceptPage(**found.summary(), page_size=PAGE_SIZE, relations=relations)


def _count_relations(graph: Graph, text: str, direction: str | None) -> dict[str, int]:
    """Count a concept's edges by relation, commonest first."""
    with graph.connection() as connection:
        ids = [sense.id for sense in graph.resolve(connection, text)[1]]
        ends = {"out": EDGES.c.start_id.in_(ids), "in": EDGES.c.end_id.in_(ids)}
        matches = ends.get((direction or "").lower(), sql.or_(*ends.values()))
        query = (
            sql.select(RELATIONS.c.name, sql.func.count())
            .select_from(EDGES.join(RELATIONS, RELATIONS.c.id == EDGES.c.relation_id))
            .where(matches)
            .group_by(RELATIONS.c.name)
            .order_by(sql.func.count().desc(), RELATIONS.c.name)
        )
        return {row[0]: row[1] for row in connection.execute(query)}
