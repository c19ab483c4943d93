"""Edges, nodes and pages in the JSON-LD of ConceptNet's web API. `kbtools.web` serves them."""

import json
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NotRequired, TypedDict
from urllib.parse import quote, urlencode

from kbtools.conceptnet.edges import Edge
from kbtools.conceptnet.graph import Graph
from kbtools.conceptnet.lookups import DEFAULT_LIMIT
from kbtools.conceptnet.terms import to_uri
from kbtools.runtime.config import choose

CONTEXT = "http://api.conceptnet.io/ld/conceptnet5.7/context.ld.json"

_BRACKETED = re.compile(r"\[\[(.+?)\]\]")
# For each direction, the query's names for a concept's own end of an edge and for the other end.
_END_NAMES = {"both": ("node", "other"), "out": ("start", "end"), "in": ("end", "start")}

# JSON-LD's own keys are not Python identifiers, so they need TypedDict's call syntax.
_Resource = TypedDict("_Resource", {"@id": str, "@type": str})
_Document = TypedDict("_Document", {"@context": list[str], "@id": str})


class WebApiRelation(_Resource):
    """An edge's relation."""

    label: str


class WebApiNode(_Resource):
    """One end of an edge."""

    label: str
    language: str
    term: str
    sense_label: NotRequired[str]


class WebApiEdge(_Resource):
    """An edge and its provenance."""

    rel: WebApiRelation
    start: WebApiNode
    end: WebApiNode
    weight: float
    dataset: str
    license: str
    sources: list[dict[str, str]]
    surfaceText: str | None


class WebApiView(_Resource):
    """The links to the other pages of a concept's edges."""

    paginatedProperty: str
    firstPage: str
    previousPage: NotRequired[str]
    nextPage: NotRequired[str]
    comment: NotRequired[str]


class WebApiReply(_Document):
    """One page of a concept's edges. As in the web API, `view` is there only when there are other pages."""

    edges: list[WebApiEdge]
    view: NotRequired[WebApiView]


def web_api_reply(
    graph: Graph,
    text: str,
    relation: str | Sequence[str] | None = None,
    limit: int | None = DEFAULT_LIMIT,
    offset: int = 0,
    *,
    direction: str | None = None,
    other: str | None = None,
    min_weight: float | None = None,
) -> WebApiReply:
    """Return a page of a concept's edges as the web API's JSON-LD. The arguments are those of `Graph.edges`.

    The links in its `view` are paths that `serve` answers.
    """
    page = graph.edges(text, relation, limit, offset, direction=direction, other=other, min_weight=min_weight)
    uri = to_uri(page.concept, graph.language)
    reply: WebApiReply = {"@context": [CONTEXT], "@id": uri, "edges": [edge_json(edge, graph) for edge in page.edges]}
    page_size = limit or page.total
    if not offset and page_size >= page.total:
        return reply

    own_end, other_end = _END_NAMES[choose("direction", direction or "both", _END_NAMES)]
    criteria = {own_end: uri}
    if other is not None:
        criteria[other_end] = to_uri(graph.edges(other, limit=1).concept, graph.language)
    if min_weight is not None:
        criteria["min_weight"] = str(min_weight)
    path = criteria.pop("node") if list(criteria) == ["node"] else "/query"
    if relation:
        criteria["rel"] = ",".join(f"/r/{name}" for name in graph.find_relations(relation))
    reply["view"] = view_json(path, criteria, offset, page_size, has_more=offset + page_size < page.total)
    return reply


def address(path: str, parameters: Mapping[str, object]) -> str:
    """Join a path and its query, escaping what a term such as "c#" or "at&t" would otherwise change."""
    query = urlencode(parameters, safe="/,'")
    return quote(path, safe="/,'") + (f"?{query}" if query else "")


def view_json(path: str, criteria: Mapping[str, str], offset: int, page_size: int, has_more: bool) -> WebApiView:
    """Return the links from one page of edges to the pages around it."""

    def page_at(start: int) -> str:
        return f"{base}{separator}offset={start}&limit={page_size}"

    base = address(path, criteria)
    separator = "&" if criteria else "?"
    view: WebApiView = {
        "@id": page_at(offset),
        "@type": "PartialCollectionView",
        "paginatedProperty": "edges",
        "firstPage": page_at(0),
    }
    if offset:
        view["previousPage"] = page_at(max(0, offset - page_size))
    if has_more:
        view["nextPage"] = page_at(offset + page_size)
        view["comment"] = "More edges follow at nextPage."
    return view


def edge_json(edge: Edge, graph: Graph) -> WebApiEdge:
    """Convert one of a graph's edges to JSON-LD."""
    start_label, end_label = _surface_labels(edge.surface_text)
    start = node_json(edge.start, graph, start_label)
    end = node_json(edge.end, graph, end_label)
    relation = f"/r/{edge.relation}"
    return {
        "@id": f"/a/[{relation}/,{start['@id']}/,{end['@id']}/]",
        "@type": "Edge",
        "rel": {"@id": relation, "@type": "Relation", "label": edge.relation},
        "start": start,
        "end": end,
        "weight": edge.weight,
        "dataset": edge.dataset,
        "license": edge.license,
        "sources": [source.copy() for source in _sources(edge.sources)],
        "surfaceText": edge.surface_text,
    }


def node_json(term: str, graph: Graph, label: str | None = None) -> WebApiNode:
    """Convert one of a graph's terms to JSON-LD. Its `label` is by default its words."""
    uri = to_uri(term, graph.language)
    language, _, words = uri.removeprefix("/c/").partition("/")
    # Where senses are merged, a slash is part of the term, as in "and/or".
    words, *sense = words.split("/") if graph.keeps_senses else [words]
    node: WebApiNode = {
        "@id": uri,
        "@type": "Node",
        "label": label or words.replace("_", " "),
        "language": language,
        "term": f"/c/{language}/{words}",
    }
    if sense:
        names_a_topic = sense[1:2] in (["wn"], ["wp"])  # WordNet or Wikipedia, as in cat/n/wn/animal
        node["sense_label"] = f"{sense[0]}, {sense[-1]}" if names_a_topic else sense[0]
    return node


def _surface_labels(text: str | None) -> Sequence[str | None]:
    """Return how a sentence such as "[[a dog]] has [[a tail]]" words its start and its end."""
    labels = _BRACKETED.findall(text) if text else []
    if not text or len(labels) != 2:
        return None, None
    return labels[::-1] if text.startswith("*") else labels  # the dump's mark for a sentence that has the end first


@lru_cache(maxsize=4096)
def _sources(text: str) -> list[dict[str, str]]:
    return [{"@id": _source_uri(source), "@type": "Source", **source} for source in json.loads(text)]


def _source_uri(source: dict[str, str]) -> str:
    parts = sorted(source.values())
    conjunction = ",".join(f"{part}/" for part in parts)
    return parts[0] if len(parts) == 1 else f"/and/[{conjunction}]"
