"""The facts that connect some texts to an answer."""

from collections.abc import Sequence

from kbtools.conceptnet.graph import EDGES, Edge, Graph, edge_query
from kbtools.conceptnet.linking import link


def connecting_facts(graph: Graph, texts: Sequence[str], answer: str, limit: int = 5) -> list[Edge]:
    """The heaviest edges between a concept that the texts mention and one that the answer does."""
    sources, targets = (
        [concept.id for concept in graph.find(mention.term for mention in link(graph, text)).values()]
        for text in (". ".join(texts), answer)
    )
    start, end = EDGES.c.start_id, EDGES.c.end_id
    joins = (start.in_(sources) & end.in_(targets)) | (start.in_(targets) & end.in_(sources))
    with graph.connection() as connection:
        return list(map(Edge._make, connection.execute(edge_query().where(joins).order_by(EDGES.c.id).limit(limit))))
