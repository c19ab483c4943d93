"""The routes that return edges: /c/…, /r/…, /d/…, /s/…, /a/… and /query."""

import re
from collections import defaultdict
from collections.abc import Mapping

import sqlalchemy as sql

from kbtools.conceptnet.edges import Edge
from kbtools.conceptnet.graph import Graph
from kbtools.conceptnet.lookups import relation_names
from kbtools.conceptnet.queries import EDGES, NO_LIMIT, Concept, EdgeFilter, select_edges
from kbtools.conceptnet.terms import SYMMETRIC_RELATIONS
from kbtools.conceptnet.web_api import address, edge_json, node_json, view_json
from kbtools.web.criteria import CRITERIA, edge_filter, senses_of
from kbtools.web.replies import Json, Request, error

LOOKUP_LIMIT = 20
QUERY_LIMIT = 50
MAX_LIMIT = 1_000
MAX_GROUP_LIMIT = 100

_CRITERION_OF_ROUTE = {"c": "node", "r": "rel", "d": "dataset", "s": "source"}
_EDGE_URI_COMMA = re.compile(r",(?=/c/)")  # a term may hold other commas


def lookup(request: Request) -> Json:
    """Return a page of the edges of a concept, a language, a relation, a dataset or a source."""
    if request.query.get("grouped", "").lower() == "true":
        return _grouped(request)
    uri = request.path
    criterion = _CRITERION_OF_ROUTE[uri[1]]
    # `graph edges` links to its other pages in this way.
    parameters = {"rel": request.query["rel"]} if criterion == "node" and request.query.get("rel") else {}
    page = _page(request, uri, parameters, {criterion: uri} | parameters, LOOKUP_LIMIT)
    if page is None:
        return {"@id": uri, "edges": []} | error(404, f"The graph has no edges for {address(uri, request.query)}.")
    return {"@id": uri} | page


def query(request: Request) -> Json:
    """Return a page of the edges that meet all of a query's criteria."""
    criteria = {name: value for name, value in request.query.items() if name in CRITERIA and value}
    page = _page(request, "/query", criteria, criteria, QUERY_LIMIT)
    return {"@id": address("/query", criteria), "edges": []} | (page or {})


def assertion(request: Request) -> Json:
    """Return the one edge that a URI such as /a/[/r/IsA/,/c/en/dog/,/c/en/pet/] names."""
    graph = request.live.current().graph
    parts = _EDGE_URI_COMMA.split(request.path.removeprefix("/a/[").removesuffix("]"))
    if len(parts) == 3:
        with graph.connection() as connection:
            start, end = (senses_of(graph, connection, uri.rstrip("/")) for uri in parts[1:])
            edges = EdgeFilter(start=start, end=end).page(connection, NO_LIMIT)
        for edge in edges:
            fields = edge_json(edge, graph)
            uris = [fields["rel"]["@id"], fields["start"]["@id"], fields["end"]["@id"]]
            # A URI stands for all the senses under it, but an edge's own URI names just one.
            compared = len(uris) if graph.keeps_senses else 1
            if uris[:compared] == [uri.rstrip("/") for uri in parts[:compared]]:
                return dict(fields)
    return {"@id": request.path} | error(404, f"{request.path!r} is not an edge of the graph.")


def _page(
    request: Request, path: str, parameters: Mapping[str, str], criteria: Mapping[str, str], default_limit: int
) -> Json | None:
    """Return `edges` and any `view`, whose links have `path` and `parameters`, or None if no edge is left."""
    limit = request.integer("limit", default_limit, MAX_LIMIT)
    offset = request.integer("offset", 0, NO_LIMIT)
    graph = request.live.current().graph
    with graph.connection() as connection:
        # One edge more shows whether another page follows, at far less cost than a count.
        edges = edge_filter(graph, connection, criteria).page(connection, limit + 1, offset)
    if not edges:
        return None
    page: Json = {"edges": [edge_json(edge, graph) for edge in edges[:limit]]}
    has_more = len(edges) > limit
    if limit and (offset or has_more):  # empty pages would link to each other for ever
        page["view"] = view_json(path, parameters, offset, limit, has_more)
    return page


def _grouped(request: Request) -> Json:
    """Return a concept's edges in groups by relation and direction, the heaviest group first."""
    uri = request.path
    if not uri.startswith("/c/") or uri.count("/") < 3:
        return {"@id": uri, "features": []} | error(400, "Only a concept, such as /c/en/dog, can be grouped.")
    limit = request.integer("limit", LOOKUP_LIMIT, MAX_GROUP_LIMIT)
    graph = request.live.current().graph
    with graph.connection() as connection:
        senses = senses_of(graph, connection, uri)
        groups = _group_edge_ids(connection, senses)
        edges = select_edges(connection, [edge_id for ids in groups.values() for edge_id in ids[:limit]])
    node = node_json(senses[0].term if senses and not graph.keeps_senses else uri, graph)
    if not groups:
        return {**node, "edges": [], "features": []} | error(404, f"{uri!r} is not a node of the graph.")

    own_terms = {sense.term for sense in senses}
    features = []
    for (relation, own_end), ids in groups.items():
        criteria = {"rel": f"/r/{relation}", own_end: uri}
        feature: Json = {"@id": address("/query", criteria), "feature": criteria, "symmetric": own_end == "node"}
        feature["edges"] = [_with_other_end(edges[edge_id], graph, own_terms) for edge_id in ids[:limit]]
        if len(ids) > limit > 0:
            feature["view"] = view_json("/query", criteria, 0, limit, has_more=True)
        features.append(feature)
    features.sort(key=lambda feature: -sum(edge["weight"] for edge in feature["edges"]))
    return {**node, "features": features}


def _group_edge_ids(connection: sql.Connection, senses: list[Concept]) -> dict[tuple[str, str], list[int]]:
    """Map each relation, and the criterion for the concept's end of it, to the edges' ids, heaviest first."""
    names = relation_names(connection)
    groups = defaultdict(set)
    for own_end, column in (("start", EDGES.c.start_id), ("end", EDGES.c.end_id)):
        keys = [(name, "node" if name in SYMMETRIC_RELATIONS else own_end) for name in names]
        query = sql.select(EDGES.c.id, EDGES.c.relation_id).where(column.in_([sense.id for sense in senses]))
        for edge_id, relation_id in connection.execute(query).all():
            groups[keys[relation_id]].add(edge_id)
    return {key: sorted(groups[key]) for key in sorted(groups)}


def _with_other_end(edge: Edge, graph: Graph, own_terms: set[str]) -> Json:
    fields = edge_json(edge, graph)
    return {**fields, "other": fields["end"] if edge.start in own_terms else fields["start"]}
