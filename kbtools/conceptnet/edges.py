"""Edges as look-ups return them, and their conversion to pandas and networkx."""

from collections.abc import Iterable
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple, TypedDict

from kbtools.errors import KbtoolsError

if TYPE_CHECKING:
    import networkx
    import pandas


class EdgeSummary(TypedDict):
    """An edge as the commands print and export it."""

    start: str
    relation: str
    end: str
    weight: float
    dataset: str
    surface_text: str | None


SUMMARY_FIELDS = tuple(EdgeSummary.__annotations__)


class Edge(NamedTuple):
    """A weighted triple and its provenance. `start` and `end` are terms."""

    start: str
    relation: str
    end: str
    weight: float
    dataset: str
    surface_text: str | None
    license: str
    sources: str  # JSON, as in the dump

    def summary(self) -> EdgeSummary:
        """Return the edge as a dictionary, without its licence and its list of contributors."""
        return {
            "start": self.start,
            "relation": self.relation,
            "end": self.end,
            "weight": self.weight,
            "dataset": self.dataset,
            "surface_text": self.surface_text,
        }


class EdgeCollection:
    """The base of anything that holds edges: a page of them, a subgraph or a whole graph."""

    def iter_edges(self) -> Iterable[Edge]:
        """Iterate over the edges, heaviest first."""
        raise NotImplementedError

    def to_pandas(self) -> "pandas.DataFrame":
        """Return a data frame with one row for each edge, and the columns of `graph export`."""
        pandas = _import_optional("pandas")
        rows = [edge[: len(SUMMARY_FIELDS)] for edge in self.iter_edges()]
        return pandas.DataFrame(rows, columns=SUMMARY_FIELDS).astype({"weight": float})

    def to_networkx(self) -> "networkx.MultiDiGraph":
        """Return a directed multigraph whose nodes are terms and whose edges are keyed by relation.

        Each edge has the attributes `relation`, `weight` and `dataset`, and `surface_text` where there is one.
        """
        network = _import_optional("networkx").MultiDiGraph()
        for edge in self.iter_edges():
            attributes = {"relation": edge.relation, "weight": edge.weight, "dataset": edge.dataset}
            if edge.surface_text:  # GraphML and GEXF cannot store None
                attributes["surface_text"] = edge.surface_text
            network.add_edge(edge.start, edge.end, edge.relation, **attributes)
        return network


class EdgePageSummary(TypedDict):
    """The result of `graph edges`."""

    concept: str
    edges: list[EdgeSummary]
    total: int


@dataclass(frozen=True)
class EdgePage(EdgeCollection):
    """One page of a concept's edges, out of `total` on all pages."""

    concept: str
    edges: list[Edge]
    total: int

    def iter_edges(self) -> Iterable[Edge]:
        return self.edges

    def summary(self) -> EdgePageSummary:
        """Return the page as the dictionary that `graph edges --json` prints."""
        return {"concept": self.concept, "edges": [edge.summary() for edge in self.edges], "total": self.total}


def _import_optional(name: str) -> ModuleType:
    try:
        return import_module(name)
    except ImportError:
        raise KbtoolsError(f"This needs {name}, which is not installed. Run: pip install {name}") from None
