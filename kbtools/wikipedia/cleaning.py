"""Turn articles into sentences on all cores, with a bounded amount of text in flight."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from itertools import chain, islice

from indexes.workers import worker_pool
from kbtools.wikipedia.articles import Article, Redirect
from kbtools.wikipedia.sentences import split_sentences
from kbtools.wikipedia.wikitext import is_disambiguation, to_prose

BATCH_CHARACTERS = 1 << 20
BATCHES_BEFORE_WORKERS = 8  # a smaller input is done before they would have started
_LISTS_MEANINGS = re.compile(r"\b(?:may|can|might|commonly|usually|often|also) (?:also )?refers? to:")

Page = Article | Redirect
Cleaned = tuple[Page, list[str]]


def cleaned(pages: Iterable[Page], workers: int | None = None) -> Iterator[Cleaned]:
    """Each page, in order, with its sentences. A redirect or a disambiguation page has none."""
    from loky import cpu_count

    batches, workers = _batches(pages), workers or cpu_count()
    first = list(islice(batches, BATCHES_BEFORE_WORKERS))
    if workers == 1 or len(first) < BATCHES_BEFORE_WORKERS:
        yield from chain.from_iterable(map(_clean, chain(first, batches)))
        return
    with worker_pool(workers) as pool:
        pending: deque[Future[list[Cleaned]]] = deque()
        for batch in chain(first, batches):
            pending.append(pool.submit(_clean, batch))
            if len(pending) > 2 * workers:
                yield from pending.popleft().result()
        for future in pending:
            yield from future.result()


def _batches(pages: Iterable[Page]) -> Iterator[list[Page]]:
    batch: list[Page] = []
    size = 0
    for page in pages:
        batch.append(page)
        size += 100 + (len(page.text) if isinstance(page, Article) else 0)
        if size >= BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _clean(batch: list[Page]) -> list[Cleaned]:
    return [(page._replace(text=""), _sentences(page)) if isinstance(page, Article) else (page, []) for page in batch]


def _sentences(article: Article) -> list[str]:
    if article.title.endswith("(disambiguation)") or (article.has_markup and is_disambiguation(article.text)):
        return []
    if article.has_markup:
        return split_sentences(to_prose(article.text))
    # Plain text has lost the template that marks a disambiguation page, but not its opening.
    return (
        [] if _LISTS_MEANINGS.search(article.text.lstrip()[:150].partition(". ")[0]) else split_sentences(article.text)
    )
