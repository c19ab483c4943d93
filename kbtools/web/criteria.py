"""Translate the web API's criteria, which are URIs and match by whole path segments, into an `EdgeFilter`."""

from collections.abc import Mapping

import sqlalchemy as sql

from kbtools.conceptnet.graph import Graph
from kbtools.conceptnet.lookups import has_terms, relation_names
from kbtools.conceptnet.queries import Concept, Concepts, EdgeFilter, TermPrefix
from kbtools.web.replies import Refusal, finite_number

END_CRITERIA = ("start", "end", "node", "other")
CRITERIA = (*END_CRITERIA, "rel", "source", "dataset", "min_weight")
MAX_RELATIONS = 100

_OTHER_LANGUAGES = "/c"  # the prefix of every term that is not in the graph's first language


def edge_filter(graph: Graph, connection: sql.Connection, criteria: Mapping[str, str]) -> EdgeFilter:
    """Return the filter for a query's criteria, whose keys are among `CRITERIA`."""
    uris = {name: value.rstrip("/") for name, value in criteria.items()}
    ends = {name: _concepts(graph, connection, uris[name]) for name in END_CRITERIA if name in uris}
    return EdgeFilter(
        start=ends.get("start"),
        end=ends.get("end"),
        node=ends.get("node"),
        other=ends.get("other"),
        relations=_relations(connection, uris["rel"]) if "rel" in uris else None,
        min_weight=finite_number("min_weight", uris["min_weight"]) if "min_weight" in uris else None,
        dataset=uris.get("dataset") or None,
        source=uris.get("source") or None,
    )


def senses_of(graph: Graph, connection: sql.Connection, uri: str) -> list[Concept]:
    """Return the concepts that a URI such as /c/en/dog or /c/en/dog/n names, exactly as it is written."""
    parts = uri.split("/", 4)  # "", c, language, words, sense
    if len(parts) < 4 or parts[:2] != ["", "c"] or not parts[3]:
        return []
    candidates = [uri]
    if not graph.keeps_senses and len(parts) == 5:
        candidates.append("/".join(parts[:4]))  # the concept that this sense was merged into
    terms = [candidate.removeprefix(f"/c/{graph.language}/") for candidate in candidates]
    senses = graph.senses(connection, terms)
    return next((senses[term] for term in terms if term in senses), [])


def _concepts(graph: Graph, connection: sql.Connection, uri: str) -> Concepts | None:
    """Return the concepts under a URI, or None if that is all of them."""
    if uri in ("", "/c"):
        return None
    if not uri.startswith("/c/") or uri.count("/") > 2:
        return senses_of(graph, connection, uri)
    if uri == f"/c/{graph.language}":
        is_multilingual = has_terms(connection, TermPrefix(_OTHER_LANGUAGES))
        return TermPrefix(_OTHER_LANGUAGES, negated=True) if is_multilingual else None
    return TermPrefix(uri) if has_terms(connection, TermPrefix(uri)) else []


def _relations(connection: sql.Connection, text: str) -> list[int]:
    """Return the ids of the relations under any URI of a list such as "/r/IsA,/r/dbpedia"."""
    # The name of a user's own relation may hold a comma.
    uris = text.replace(",/r/", "\0/r/").split("\0")
    if len(uris) > MAX_RELATIONS:
        raise Refusal(400, f"rel lists {len(uris)} relations, and the limit is {MAX_RELATIONS}.")
    prefixes = tuple(f"{uri.rstrip('/')}/" for uri in uris)
    return [index for index, name in enumerate(relation_names(connection)) if f"/r/{name}/".startswith(prefixes)]
