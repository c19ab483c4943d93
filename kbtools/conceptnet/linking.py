"""Entity linking: find the graph's concepts in running text."""

import re
from collections.abc import Container, Sequence
from typing import NamedTuple

from kbtools.conceptnet.lookups import GraphReader
from kbtools.conceptnet.terms import WORD_PATTERN, base_spellings, phrase_spellings, spellings
from kbtools.text.inflection import compound_splits
from kbtools.text.words import STOP_WORDS, fold_case

MAX_PHRASE_WORDS = 4
_WORD = re.compile(rf"(?P<bare>{WORD_PATTERN})(?:['\u2019][sS]\b)?")  # "bare" leaves out a possessive 's
_HYPHENS = ("-", "\u2010", "\u2011")
_BETWEEN_WORDS = re.compile(r"(?:(?<=s)['\u2019])?\s+|\s*[-_\u2010\u2011]\s*")
_TRAILING_SYMBOL = re.compile(r"[^\w\s,;:?'\")\0\ud800-\udfff]")  # a database refuses NUL and surrogates

_Words = list[re.Match[str]]
_Candidate = tuple[str, int, int]  # a `Mention` that may be no concept. There are many, and plain tuples are cheaper


class Mention(NamedTuple):
    """A span of text that names a concept: `text[start:end]` stands for `term`."""

    term: str
    start: int
    end: int


def link(graph: GraphReader, text: str) -> list[Mention]:
    """Find the concepts that a text mentions, preferring the longest phrase at each word.

    No mention starts or ends with a stop word, unless the whole text is one concept and holds no other, as an
    answer such as "down" can be.

    Args:
        graph: An open `Graph`.
        text: A question, a caption or any other text.

    Returns:
        The mentions, from left to right. They do not overlap.
    """
    [mentions] = link_many(graph, [text])
    return mentions


def link_many(graph: GraphReader, texts: Sequence[str]) -> list[list[Mention]]:
    """Return what `link` does for each of many texts, with at most three look-ups for them all."""
    language = graph.language
    words = {text: list(_WORD.finditer(text)) for text in texts}
    mentions: dict[str, list[Mention]] = {text: [] for text in texts}
    # Each round offers less certain candidates, for what the rounds before have left unlinked.
    for propose in (_propose_phrases, _propose_fallbacks, _propose_whole_text):
        proposals = {text: propose(text, words[text], mentions[text], language) for text in words}
        terms = {term for lists in proposals.values() for candidates in lists for term, _, _ in candidates}
        if terms:
            concepts = graph.find(terms)
            for text, candidate_lists in proposals.items():
                mentions[text] += _select_mentions(candidate_lists, concepts)
    return [sorted(mentions[text], key=lambda mention: mention.start) for text in texts]


def _propose_phrases(text: str, words: _Words, linked: list[Mention], language: str) -> list[list[_Candidate]]:
    """List, for each word, the candidates for every phrase that begins at it, longest phrase first."""
    can_bound = [_can_bound_phrase(text, word, language) for word in words]
    candidate_lists = []
    for index, first in enumerate(words):
        if not can_bound[index]:
            continue
        candidates = [] if _is_stop_word(first, language) else _span_candidates(text, first, first, language)
        for last in range(index + 1, min(index + MAX_PHRASE_WORDS, len(words))):
            if not _BETWEEN_WORDS.fullmatch(text, words[last - 1].end(), words[last].start()):
                break
            if can_bound[last]:
                candidates = _span_candidates(text, first, words[last], language) + candidates
        candidate_lists.append(candidates)
    return candidate_lists


def _propose_fallbacks(text: str, words: _Words, linked: list[Mention], language: str) -> list[list[_Candidate]]:
    covered = {offset for mention in linked for offset in range(mention.start, mention.end)}
    unlinked = [word for word in words if word.start() not in covered and not _is_stop_word(word, language)]
    return [_fallback_candidates(word, language) for word in unlinked]


def _propose_whole_text(text: str, words: _Words, linked: list[Mention], language: str) -> list[list[_Candidate]]:
    if linked or not 0 < len(words) <= MAX_PHRASE_WORDS:
        return []
    return [[_literal_candidate(text, words[0].start(), words[-1].end())]]


def _select_mentions(candidate_lists: list[list[_Candidate]], concepts: Container[str]) -> list[Mention]:
    """Take from each list the first candidate that is a concept, unless it overlaps the previous mention."""
    mentions: list[Mention] = []
    for candidates in candidate_lists:
        for term, start, end in candidates:
            if term in concepts:
                if not mentions or start >= mentions[-1].end:
                    mentions.append(Mention(term, start, end))
                break
    return mentions


def _span_candidates(text: str, first: re.Match[str], last: re.Match[str], language: str) -> list[_Candidate]:
    """List the candidates for the phrase from one word to another, likeliest first."""
    start = first.start()
    end = last.end("bare")
    terms = spellings(text[start:end], language) if last is first else phrase_spellings(text[start:end], language)
    candidates = [(term, start, end) for term in terms]
    if last.end() > end:  # "farmer's" is about a farmer, but "Levi's" may be only itself
        candidates += [(term, start, last.end()) for term in spellings(text[start : last.end()], language)]
    elif symbol := _TRAILING_SYMBOL.match(text, end):
        # "C*" is not "C", but a full stop more often ends a sentence than a name.
        position = len(candidates) if symbol[0] in ".!" else 0
        candidates.insert(position, _literal_candidate(text, start, end + 1))
    return candidates


def _fallback_candidates(word: re.Match[str], language: str) -> list[_Candidate]:
    """List a word's base forms, then the phrases that it may be without their space, as in "trainstation"."""
    terms = base_spellings(word["bare"], language)
    terms += [f"{first}_{second}" for first, second in compound_splits(fold_case(word["bare"]))]
    return [(term, *word.span("bare")) for term in terms]


def _literal_candidate(text: str, start: int, end: int) -> _Candidate:
    return "_".join(fold_case(text[start:end]).split()), start, end


def _is_stop_word(word: re.Match[str], language: str) -> bool:
    return language == "en" and word["bare"].lower() in STOP_WORDS


def _can_bound_phrase(text: str, word: re.Match[str], language: str) -> bool:
    """Tell whether a phrase may start or end at a word. A stop word may only as in "t shirt" and "drive-in"."""
    if not _is_stop_word(word, language):
        return True
    bare = word["bare"].lower()
    if len(bare) == 1 and bare not in "ai":
        return True
    return text.startswith(_HYPHENS, word.end()) or text.endswith(_HYPHENS, 0, word.start())
