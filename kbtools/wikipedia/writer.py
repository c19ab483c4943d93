"""Write a corpus."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import sqlalchemy as sql

from indexes.lexical import LexicalWriter
from kbtools.errors import BadInput
from kbtools.sql import insert_values, new_sqlite
from kbtools.wikipedia import corpus
from kbtools.wikipedia.articles import Redirect, title_key
from kbtools.wikipedia.cleaning import Cleaned
from kbtools.wikipedia.corpus import ALIASES, ARTICLES, SENTENCES

FLUSH_VALUES = 30_000
LEAD_SENTENCES = 10
TITLE_REPEATS = 3


def write_corpus(folder: Path, pages: Iterable[Cleaned], source: str) -> dict[str, int]:
    with new_sqlite(folder / corpus.CORPUS_FILE, cache_megabytes=16) as connection:
        corpus.METADATA.create_all(connection)
        counts = _write_pages(connection, pages, LexicalWriter(folder / corpus.SENTENCE_INDEX))
        if not counts["articles"]:
            raise BadInput(f"{source} holds no article with a sentence in it. Check that it is the right input.")
        for table, column in (("articles", "title"), ("aliases", "alias"), ("aliases", "target")):
            connection.exec_driver_sql(f"CREATE INDEX by_{column} ON {table} ({column})")
        # Only now are all of an article's aliases known.
        _index_articles(connection, LexicalWriter(folder / corpus.ARTICLE_INDEX))
    return {name: counts[name] for name in ("articles", "sentences", "redirects", "skipped")}


def _write_pages(connection: sql.Connection, pages: Iterable[Cleaned], index: LexicalWriter) -> Counter[str]:
    counts: Counter[str] = Counter()
    waiting: dict[sql.Table, list[Any]] = {ARTICLES: [], SENTENCES: [], ALIASES: []}

    def flush(least: int) -> None:
        for table, values in waiting.items():
            if len(values) >= least:
                insert_values(connection, table, values)
                values.clear()

    for page, sentences in pages:
        if isinstance(page, Redirect):
            waiting[ALIASES] += title_key(page.alias), title_key(page.target)
            counts["redirects"] += 1
        elif sentences:
            article = counts["articles"]
            waiting[ARTICLES] += article, page.title, page.url, page.revision, index.count, len(sentences)
            for sentence in sentences:
                waiting[SENTENCES] += index.count, article, sentence
                # A sentence often calls its subject "it".
                index.add(f"{page.title} {sentence}")
            counts.update(articles=1, sentences=len(sentences))
        else:
            counts["skipped"] += 1
        flush(FLUSH_VALUES)
    flush(1)
    index.finish()
    return counts


def _index_articles(connection: sql.Connection, index: LexicalWriter) -> None:
    aliases = sql.select(sql.func.group_concat(ALIASES.c.alias, " ")).where(ALIASES.c.target == ARTICLES.c.title)
    last = ARTICLES.c.first_sentence + sql.func.min(ARTICLES.c.sentences, LEAD_SENTENCES) - 1
    lead = sql.select(sql.func.group_concat(SENTENCES.c.text, " "))
    lead = lead.where(SENTENCES.c.id.between(ARTICLES.c.first_sentence, last))
    query = sql.select(ARTICLES.c.title, aliases.scalar_subquery(), lead.scalar_subquery()).order_by(ARTICLES.c.id)
    for title, other_titles, opening in connection.execute(query):
        index.add(f"{f'{title} ' * TITLE_REPEATS}{other_titles or ''} {opening}")
    index.finish()
