"""Read a user's own triples from a table."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import chain, islice
from pathlib import Path

from kbtools.conceptnet.assertions import USER_DATASET, Assertions, Fact
from kbtools.conceptnet.terms import RELATIONS, by_relation_key, relation_key, relation_name, to_term
from kbtools.console.messages import argument, command
from kbtools.console.progress import log
from kbtools.errors import BadInput
from kbtools.files.streams import read_head
from kbtools.files.tables import Row, normalise_heading, open_plain_table

# Each column's heading patterns, in order of preference.
# "source" and "target" name the ends only where nothing else does: they often say where a fact came from.
TRIPLE_COLUMNS = {
    "start": ("start|head|subject|node_?1", "source|from|src|(concept|entity|term|arg)_?1|head_(entity|event)|h|s"),
    "relation": ("relation|relationship|rel|predicate", "relation_(type|name)|edge_type|r|p"),
    "end": ("end|tail|object|node_?2", "target|to|dst|(concept|entity|term|arg)_?2|tail_(entity|event)|t|o"),
}
OPTIONAL_COLUMNS = {
    "weight": ("weight|score|confidence",),
    "dataset": ("dataset",),
    "surface_text": ("surface_?text|sentence",),
}
# As in KGTK's files, such as CSKG, whose ends and relations are ids.
LABEL_COLUMNS = {f"{column}_label": f"({patterns[0]})_label" for column, patterns in TRIPLE_COLUMNS.items()}
SKIPPED_COLUMN = "skip"
ORDER_CHECK_ROWS = 10_000

_RDF_SIGNATURES = {
    rb"(#.*\s+)*(<\S+>|_:\S+)[ \t]+<\S+>[ \t]+.*[\s>\"]\.[ \t]*(\r|\n|$)": "N-Triples",
    rb"(#.*\s+)*(@prefix|@base|PREFIX) +\S* *<": "Turtle",
    rb"<\?xml|<rdf:RDF": "XML",
}


def column_order(columns: str | Sequence[str] | None) -> list[str] | None:
    """Parse a `columns` argument: "relation,head,tail" gives ["relation", "start", "end"]."""
    if not columns:
        return None
    names = columns.split(",") if isinstance(columns, str) else columns
    order = [_column_named(name) for name in names]
    named = [column for column in order if column != SKIPPED_COLUMN]
    if "" in named or len(set(named)) < len(named) or not TRIPLE_COLUMNS.keys() <= set(named):
        raise BadInput(
            f"{argument('columns')} must name head, relation and tail once each, in the file's order, "
            f"as in relation,head,tail. Any other column is {', '.join(OPTIONAL_COLUMNS)} or {SKIPPED_COLUMN}."
        )
    return order


def _column_named(name: str) -> str:
    """Return the column that a heading stands for, or "" if there is none."""
    heading = normalise_heading(name)
    for column, patterns in {**TRIPLE_COLUMNS, **OPTIONAL_COLUMNS, SKIPPED_COLUMN: (SKIPPED_COLUMN,)}.items():
        if re.fullmatch("|".join(patterns), heading):
            return column
    return ""


def triple_rows(path: Path, order: Sequence[str] | None = None) -> Iterator[Row]:
    """Read a table of triples. Without a header, its columns are in `order`, or else head, relation, tail."""
    first_bytes = read_head(path, 8192)
    if first_bytes.startswith(b"/a/[/r/"):
        raise BadInput(f"{path} is a ConceptNet dump. Read it with: {command('build_conceptnet', dump=path)}")
    for signature, name in _RDF_SIGNATURES.items():
        if re.match(signature, first_bytes):
            raise BadInput(f"{path} is {name}, and RDF is not read. Convert it to a table of head, relation and tail.")
    table = open_plain_table(path, TRIPLE_COLUMNS, order, f", or name them in order with {argument('columns')}")
    rows = table.select({**TRIPLE_COLUMNS, **OPTIONAL_COLUMNS, **LABEL_COLUMNS})
    if table.has_header:
        return rows
    sample = list(islice(rows, ORDER_CHECK_ROWS))
    if sample and re.fullmatch(TRIPLE_COLUMNS["relation"][0], sample[0].cells.get("relation", "").lower()):
        raise sample[0].error("this header names no head or tail column. Write it with head, relation and tail.")
    if order is None:
        _check_column_order(path, sample)
    return chain(sample, rows)


def read_triples(
    path: Path, language: str, keep_senses: bool, into: Assertions, order: Sequence[str] | None = None
) -> None:
    """Read the edges of a table of triples.

    Relations that differ only in letter case, spacing or the punctuation around them are one relation.

    Args:
        path: The table.
        language: The graph's first language.
        keep_senses: Keep the sense of a cell that is a ConceptNet URI.
        into: Receives the edges, and the count of the rows that lack an end or a relation.
        order: The columns of a table that has no header, from `column_order`.
    """
    earlier_relations = {name for batch in into.batches for name in batch["relation"].dictionary.to_pylist()}
    spell = partial(to_term, language=language, keep_senses=keep_senses)
    into.extend(read_facts(path, spell, earlier_relations, into.dropped, order))


def read_facts(
    path: Path,
    spell: Callable[[str], str],
    relations: Iterable[str],
    dropped: Counter[str],
    order: Sequence[str] | None = None,
) -> Iterator[Fact]:
    """Yield the rows of a table of triples, and refuse a table that has none.

    Args:
        path: The table.
        spell: Turns the text of a cell into a fact's start or end.
        relations: The names already in use, besides ConceptNet's. Another spelling of one gets that name.
        dropped: Receives the count of the rows that lack an end or a relation.
        order: The columns of a table that has no header, from `column_order`.
    """
    names = by_relation_key(RELATIONS.union(relations))

    @cache
    def canonical_relation(text: str) -> str:
        return names.setdefault(relation_key(text), relation_name(text))

    is_empty = True
    for row in _complete_rows(triple_rows(path, order), dropped):
        is_empty = False
        yield Fact(
            spell(_cell_text(row, "start")),
            canonical_relation(_cell_text(row, "relation")),
            spell(_cell_text(row, "end")),
            row.optional_number("weight", 1.0),
            row.cells.get("dataset") or USER_DATASET,
            row.cells.get("surface_text", "").replace("\xa0", " ") or None,
        )
    if is_empty:
        raise BadInput(f"{path} has no triples. Add rows that each have a start, a relation and an end.")


def _complete_rows(rows: Iterator[Row], dropped: Counter[str]) -> Iterator[Row]:
    """Yield the rows that have both ends and a relation. Count the others, and warn of the first."""
    warned = False
    for row in rows:
        empty = [column for column in TRIPLE_COLUMNS if not row.cells.get(column)]
        if not empty:
            yield row
            continue
        dropped["empty_cell"] += 1
        if not warned:
            log.warning("%s", row.error(f"the {empty[0]} is empty. Rows like this one are dropped and counted."))
            warned = True


def _cell_text(row: Row, column: str) -> str:
    """Return a cell's first label, if any, or the cell. A ConceptNet URI is kept, for its language and sense."""
    cell = row.cells[column]
    labels = row.cells.get(f"{column}_label")
    if not labels or cell.startswith(("/c/", "/r/")):
        return cell
    label = labels.partition("|")[0].strip()
    with_language = re.fullmatch(r"'(.+)'@[\w-]+", label)
    return with_language[1] if with_language else label or cell


def _check_column_order(path: Path, rows: list[Row]) -> None:
    """Refuse a table whose first or last column looks more like relations than its middle one does."""
    first = _distinct_cells(rows, "start")
    middle = _distinct_cells(rows, "relation")
    last = _distinct_cells(rows, "end")
    if _are_mostly_conceptnet_relations(middle):
        return
    for candidate, other, order in ((first, last, "relation,head,tail"), (last, first, "head,tail,relation")):
        # Relations are few, and the same concepts turn up as both heads and tails.
        middle_is_an_end = len(candidate) < len(middle) and len(middle & other) > len(first & last)
        far_fewer = len(middle) >= 10 and 3 * len(candidate) <= len(middle) and not first & last
        if _are_mostly_conceptnet_relations(candidate) or middle_is_an_end or far_fewer:
            raise BadInput(
                f"{path} has no header, and its relations seem not to be in the middle column. Name the order with "
                f"{argument('columns', order)}, or confirm the usual one with "
                f"{argument('columns', 'head,relation,tail')}."
            )


def _distinct_cells(rows: list[Row], column: str) -> set[str]:
    return {row.cells[column] for row in rows if row.cells.get(column)}


def _are_mostly_conceptnet_relations(values: set[str]) -> bool:
    known = by_relation_key(RELATIONS)
    return 2 * sum(relation_key(value) in known for value in values) > len(values)
