"""The plain retrievers, with no re-ranking: those that `wiki search` offers and ArticleNet is trained on."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from typing import NamedTuple, Protocol

from kbtools.text.words import content_words, stem, words
from kbtools.wikipedia.corpus import Corpus
from kbtools.wikipedia.queries import Query

LABEL_WEIGHT = 0.5
SENTENCES_PER_ARTICLE = 5
FUSION_OFFSET = 20
MIN_FUSION_DEPTH = 50


class Hit(NamedTuple):
    """A sentence's id in the corpus, and its score."""

    sentence: int
    score: float


class Retriever(Protocol):
    """Finds a corpus's sentences for queries."""

    def retrieve(self, queries: Sequence[Query], count: int) -> Iterator[list[Hit]]:
        """Yield, for each query in turn, up to `count` hits, best first."""
        ...


class Bm25Retriever:
    """BM25 over sentences with their titles. The image's labels count for less than the question."""

    def __init__(self, corpus: Corpus) -> None:
        self.index = corpus.sentence_index

    def retrieve(self, queries: Sequence[Query], count: int) -> Iterator[list[Hit]]:
        """Yield each query's best hits, searching on several threads."""
        if len(queries) == 1:  # importing loky would take longer than the search
            yield self._search(queries[0], count)
            return
        from loky import cpu_count

        with ThreadPoolExecutor(cpu_count()) as pool:  # tantivy searches without the GIL
            yield from pool.map(partial(self._search, count=count), queries)

    def _search(self, query: Query, count: int) -> list[Hit]:
        label_text = " ".join(content_words(" ".join(query.labels)))
        weights = {label_text: LABEL_WEIGHT, " ".join(query.words): 1.0}
        return list(map(Hit._make, self.index.search(weights, count)))


class _SortKey(NamedTuple):
    """Orders sentences as the paper does, best first."""

    negative_distinct_words: int
    negative_occurrences: int
    position: int
    sentence: int


class PaperRetriever:
    """The retriever of Marino et al. 2019: the top article for each query word and pair, cut to five sentences.

    Sentences rank by distinct query words, then by occurrences, then by position. The paper asks
    Wikipedia's search; offline, a title or redirect that matches wins, and otherwise BM25.
    """

    def __init__(self, corpus: Corpus) -> None:
        self.corpus = corpus
        self.top_article = lru_cache(1 << 20)(self._top_article)
        self.postings = lru_cache(1 << 15)(self._postings)

    def retrieve(self, queries: Sequence[Query], count: int) -> Iterator[list[Hit]]:
        """Yield each query's best hits. A score is the number of distinct words, plus 0.01 for each occurrence."""
        for query in queries:
            singles = query.singles()
            articles = {self.top_article(text, text in singles) for text in (*singles, *query.pairs())}
            stems = {stem(word) for word in content_words(" ".join(singles))}
            keys = sorted(key for article in articles if article is not None for key in self._best(article, stems))
            yield [
                Hit(key.sentence, -key.negative_distinct_words - key.negative_occurrences / 100) for key in keys[:count]
            ]

    def _top_article(self, text: str, by_title: bool) -> int | None:
        if by_title and (article := self.corpus.find_article(text)) is not None:
            return article
        return next((article for article, _ in self.corpus.article_index.search({text: 1.0}, 1)), None)

    def _postings(self, article: int) -> tuple[range, dict[str, list[int]]]:
        """Return an article's sentence ids, and for each stem the sentence of each of its occurrences."""
        sentences = self.corpus.article(article)
        postings = defaultdict(list)
        for sentence in sentences:
            for word in words(sentence.text):
                postings[stem(word)].append(sentence.id)
        return range(sentences[0].id, sentences[-1].id + 1), dict(postings)

    def _best(self, article: int, stems: set[str]) -> list[_SortKey]:
        ids, postings = self.postings(article)
        matches = [postings[word] for word in stems if word in postings]
        distinct = Counter([sentence for sentences in matches for sentence in set(sentences)])
        total = Counter([sentence for sentences in matches for sentence in sentences])
        candidates = {*total, *ids[:SENTENCES_PER_ARTICLE]}
        keys = [(-distinct.get(row, 0), -total.get(row, 0), row - ids.start, row) for row in candidates]
        return list(map(_SortKey._make, sorted(keys)[:SENTENCES_PER_ARTICLE]))


class FusedRetriever:
    """Merges several retrievers' rankings by reciprocal rank fusion (Cormack et al. 2009)."""

    def __init__(self, *retrievers: Retriever) -> None:
        self.retrievers = retrievers

    def retrieve(self, queries: Sequence[Query], count: int) -> Iterator[list[Hit]]:
        """Yield each query's best hits."""
        streams = [retriever.retrieve(queries, max(count, MIN_FUSION_DEPTH)) for retriever in self.retrievers]
        for rankings in zip(*streams, strict=True):
            scores: defaultdict[int, float] = defaultdict(float)
            for hits in rankings:
                for rank, hit in enumerate(hits, 1):
                    scores[hit.sentence] += 1 / (FUSION_OFFSET + rank)
            yield sorted(map(Hit._make, scores.items()), key=lambda hit: -hit.score)[:count]
