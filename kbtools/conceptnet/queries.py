"""Select a graph's edges in SQL: by their ends, relation, weight and provenance."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import sqlalchemy as sql

from kbtools.conceptnet.database import Tables
from kbtools.conceptnet.edges import Edge
from kbtools.files.sql import KEYS, select_by_keys

TABLES = Tables()
CONCEPTS = TABLES.concepts
EDGES = TABLES.edges
RELATIONS = TABLES.relations
ORIGINS = TABLES.origins
NO_LIMIT = 2**31 - 1

_Condition = sql.ColumnElement[bool]


class Concept(NamedTuple):
    """A node of the graph. Ids run from the highest degree down."""

    id: int
    term: str
    degree: int


class TermPrefix(NamedTuple):
    """The concepts whose terms begin with `prefix` and a slash or, if `negated`, all the others."""

    prefix: str
    negated: bool = False

    def bounds(self) -> tuple[str, str]:
        """Return the strings between which such terms sort. "0" is the character after "/"."""
        return f"{self.prefix}/", f"{self.prefix}0"


Concepts = list[Concept] | TermPrefix


@dataclass(frozen=True)
class EdgeFilter:
    """The criteria that an edge must all meet. None allows anything, and an empty list nothing.

    Attributes:
        start: The concepts that it may start at.
        end: Those that it may end at.
        node: Those that may be at either end.
        other: Those that may be at the end opposite `node`.
        relations: The ids of its possible relations.
        min_weight: The least weight.
        dataset: Its dataset's URI, or whole path segments from the start of that.
        source: The same, for any contributor, process or activity among its sources.
    """

    start: Concepts | None = None
    end: Concepts | None = None
    node: Concepts | None = None
    other: Concepts | None = None
    relations: list[int] | None = None
    min_weight: float | None = None
    dataset: str | None = None
    source: str | None = None

    def page(self, connection: sql.Connection, limit: int, offset: int = 0) -> list[Edge]:
        """Return up to `limit` of the matching edges, heaviest first, after skipping `offset`."""
        if self._matches_nothing():
            return []
        shape, parameters = self._bind()
        bounds = {"limit": limit, "offset": offset, "stop": limit + offset}
        parameters |= {name: min(value, NO_LIMIT) for name, value in bounds.items()}
        return list(map(Edge._make, connection.execute(_page_query(shape), parameters).all()))

    def count(self, connection: sql.Connection) -> int:
        """Count the matching edges."""
        shape, parameters = self._bind()
        return connection.execute(_count_query(shape), parameters).scalar_one()

    def _matches_nothing(self) -> bool:
        return [] in vars(self).values()

    def _bind(self) -> tuple["_Shape", dict[str, Any]]:
        """Split the filter into its shape, which decides the SQL, and the values of that SQL's parameters."""
        kinds = {}
        degrees = {}
        parameters: dict[str, Any] = {}
        for name in ("start", "end", "node", "other"):
            concepts = getattr(self, name)
            if isinstance(concepts, TermPrefix):
                kinds[name] = "not_prefix" if concepts.negated else "prefix"
                parameters[f"{name}_low"], parameters[f"{name}_high"] = concepts.bounds()
            elif concepts is not None:
                kinds[name] = "ids"
                parameters[name] = [concept.id for concept in concepts]
                degrees[name] = sum(concept.degree for concept in concepts)
        if degrees:
            kinds[min(degrees, key=degrees.__getitem__)] = "indexed_ids"
        values = {
            "relations": self.relations,
            "min_weight": self.min_weight,
            "dataset": self.dataset,
            # As it stands in the JSON of `sources`, but for its closing quote.
            "source": self.source and json.dumps(self.source, ensure_ascii=False)[:-1],
        }
        values = {name: value for name, value in values.items() if value is not None}
        return _Shape(**kinds, values=tuple(values)), parameters | values


class _Shape(NamedTuple):
    """Which criteria a filter has. Statements are cached by it, because building one costs more than running it.

    Each end is None, "prefix", "not_prefix", "ids", or "indexed_ids" for the one whose index the search starts from.
    """

    start: str | None = None
    end: str | None = None
    node: str | None = None
    other: str | None = None
    values: tuple[str, ...] = ()


def edge_query() -> sql.Select:
    """Build the query that selects the fields of `Edge`, for the caller to filter and order."""
    start = CONCEPTS.alias("start_concept")
    end = CONCEPTS.alias("end_concept")
    return sql.select(
        start.c.term,
        RELATIONS.c.name,
        end.c.term,
        EDGES.c.weight,
        ORIGINS.c.dataset,
        EDGES.c.surface_text,
        ORIGINS.c.license,
        ORIGINS.c.sources,
    ).select_from(
        EDGES.join(start, start.c.id == EDGES.c.start_id)
        .join(end, end.c.id == EDGES.c.end_id)
        .join(RELATIONS, RELATIONS.c.id == EDGES.c.relation_id)
        .join(ORIGINS, ORIGINS.c.id == EDGES.c.origin_id)
    )


def select_edges(connection: sql.Connection, ids: Sequence[int]) -> dict[int, Edge]:
    """Map edge ids to their edges."""
    return {row[-1]: Edge._make(row[:-1]) for row in select_by_keys(connection, _edges_by_id_query(), ids)}


@cache
def _edges_by_id_query() -> sql.Select:
    return edge_query().add_columns(EDGES.c.id).where(EDGES.c.id.in_(KEYS))


@cache
def _page_query(shape: _Shape) -> sql.Select:
    directions = _directions(shape)
    page_ids: sql.Select | sql.CompoundSelect
    if "indexed_ids" in (shape.node, shape.other):
        # Each direction has its own index, which gives its heaviest edges without reading the rest.
        heaviest = [
            sql.select(EDGES.c.id).where(direction).order_by(EDGES.c.id).limit(sql.bindparam("stop"))
            for direction in directions
        ]
        page_ids = sql.union(*(query.subquery().select() for query in heaviest)).order_by("id")
    else:
        page_ids = sql.select(EDGES.c.id).where(sql.or_(*directions)).order_by(EDGES.c.id)
    page_ids = page_ids.limit(sql.bindparam("limit")).offset(sql.bindparam("offset"))
    return edge_query().where(EDGES.c.id.in_(page_ids)).order_by(EDGES.c.id)


@cache
def _count_query(shape: _Shape) -> sql.Select:
    return sql.select(sql.func.count()).select_from(EDGES).where(sql.or_(*_directions(shape)))


def _directions(shape: _Shape) -> list[_Condition]:
    """Return the whole condition for each way round that an edge may match."""
    start = EDGES.c.start_id
    end = EDGES.c.end_id
    common = [*_end_conditions(shape, start=start, end=end), *map(_value_condition, shape.values)]
    if not shape.node and not shape.other:
        return [sql.and_(sql.true(), *common)]
    return [
        sql.and_(*_end_conditions(shape, node=start, other=end), *common),
        sql.and_(*_end_conditions(shape, node=end, other=start), *common),
    ]


def _end_conditions(shape: _Shape, **columns: sql.ColumnElement[int]) -> Iterator[_Condition]:
    for name, column in columns.items():
        kind = getattr(shape, name)
        if kind == "indexed_ids":
            yield column.in_(sql.bindparam(name, expanding=True))
        elif kind == "ids":
            # Adding 0 hides the column's index. SQLite keeps no statistics, and might start from a hub.
            yield (column + sql.literal_column("0")).in_(sql.bindparam(name, expanding=True))
        elif kind:
            concept = CONCEPTS.alias()
            has_prefix = sql.exists().where(
                concept.c.id == column,
                concept.c.term > sql.bindparam(f"{name}_low"),
                concept.c.term < sql.bindparam(f"{name}_high"),
            )
            yield has_prefix if kind == "prefix" else ~has_prefix


def _value_condition(name: str) -> _Condition:
    if name == "relations":
        return EDGES.c.relation_id.in_(sql.bindparam(name, expanding=True))
    if name == "min_weight":
        return EDGES.c.weight >= sql.bindparam(name)
    # Not LIKE, which ignores letter case in SQLite and not in PostgreSQL.
    uri = sql.bindparam(name, type_=sql.Text())
    origin = ORIGINS.alias()
    if name == "dataset":
        matches = sql.func.substr(origin.c.dataset + "/", 1, sql.func.length(uri) + 1) == uri + "/"
    else:
        sources = origin.c.sources
        matches = sql.or_(*(sql.func.replace(sources, uri + ending, "") != sources for ending in '"/'))
    return EDGES.c.origin_id.in_(sql.select(origin.c.id).where(matches))
