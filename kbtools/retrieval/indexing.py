"""Build the indexes that retrieval needs, each on first use."""

import os
import re
from array import array
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import numpy as np
import sqlalchemy as sql

from kbtools.conceptnet.database import TRIPLES_FILE
from kbtools.conceptnet.graph import Graph
from kbtools.conceptnet.terms import term_text
from kbtools.console.progress import log, progress
from kbtools.files.arrays import mmap_array, write_array
from kbtools.files.sql import transaction
from kbtools.retrieval.relations import SPELLING_RELATIONS, TEMPLATES, relation_text
from kbtools.retrieval.word_index import BUILD_BATCH_SIZE, Field, word_id, word_ids, write_postings, write_words
from kbtools.text.words import STOP_WORDS, words
from kbtools.wikipedia.corpus import ARTICLES, SENTENCES, Corpus
from kbtools.workspace import kinds
from kbtools.workspace.artifact import Artifact, Recipe
from kbtools.workspace.workspace import Build, Stage, Workspace

WORD_CONCEPTS_FILE = "word_concepts.npy"
STOP_WORD_COUNTS_FILE = "stop_word_counts.npy"
PROPERTIES_FILE = "properties.npy"
SENTENCE_PROPERTIES = ("position", "length", "commas", "capitals", "fragment", "list", "article_length")

_CAPITAL = re.compile(r" [A-Z0-9]")
_LIST_TITLE = re.compile(r"Lists? of |.*\(disambiguation\)|\d+s?$")


def build_on_first_use(workspace: Workspace, recipe: Recipe, build: Build) -> Artifact:
    """Return a recipe's artifact, building it if need be. A read-only workspace's goes in the user's cache."""
    artifact = workspace.find_finished(recipe)
    if artifact is None and not workspace.is_writable:
        workspace = Workspace(Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "kbtools")
        artifact = workspace.find_finished(recipe)
    if artifact is None:
        log.info("Building the %s, to be kept in %s", recipe.kind.noun, workspace.root)
        artifact = workspace.publish(recipe, build)
    return artifact


def fact_index(workspace: Workspace, graph: Artifact) -> Artifact:
    """Return the word index of a graph's facts. Its fields are the start, the end and a user's own relation."""
    recipe = Recipe(kinds.FACT_INDEX, inputs={"graph": graph}, credit=graph.manifest["credit"])
    return build_on_first_use(workspace, recipe, lambda stage: _index_facts(stage, graph))


def sentence_index(workspace: Workspace, corpus: Artifact) -> Artifact:
    """Return the word index of a corpus's sentences. Its fields are the title and the text."""
    recipe = Recipe(kinds.SENTENCE_INDEX, inputs={"corpus": corpus}, credit=corpus.manifest["credit"])
    return build_on_first_use(workspace, recipe, lambda stage: _index_sentences(stage, Corpus(corpus)))


def _index_facts(stage: Stage, artifact: Artifact) -> dict[str, int]:
    graph = Graph.of(artifact)
    triples = mmap_array(artifact.path / TRIPLES_FILE)
    relations = graph.relations()
    texts = list(map(term_text, graph.terms()))
    # A concept such as "can" is nothing but stop words.
    concepts = [word_ids(text) or tuple(map(word_id, words(text))) for text in texts]
    stop_words = [sum(word in STOP_WORDS for word in text.split(" ")) for text in texts]
    write_array(stage.out / STOP_WORD_COUNTS_FILE, np.minimum(stop_words, 100), np.int8)
    relation_words = [() if name in TEMPLATES else word_ids(relation_text(name)) for name in relations]

    def facts() -> Iterator[tuple[Field, Field, Field]]:
        with progress("Indexing facts", len(triples), " facts") as bar:
            for first in range(0, len(triples), BUILD_BATCH_SIZE):
                batch = triples[first : first + BUILD_BATCH_SIZE].tolist()
                for start, relation, end in batch:
                    if relations[relation] in SPELLING_RELATIONS or concepts[start] == concepts[end]:
                        yield (), (), ()
                    else:
                        yield concepts[start], concepts[end], relation_words[relation]
                bar.update(len(batch))

    write_words(stage.out, facts())
    ends = triples[:, ::2]
    degrees = np.bincount(ends.ravel())
    lengths = np.array([len(concept) for concept in concepts])
    priors = 0.1 * np.log(degrees[ends].min(1)) - 0.1 * lengths[ends].sum(1)
    write_postings(stage.out, priors, phrase_fields=2)

    # Concepts are numbered by degree, so each word gets its best-connected concept.
    single_words = np.flatnonzero(lengths == 1)
    ids, first = np.unique(np.array([concepts[concept][0] for concept in single_words], np.uint32), return_index=True)
    write_array(stage.out / WORD_CONCEPTS_FILE, np.stack([ids, single_words[first]]), np.uint32)
    return {"facts": len(triples)}


def _index_sentences(stage: Stage, corpus: Corpus) -> dict[str, int]:
    values = array("B")

    def sentences() -> Iterator[tuple[Field, Field]]:
        with progress("Indexing sentences", corpus.sentence_count, " sentences") as bar:
            for title, texts in _articles(corpus):
                title_words = word_ids(title)
                is_list = bool(_LIST_TITLE.match(title))
                for position, text in enumerate(texts):
                    properties = (
                        position,
                        text.count(" ") + 1,
                        text.count(",") + text.count(";"),
                        len(_CAPITAL.findall(text)),
                        not text.rstrip("\"')").endswith((".", "!")),
                        is_list,
                        len(texts),
                    )
                    values.extend([value if value < 255 else 255 for value in properties])
                    yield title_words, word_ids(text)
                bar.update(len(texts))

    write_words(stage.out, sentences())
    properties = np.frombuffer(values, np.uint8).reshape(-1, len(SENTENCE_PROPERTIES))
    write_array(stage.out / PROPERTIES_FILE, properties)
    column = dict(zip(SENTENCE_PROPERTIES, properties.T, strict=True))
    # Whole sentences with few names and numbers, early in a long article, tend to state general knowledge.
    priors = 0.1 * np.log(column["article_length"] / (column["position"] + 1.0))
    priors -= column["capitals"] / column["length"]
    priors -= 0.3 * (column["fragment"] | column["list"])
    priors -= 0.01 * np.maximum(column["length"], 20)
    write_postings(stage.out, priors, phrase_fields=1)
    return {"sentences": corpus.sentence_count}


def _articles(corpus: Corpus) -> Iterator[tuple[str, list[str]]]:
    """Yield each article's title and sentences, in the order of the sentences' ids."""
    query = sql.select(ARTICLES.c.id, ARTICLES.c.title, SENTENCES.c.text)
    query = query.join(ARTICLES, ARTICLES.c.id == SENTENCES.c.article_id).order_by(SENTENCES.c.id)
    with transaction(corpus.engine) as connection:
        for (_, title), rows in groupby(connection.execute(query).yield_per(10_000), itemgetter(0, 1)):
            yield title, [row[2] for row in rows]
